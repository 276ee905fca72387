package record

import (
	"bytes"
	"cmp"
	"errors"
	"strings"
)

// MaxQuoted is the size limit of a quoted CSV field, in bytes. It stops one
// stray quote from turning the rest of a large file into a single row.
const MaxQuoted = 64 << 20

const (
	byteOrderMark  = "\xef\xbb\xbf"
	anySeparator   = ",;\t|"
	rareSeparators = " :^~\x01\x1f"
)

// rows are CSV rows. Empty lines are not counted as rows.
type rows struct {
	in     *window
	escape Escape
	// start is past any byte-order mark.
	start      int64
	separators string
	// sawFirstRow says that the input goes on past the row that gave the separators.
	sawFirstRow bool
	// sawSeparator says that this row has any.
	sawSeparator bool
}

func newRows(in *window, escape Escape) (*rows, error) {
	if in.has(0, "\xff\xfe") || in.has(0, "\xfe\xff") {
		return nil, errors.New("it is UTF-16, which cannot be cut into rows; convert it with 'iconv -f UTF-16 -t UTF-8'")
	}
	r := &rows{in: in, escape: escape, separators: anySeparator}
	if in.has(0, byteOrderMark) {
		r.start = int64(len(byteOrderMark))
	}
	return r, r.narrowSeparators()
}

// narrowSeparators keeps the separators that the first row uses, if it uses
// any, so that ;" in a file of commas does not open a field.
func (r *rows) narrowSeparators() error {
	pos := r.pastEmpty(0)
	used := r.rareSeparator(pos)
	r.separators, r.sawSeparator = r.separators+used, true
	for {
		at, c := r.find(pos, anySeparator+"\"\n")
		switch c {
		case 0, '\n':
			r.separators, r.sawFirstRow = cmp.Or(used, r.separators), c != 0 && !r.in.starved
			r.sawSeparator = used != ""
			return nil
		case '"':
			var err error
			pos, err = r.pastQuote(at)
			if err != nil {
				return err
			}
		default:
			pos = at + 1
			if strings.IndexByte(used, c) < 0 {
				used += string(c)
			}
		}
	}
}

// rareSeparator returns the character between the first row's first two fields,
// if both are quoted and it is one of rareSeparators.
func (r *rows) rareSeparator(row int64) string {
	if r.byteAt(row) != '"' {
		return ""
	}
	end := r.readQuoted(row, r.escape).end
	if c := r.byteAt(end); end != 0 && strings.IndexByte(rareSeparators, c) >= 0 && r.byteAt(end+1) == '"' {
		return string(c)
	}
	return ""
}

func (r *rows) reach(from, target int64) (int64, error) {
	// Short of the target only quotes matter, and they are quick to find.
	for last := target - 1; from < last; {
		from = r.in.index(from, last, '"')
		if from < last {
			var err error
			from, err = r.pastQuote(from)
			if err != nil {
				return 0, err
			}
		}
	}
	return r.rowEnd(from)
}

func (r *rows) skip(from, n int64) (end, count int64, err error) {
	for end = from; count < n && err == nil; count++ {
		end = r.pastEmpty(end)
		if end == r.in.size {
			break
		}
		end, err = r.rowEnd(end)
	}
	return end, count, err
}

// rowEnd returns the end of the row that holds pos, which is outside quotes.
func (r *rows) rowEnd(pos int64) (int64, error) {
	for {
		at, c := r.find(pos, "\"\n")
		if c == '\n' && r.escape == Backslash && (r.escaped(at) || r.byteAt(at-1) == '\r' && r.escaped(at-1)) {
			pos = at + 1
			continue
		}
		if c != '"' {
			return min(at+1, r.in.size), nil
		}
		var err error
		pos, err = r.pastQuote(at)
		if err != nil {
			return 0, err
		}
	}
}

// pastEmpty returns the start of the first line from pos that is not empty.
func (r *rows) pastEmpty(pos int64) int64 {
	for pos = max(pos, r.start); ; {
		switch {
		case r.in.has(pos, "\n"):
			pos++
		case r.in.has(pos, "\r\n"):
			pos += 2
		default:
			return pos
		}
	}
}

// find returns the first of chars from pos and its offset, or else the end of
// the input and 0.
func (r *rows) find(pos int64, chars string) (int64, byte) {
	for {
		data := r.in.at(pos, 1)
		if len(data) == 0 {
			return r.in.size, 0
		}
		if i := bytes.IndexAny(data, chars); i >= 0 {
			return pos + int64(i), data[i]
		}
		pos += int64(len(data))
	}
}
