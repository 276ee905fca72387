package record

import (
	"fmt"
	"io"
	"syscall"

	"dsfs/internal/common/fault"
)

// Verify reports where the first size bytes of r fail to be whole records of
// format f. Any bytes are text or recfm u. Of fixed records it reads only enough to
// find the leftovers of a transfer; if r is nil, it goes by the size alone.
func Verify(r io.ReaderAt, size int64, f Format) error { return VerifyFrom(r, 0, size, f) }

// VerifyFrom is Verify for a dataset that is known to be sound up to from.
func VerifyFrom(r io.ReaderAt, from, size int64, f Format) error {
	if !f.Fixed() && !f.Variable() {
		return nil
	}
	if r == nil {
		_, err := count(r, from, size, f)
		return err
	}
	if isIndexed(r, size) { // its format describes its records, and not its pages
		return nil
	}
	if err := noticeLineEnds(r, size, f); err != nil {
		return err
	}
	size = DataSize(r, size, f)
	_, err := count(r, min(from, size), size, f)
	return err
}

// damage returns the error for bytes that do not fit their format. It wraps EBADMSG.
func damage(off int64, format string, args ...any) error {
	return fault.New(syscall.EBADMSG, fmt.Sprintf("offset %d: %s", off, fmt.Sprintf(format, args...)))
}
