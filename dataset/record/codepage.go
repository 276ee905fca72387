package record

import (
	"fmt"
	"io"
	"strings"

	"dsfs/dataset/codepage"
)

// A CodePage names the encoding of a dataset's characters.
type CodePage string

// UTF8 is the code page of a dataset that names none.
const UTF8 CodePage = "utf-8"

// CodePages returns the names of the code pages on offer.
func CodePages() []string { return append(codepage.Names(), string(UTF8)) }

// ParseCodePage reads a code page's name as people write it: 37, cp037 and
// IBM-037 are all 037.
func ParseCodePage(name string) (CodePage, error) {
	for _, known := range CodePages() {
		if bareName(known) == bareName(name) {
			return CodePage(known), nil
		}
	}
	return "", unknownCodePage(name)
}

func bareName(name string) string {
	name = strings.ReplaceAll(strings.ToLower(name), "-", "")
	for _, prefix := range []string{"ibm", "cp", "windows"} {
		name = strings.TrimPrefix(name, prefix)
	}
	return strings.TrimLeft(name, "0")
}

func unknownCodePage(name string) error {
	return fmt.Errorf("code page %q is not offered; choose one of %s", name, strings.Join(CodePages(), ", "))
}

// Page returns the code page's characters, or nil for UTF-8.
func (c CodePage) Page() *codepage.Page { return codepage.Lookup(string(c)) }

// Space returns the byte that pads text.
func (c CodePage) Space() byte {
	if c.EBCDIC() {
		return 0x40
	}
	return ' '
}

// EBCDIC text has two line ends: iconv writes LF, and z/OS UNIX writes NL.
const (
	ebcdicLF = 0x25
	ebcdicNL = 0x15
)

// EBCDIC reports whether c is a mainframe's code page.
func (c CodePage) EBCDIC() bool { return c.Page().EBCDIC() }

// Newline returns the byte that ends a new line.
func (c CodePage) Newline() byte {
	if c.EBCDIC() {
		return ebcdicLF
	}
	return '\n'
}

// EndsLine reports whether b ends a line.
func (c CodePage) EndsLine(b byte) bool { return b == c.Newline() || b == ebcdicNL && c.EBCDIC() }

// newLines returns the layout of text in a code page.
func newLines(in *window, c CodePage) layout {
	if c.EBCDIC() {
		in.r = ebcdicLineEnds{in.r}
	}
	return lines{in}
}

// ebcdicLineEnds reads as '\n' just where EBCDIC text has a line end.
type ebcdicLineEnds struct{ r io.ReaderAt }

func (e ebcdicLineEnds) ReadAt(p []byte, off int64) (int, error) {
	n, err := e.r.ReadAt(p, off)
	for i, b := range p[:n] {
		p[i] = 0
		if b == ebcdicLF || b == ebcdicNL {
			p[i] = '\n'
		}
	}
	return n, err
}
