package record

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
)

// MaxQuoted is the size limit of a quoted CSV field, in bytes. It stops one
// stray quote from turning the rest of a large file into a single row.
const MaxQuoted = 64 << 20

const (
	byteOrderMark = "\xef\xbb\xbf"
	anySeparator  = ",;\t|"
)

// rows are CSV rows. A quote opens a quoted field only at the start of a
// field, and is otherwise data. Empty lines are not counted as rows.
type rows struct {
	in *window
	// start is past any byte-order mark.
	start      int64
	separators string
}

func newRows(in *window) (*rows, error) {
	if in.has(0, "\xff\xfe") || in.has(0, "\xfe\xff") {
		return nil, errors.New("it is UTF-16, which cannot be cut into rows; convert it with 'iconv -f UTF-16 -t UTF-8'")
	}
	r := &rows{in: in, separators: anySeparator}
	if in.has(0, byteOrderMark) {
		r.start = int64(len(byteOrderMark))
	}
	return r, r.narrowSeparators()
}

// narrowSeparators keeps the separators that the first row uses, if it uses
// any, so that ;" in a file of commas does not open a field.
func (r *rows) narrowSeparators() error {
	used := ""
	for pos := r.pastEmpty(0); ; {
		at, c := r.find(pos, anySeparator+"\"\n")
		switch c {
		case 0, '\n':
			if used != "" {
				r.separators = used
			}
			return nil
		case '"':
			var err error
			if pos, err = r.pastQuote(at); err != nil {
				return err
			}
		default:
			if pos = at + 1; strings.IndexByte(used, c) < 0 {
				used += string(c)
			}
		}
	}
}

func (r *rows) reach(from, target int64) (int64, error) {
	// Short of the target only quotes matter, and they are quick to find.
	for last := target - 1; from < last; {
		if from = r.in.index(from, last, '"'); from < last {
			var err error
			if from, err = r.pastQuote(from); err != nil {
				return 0, err
			}
		}
	}
	return r.rowEnd(from)
}

func (r *rows) skip(from, n int64) (end, count int64, err error) {
	for end = from; count < n && err == nil; count++ {
		if end = r.pastEmpty(end); end == r.in.size {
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
		if c != '"' {
			return min(at+1, r.in.size), nil
		}
		var err error
		if pos, err = r.pastQuote(at); err != nil {
			return 0, err
		}
	}
}

// pastQuote returns the offset after the quote at open or, if that starts a
// field, after the quote that closes it.
func (r *rows) pastQuote(open int64) (int64, error) {
	if open > r.start {
		before := r.in.at(open-1, 1)
		if len(before) == 0 || before[0] != '\n' && strings.IndexByte(r.separators, before[0]) < 0 {
			return open + 1, nil
		}
	}
	limit := min(open+MaxQuoted, r.in.size)
	for pos := open + 1; ; pos += 2 {
		if pos = r.in.index(pos, limit, '"'); pos == limit {
			return 0, r.unterminated(open, limit)
		}
		if !r.in.has(pos+1, `"`) {
			return pos + 1, nil
		}
	}
}

func (r *rows) unterminated(open, limit int64) error {
	line, _ := Count(r.in.r, open+1, Format{})
	where := "the end of the file"
	if limit < r.in.size {
		where = fmt.Sprintf("the limit of %d MiB for a field", MaxQuoted>>20)
	}
	return fmt.Errorf("line %d, offset %d: a quoted field is not closed before %s; close the quote, or double it if it is data",
		line, open, where)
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
