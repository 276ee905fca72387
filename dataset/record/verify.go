package record

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"syscall"

	"dsfs/internal/common/fault"
)

// Verify reports where the first size bytes of r fail to be whole records of
// format f. It reads only variable records: for fixed ones the size is enough,
// so r may be nil, and any bytes are text or recfm u.
func Verify(r io.ReaderAt, size int64, f Format) error { return VerifyFrom(r, 0, size, f) }

// VerifyFrom is Verify for a dataset that is known to be sound up to from.
func VerifyFrom(r io.ReaderAt, from, size int64, f Format) error {
	if !f.Fixed() && !f.Variable() {
		return nil
	}
	s, err := NewSplitter(r, size, f)
	if err != nil {
		return err
	}
	_, _, err = s.layout.skip(from, math.MaxInt64)
	return cmp.Or(s.in.err, err)
}

// damage returns the error for bytes that do not fit their format. It wraps EBADMSG.
func damage(off int64, format string, args ...any) error {
	return fault.New(syscall.EBADMSG, fmt.Sprintf("offset %d: %s", off, fmt.Sprintf(format, args...)))
}
