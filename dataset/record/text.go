package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"syscall"
	"unicode"
	"unicode/utf8"

	"dsfs/dataset/codepage"
	"dsfs/internal/common/fault"
)

// plainText is the Renderer that gives a record's own characters.
type plainText struct {
	fixed bool
	name  CodePage
	page  *codepage.Page // nil for UTF-8
	space byte
}

func newPlainText(f Format) *plainText {
	return &plainText{fixed: f.Fixed(), name: f.CodePage, page: f.CodePage.Page(), space: f.CodePage.Space()}
}

func (*plainText) Header() []byte { return nil }

// AppendLine refuses a record that an Encoder would not get back from its line.
func (t *plainText) AppendLine(text, data []byte, number int64) ([]byte, error) {
	start := len(text)
	text, err := t.decode(text, t.unpadded(data))
	if err != nil {
		return nil, err
	}
	switch line := text[start:]; {
	case bytes.IndexByte(line, '\n') >= 0:
		return nil, errors.New("it has a line feed in it, as a packed or binary field may")
	case len(line) > 0 && line[len(line)-1] == '\r':
		return nil, errors.New("it ends with a carriage return, as a packed or binary field may")
	case number == 1 && bytes.HasPrefix(line, []byte(byteOrderMark)):
		return nil, errors.New("it starts with a byte-order mark")
	}
	return append(text, '\n'), nil
}

func (t *plainText) decode(text, data []byte) ([]byte, error) {
	if t.page == nil {
		if !utf8.Valid(data) {
			return nil, errors.New("it is not UTF-8; if it is text, name its code page with 'dsfs alloc --codepage'")
		}
		return append(text, data...), nil
	}
	text, bad := t.page.Decode(text, data)
	if bad >= 0 {
		return nil, fmt.Errorf("its byte %d is %02X, which is no character of code page %s", bad+1, data[bad], t.name)
	}
	return text, nil
}

func (t *plainText) unpadded(data []byte) []byte {
	if !t.fixed {
		return data
	}
	n, pad := len(data), t.space
	for eight := [8]byte{pad, pad, pad, pad, pad, pad, pad, pad}; n >= 8 && [8]byte(data[n-8:n]) == eight; {
		n -= 8
	}
	for n > 0 && data[n-1] == pad {
		n--
	}
	return data[:n]
}

// CheckRewrite reports why the records in the first size bytes of r would not
// survive being edited as text. Editors and languages change the control characters
// that a packed or binary field looks like, and any edit may move the field.
func CheckRewrite(r io.ReaderAt, size int64, f Format) error {
	if !f.Fixed() && !f.Variable() || f.checkConvertible() != nil || Notice(r, size, f) != nil {
		return nil //nolint:nilerr // what the view cannot show, no one has edited
	}
	in, plain := newScanner(r, DataSize(r, size, f), f), newPlainText(f)
	var text []byte
	for {
		data, err := in.next()
		if err == io.EOF || errors.Is(err, syscall.EBADMSG) { // damaged records may be replaced
			return nil
		} else if err != nil {
			return err
		}
		data = plain.unpadded(data)
		text, err = plain.decode(text[:0], data)
		if err == nil {
			err = plain.checkEditable(text, data)
		}
		if err != nil {
			return fault.New(syscall.EILSEQ, fmt.Sprintf("rewriting it as text could corrupt record %d: %v; "+
				"change it with a program that knows its layout, or first empty it under its own name", in.records, err))
		}
	}
}

// checkEditable is for the data of a record, and its text.
func (t *plainText) checkEditable(text, data []byte) error {
	// A report's new page starts with a form feed.
	for _, r := range string(bytes.TrimPrefix(text, []byte{'\f'})) {
		if (r < ' ' || r > '~') && r != '\t' && unicode.IsControl(r) {
			return fmt.Errorf("it has the control character %U, as a packed or binary field may", r)
		}
	}
	if t.page.Shifted() {
		if again, err := t.page.Encode(nil, text); err != nil || len(again) != len(data) {
			return errors.New("it has shift bytes that its text does not need, so its fields would move")
		}
	}
	return nil
}
