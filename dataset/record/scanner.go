package record

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"syscall"

	"dsfs/internal/common/fault"
)

// MaxLine is the longest record that is converted to or from a line, in bytes.
const MaxLine = 16 << 20

var errLongLine = fault.New(syscall.EMSGSIZE, fmt.Sprintf("it is over the limit of %d MiB for a line", MaxLine>>20))

// A position is the start of a record in a dataset.
type position struct {
	at int64
	// records is how many come before it.
	records int64
	// blockEnd is the end of the latest block, if there are blocks.
	blockEnd int64
}

// A scanner hands out the data of one record after another. Its position may be
// set to any that it has had.
type scanner struct {
	position
	in       *window
	format   Format
	variable variable
	// These spare each record the comparison of names.
	fixed, ebcdic bool
}

func newScanner(r io.ReaderAt, size int64, f Format) *scanner {
	in := &window{r: r, size: size, buf: make([]byte, 0, min(size, int64(max(windowSize, f.LRecL))))}
	return &scanner{in: in, format: f, variable: variableIn(in, f), fixed: f.Fixed(), ebcdic: f.CodePage.EBCDIC()}
}

// next returns a record's data, which is valid until the next call, or io.EOF.
func (s *scanner) next() (data []byte, err error) {
	if s.at == 0 && s.format.Lines() && s.format.CodePage.Page() == nil && s.in.has(0, byteOrderMark) {
		s.at = int64(len(byteOrderMark))
	}
	switch {
	case s.at == s.in.size:
		return nil, io.EOF
	case s.fixed:
		data, err = s.nextFixed()
	case s.format.Variable():
		data, err = s.nextVariable()
	default:
		data, err = s.nextLine()
	}
	if err != nil || s.in.err != nil {
		err, s.in.err = cmp.Or(s.in.err, err), nil // a read that was interrupted can be tried again
		return nil, err
	}
	s.records++
	return data, nil
}

func (s *scanner) nextFixed() ([]byte, error) {
	length := s.format.LRecL
	data := s.in.at(s.at, length)
	if len(data) < length {
		_, err := newFixed(s.in.size, int64(length))
		return nil, err
	}
	s.at += int64(length)
	return data[:length], nil
}

func (s *scanner) nextVariable() (_ []byte, err error) {
	limit := s.in.size
	if s.format.BDW {
		if s.at == s.blockEnd {
			s.blockEnd, err = s.variable.blockEnd(s.at)
			if err != nil {
				return nil, err
			}
			s.at += rdwSize
		}
		limit = s.blockEnd
	}
	end, _, err := s.variable.walk(s.at, limit, limit, 1)
	if err != nil {
		return nil, err
	}
	length := int(end - s.at)
	data := s.in.at(s.at, length)
	if len(data) < length {
		return nil, s.in.err
	}
	s.at = end
	return data[rdwSize:length], nil
}

func (s *scanner) nextLine() ([]byte, error) {
	const carriageReturn = 0x0D // in EBCDIC too
	for need := 1; s.in.err == nil; {
		data := s.in.at(s.at, need)
		length, end := s.lineEnd(data), 1
		if length < 0 {
			length, end = len(data), 0
		}
		line := bytes.TrimSuffix(data[:length], []byte{carriageReturn})
		if len(line) > MaxLine {
			return nil, errLongLine
		}
		if end > 0 || s.at+int64(length) == s.in.size {
			s.at += int64(length + end)
			return line, nil
		}
		need = len(data) + 1
		if need > cap(s.in.buf) {
			s.in.buf = make([]byte, 0, min(4*need, MaxLine+len("\r\n")))
		}
	}
	return nil, s.in.err
}

func (s *scanner) lineEnd(data []byte) int {
	if s.ebcdic {
		return slices.IndexFunc(data, func(b byte) bool { return b == ebcdicLF || b == ebcdicNL })
	}
	return bytes.IndexByte(data, '\n')
}
