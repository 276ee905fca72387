package record

import (
	"fmt"
	"strings"
)

// An Escape is how a CSV file writes a quote inside a quoted field.
type Escape string

// With the zero Escape quotes are doubled, and a field that would also make
// sense with backslashes, but end elsewhere, is refused.
const (
	// Doubled is "", as in RFC 4180. A backslash is data.
	Doubled Escape = "double"
	// Backslash is \" as well as "". It also escapes a backslash or a line end,
	// in quotes or out of them.
	Backslash Escape = "backslash"
	// Unescaped leaves a quote as it is. The one that closes a field is the first
	// that a separator or a line end follows.
	Unescaped Escape = "none"
)

// A quotedField is one reading of the text after an opening quote.
type quotedField struct {
	// end is past the closing quote, or is 0 if there is none.
	end int64
	// backslash is the offset of the first quote that has one before it, or 0.
	backslash int64
}

// pastQuote returns the offset after the quote at open or, if that starts a
// field, after the quote that closes it.
func (r *rows) pastQuote(open int64) (int64, error) {
	if !r.startsField(open) && !r.opensAnyway(open) {
		return open + 1, nil
	}
	field := r.readQuoted(open, r.escape)
	switch {
	case field.end == 0:
		return 0, r.unterminated(open, field)
	case !r.endsField(field.end) && (r.startsField(open) || r.byteAt(field.end) != r.byteAt(open-1)):
		return 0, r.errorAt(field.end-1, "a quote inside a quoted field is neither escaped nor the field's end; %s", r.advice(field))
	case field.backslash != 0 && r.escape == "":
		if other := r.readQuoted(open, Backslash); other.end != 0 && other.end != field.end && r.endsField(other.end) {
			return 0, r.errorAt(field.backslash,
				`\" could be an escaped quote or not; say which with --csv-escape backslash or --csv-escape double`)
		}
	}
	return field.end, nil
}

func (r *rows) startsField(quote int64) bool {
	before := r.byteAt(quote - 1)
	return quote == r.start || before == '\n' || strings.IndexByte(r.separators, before) >= 0
}

// opensAnyway reports whether a quote in the middle of a field opens a quoted
// text, as after a space or an unusual separator. The quote of 5" nail does not.
func (r *rows) opensAnyway(quote int64) bool {
	before := r.byteAt(quote - 1)
	if before >= 0x80 || strings.IndexByte(`"\0123456789`, before) >= 0 || 'a' <= before|0x20 && before|0x20 <= 'z' {
		return false
	}
	// A space between words is no separator in a file that has others.
	if before == ' ' && r.sawSeparator && !r.startsField(quote-r.runBefore(quote, ' ')) {
		return false
	}
	escape := r.escape
	if escape == Unescaped {
		escape = Doubled // which stops at the next quote
	}
	field := r.readQuoted(quote, escape)
	if field.end == 0 {
		return false
	}
	first := field.end - 1 - min(r.runBefore(field.end-1, '"'), field.end-2-quote)
	return !r.startsField(first) && (r.endsField(field.end) || r.byteAt(field.end) == before || field.backslash != 0)
}

// readQuoted finds the quote that closes the one at open.
func (r *rows) readQuoted(open int64, escape Escape) (field quotedField) {
	limit := min(open+MaxQuoted, r.in.size)
	for pos := open + 1; ; pos++ {
		pos = r.in.index(pos, limit, '"')
		if pos == limit {
			r.in.starved = r.in.starved || limit == r.in.size
			return field
		}
		escaped := r.escaped(pos)
		if escaped && field.backslash == 0 {
			field.backslash = pos
		}
		switch {
		case escape == Backslash && escaped:
		case escape == Unescaped && !r.endsField(pos+1):
		case escape != Unescaped && r.byteAt(pos+1) == '"':
			pos++
		default:
			field.end = pos + 1
			r.in.starved = r.in.starved || field.end == r.in.size
			return field
		}
	}
}

// endsField reports whether what is at pos can follow a closing quote.
func (r *rows) endsField(pos int64) bool {
	if strings.IndexByte(r.separators, r.byteAt(pos)) >= 0 {
		return true
	}
	for r.byteAt(pos) == ' ' {
		pos++
	}
	if pos >= r.in.size {
		r.in.starved = true
		return true
	}
	c := r.byteAt(pos)
	return c == '\n' || c == '\r' || r.escape != Unescaped && strings.IndexByte(anySeparator, c) >= 0
}

// escaped reports whether an odd number of backslashes come before pos.
func (r *rows) escaped(pos int64) bool { return r.runBefore(pos, '\\')%2 == 1 }

// runBefore counts the copies of c that come directly before pos.
func (r *rows) runBefore(pos int64, c byte) (n int64) {
	for ; pos-n > 0; n++ {
		// Reading from further back keeps a long run from moving the window for each byte.
		if at := pos - n - 1; at < r.in.start {
			r.in.at(max(at-int64(cap(r.in.buf)/2), 0), 1)
		}
		if r.byteAt(pos-n-1) != c {
			break
		}
	}
	return n
}

// byteAt returns 0 outside the input.
func (r *rows) byteAt(pos int64) byte {
	if i := pos - r.in.start; i >= 0 && i < int64(len(r.in.buf)) {
		return r.in.buf[i]
	}
	if pos >= 0 {
		if data := r.in.at(pos, 1); len(data) > 0 {
			return data[0]
		}
	}
	return 0
}

func (r *rows) advice(field quotedField) string {
	if field.backslash != 0 && r.escape != Backslash {
		return `if the file writes a quote as \", give --csv-escape backslash`
	}
	return `double it, or say how the file escapes quotes: --csv-escape backslash for \", or --csv-escape none`
}

func (r *rows) unterminated(open int64, field quotedField) error {
	where := "the end of the file"
	if open+MaxQuoted < r.in.size {
		where = fmt.Sprintf("the limit of %d MiB for a field", MaxQuoted>>20)
	}
	advice := "close the quote, or double it if it is data"
	if field.backslash != 0 && r.escape == Backslash {
		advice = "if a backslash is data, give --csv-escape double"
	} else if field.backslash != 0 {
		advice = r.advice(field)
	}
	return r.errorAt(open, "a quoted field is not closed before %s; %s", where, advice)
}

func (r *rows) errorAt(off int64, format string, args ...any) error {
	err := damage(off, format, args...)
	if r.in.streamed { // the earlier lines are gone
		return err
	}
	line, _ := Count(r.in.r, off+1, Format{})
	return fmt.Errorf("line %d, %w", line, err)
}
