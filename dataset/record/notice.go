package record

import (
	"bytes"
	"io"
	"syscall"

	"dsfs/internal/common/fault"
)

// endMark is what DOS programs, and some transfers, put at the end of a file.
const endMark = 0x1A

// DataSize returns size, less a last byte 0x1A that follows whole records and is
// not one itself.
func DataSize(r io.ReaderAt, size int64, f Format) int64 {
	possible := f.Lines() || f.Variable() || f.Fixed() && f.LRecL > 1 && size%int64(f.LRecL) == 1
	if !possible || size == 0 || !bytes.Equal(sample(r, size-1, 1), []byte{endMark}) {
		return size
	}
	if f.Variable() {
		if _, err := count(r, 0, size-1, f); err != nil {
			return size
		}
	}
	return size - 1
}

// sample returns up to n bytes from an offset. Whoever goes on to read the records
// will meet any error.
func sample(r io.ReaderAt, off, n int64) []byte {
	data := make([]byte, n)
	got, _ := r.ReadAt(data, off)
	return data[:got]
}

var (
	// ErrBlocked is the error for a dataset that seems to lack the attribute BDW.
	ErrBlocked = fault.New(syscall.EBADMSG, "its records are themselves chains of descriptor words, so they seem to be blocks; "+
		"say so with 'dsfs alloc --bdw', or deny it with 'dsfs alloc --bdw=false'")
	// ErrIndexed is the error for an indexed file, whose records are in the pages of a tree.
	ErrIndexed = fault.New(syscall.EBADMSG, "it is an indexed file, whose records dsfs cannot find; copy them to a sequential file with COBOL")
)

// Notice reports that the first size bytes of r plainly have another format than
// f. Such a file may be well formed either way, and would be misread in silence.
func Notice(r io.ReaderAt, size int64, f Format) error {
	switch {
	case isIndexed(r, size):
		return ErrIndexed
	case f.Variable() && !f.BDW && !f.NoBDW && startsAs(r, size, Format{RecFM: VB, BDW: true}):
		return ErrBlocked
	}
	return noticeLineEnds(r, size, f)
}

// isIndexed looks for the B-tree of Berkeley DB, which GnuCOBOL uses, in either byte order.
func isIndexed(r io.ReaderAt, size int64) bool {
	const leastPage, magicAt = 512, 12
	if size == 0 || size%leastPage != 0 {
		return false
	}
	magic := string(sample(r, magicAt, 4))
	return magic == "\x62\x31\x05\x00" || magic == "\x00\x05\x31\x62"
}

// noticeLineEnds reports fixed records that a transfer as text has made into lines.
func noticeLineEnds(r io.ReaderAt, size int64, f Format) error {
	if !f.Fixed() || f.LRecL > MaxLine {
		return nil
	}
	ends := []string{"\r\n", "\n"}
	if f.CodePage.EBCDIC() {
		ends = append(ends, "\r\x25", "\r\x15", "\x25", "\x15")
	}
	for _, end := range ends {
		if hasLineEnds(r, size, int64(f.LRecL), end) {
			return damage(int64(f.LRecL), "each record of %d bytes is followed by a line end (hex %X), as after a transfer as text; "+
				"transfer it as binary, or label it with 'dsfs alloc --recfm text'", f.LRecL, end)
		}
	}
	return nil
}

// hasLineEnds reports whether the first records of some length are each followed by end.
func hasLineEnds(r io.ReaderAt, size, length int64, end string) bool {
	const enough, tooFew = 16, 2
	stride := length + int64(len(end))
	lines, rest := size/stride, size%stride
	// The last line may lack its end, or be followed by an end mark or an empty line.
	if lines == 0 || rest > int64(len(end)) && rest != length || lines <= tooFew && size%length == 0 {
		return false
	}
	for i := range min(lines, enough) {
		around := sample(r, i*stride+length-1, int64(len(end))+1)
		if len(around) == 0 || string(around[1:]) != end || around[0] == end[0] {
			return false
		}
	}
	return true
}
