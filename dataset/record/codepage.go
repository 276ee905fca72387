package record

import (
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/charmap"
)

// A CodePage names the encoding of a dataset's characters.
type CodePage string

// UTF8 is the code page of a dataset that names none.
const UTF8 CodePage = "utf-8"

// codePages has the others, all of one byte a character.
var codePages = []struct {
	name    CodePage
	charmap *charmap.Charmap
}{
	{"037", charmap.CodePage037},
	{"1047", charmap.CodePage1047},
	{"1140", charmap.CodePage1140},
	{"437", charmap.CodePage437},
	{"850", charmap.CodePage850},
	{"1252", charmap.Windows1252},
	{"iso-8859-1", charmap.ISO8859_1},
	{"iso-8859-15", charmap.ISO8859_15},
}

// CodePages returns the names of the code pages on offer.
func CodePages() (names []string) {
	for _, page := range codePages {
		names = append(names, string(page.name))
	}
	return append(names, string(UTF8))
}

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

// charmap returns nil for UTF-8.
func (c CodePage) charmap() *charmap.Charmap {
	for _, page := range codePages {
		if page.name == c {
			return page.charmap
		}
	}
	return nil
}

// ascii returns the byte for an ASCII character, which every code page has.
func (c CodePage) ascii(char byte) byte {
	if m := c.charmap(); m != nil {
		char, _ = m.EncodeRune(rune(char))
	}
	return char
}

// EBCDIC text has two line ends: iconv writes LF, and z/OS UNIX writes NL.
const (
	ebcdicLF = 0x25
	ebcdicNL = 0x15
)

// EBCDIC reports whether c is a mainframe's code page.
func (c CodePage) EBCDIC() bool { return c.ascii('\n') == ebcdicLF }

// Newline returns the byte that ends a new line.
func (c CodePage) Newline() byte { return c.ascii('\n') }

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
