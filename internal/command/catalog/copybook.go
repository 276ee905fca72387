package catalog

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"dsfs/dataset/copybook"
	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/report"
)

// A Copybook is the source of one, as a user gave it.
type Copybook struct {
	path   string
	source []byte
}

// ReadCopybook reads the copybook at path.
func ReadCopybook(path string) (*Copybook, error) {
	c := &Copybook{path: path}
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		c.source, err = io.ReadAll(io.LimitReader(file, copybook.MaxSource+1))
	}
	return c, c.wrap(withoutPath(err))
}

func (c *Copybook) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("copybook %s: %w", ctl.Quote(c.path), err)
}

// withCopybook gives a format the definition's copybook, if that has one, and the
// record length of whichever copybook it then has.
func withCopybook(m *ctl.Mount, f record.Format, def Definition) (record.Format, error) {
	var book *copybook.Copybook
	var err error
	switch given := def.Copybook; {
	case given != nil:
		book, err = copybook.Parse(given.source, f.CodePage)
		err = given.wrap(err)
	case f.Copybook != "":
		book, err = copybook.Load(f, m.Shelved)
	default:
		return f, nil
	}
	if err != nil {
		return f, err
	}
	// A dataset is text also if it was only given a code page.
	switch binary := book.BinaryItem(); {
	case binary != "" && def.Format.RecFM == record.Text:
		return f, InvalidError{fmt.Errorf("the field %s is not text, so the records cannot be lines; give --recfm fb or vb", binary)}
	case f.RecFM == "" || binary != "" && f.Lines():
		f.RecFM = record.FB
	}
	if f.Fixed() && f.LRecL == 0 {
		f.LRecL = book.Length()
	} else if f.Fixed() && f.LRecL != book.Length() {
		return f, lengthsDiffer(f, book)
	}
	var shelved []byte
	f.Copybook, shelved = book.Stored()
	if shelved != nil && f.Check() == nil {
		err = m.Shelve(shelved)
	}
	return f, err
}

func lengthsDiffer(f record.Format, book *copybook.Copybook) error {
	remedy := fmt.Sprintf("if the copybook is right, give --lrecl %d", book.Length())
	if f.LRecL > book.Length() {
		remedy += fmt.Sprintf("; if the records are padded, end it with FILLER PIC X(%d)", f.LRecL-book.Length())
	}
	for _, field := range book.Fields() {
		if field.Type == copybook.Binary && field.Length == 1 {
			remedy += fmt.Sprintf("; if they come from a mainframe, where %s has 2 bytes and not 1, give their --codepage", field.Name)
			break
		}
	}
	return fmt.Errorf("its records have %d bytes, and the copybook describes %d; %s", f.LRecL, book.Length(), remedy)
}

// checkFirstLine reports a text dataset that seems to be fixed records.
func checkFirstLine(m *ctl.Mount, file *os.File, f record.Format) error {
	book, err := copybook.Load(f, m.Shelved)
	if err != nil {
		return err
	}
	start := make([]byte, 2*book.Length())
	if n, _ := file.ReadAt(start, 0); n < len(start) || slices.ContainsFunc(start, f.CodePage.EndsLine) {
		return nil
	}
	return errors.New("it is labelled as lines, and its first is far longer than the copybook; if it has fixed records, give --recfm fb with the copybook")
}

// AddFields fills in the Fields of the entries that have copybooks. It returns why
// any of those cannot be read, or that none has one.
func AddFields(m *ctl.Mount, entries []Entry) error {
	err := copybook.ErrNone
	for i, e := range entries {
		if !e.HasCopybook {
			continue
		}
		book, failed := copybook.Load(e.Format, m.Shelved)
		if failed != nil {
			return fmt.Errorf("%s: %w", ctl.Quote(e.Path), failed)
		}
		entries[i].Fields, err = book.Fields(), nil
	}
	if err != nil && len(entries) == 1 {
		return fmt.Errorf("%s: %w", ctl.Quote(entries[0].Path), err)
	}
	return nil
}

// WriteFields writes a table with a row for each of the entries' fields.
func WriteFields(w io.Writer, entries []Entry) error {
	table := [][]string{strings.Fields("NAME FIELD OFFSET LENGTH TYPE PICTURE")}
	for _, e := range entries {
		for _, f := range e.Fields {
			table = append(table, []string{
				report.Cell(e.Path), report.Cell(f.Name), strconv.Itoa(f.Offset), strconv.Itoa(f.Length), string(f.Type), report.Cell(f.Picture),
			})
		}
	}
	return report.Table(w, table)
}
