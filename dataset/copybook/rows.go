package copybook

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strconv"
	"unicode/utf8"

	"dsfs/dataset/codepage"
	"dsfs/dataset/record"
)

// Rows is a record.Renderer that gives the fields of each record. It is not safe
// for concurrent use.
type Rows struct {
	book   *Copybook
	syntax syntax
	page   *codepage.Page // nil for UTF-8
	space  byte
	// lines is set if records lose their trailing blanks.
	lines   bool
	numbers decoder

	// offsets has the offset of each field in data, which is the present record.
	offsets []int
	data    []byte
	// walk finds them, if there are tables with counters. counters has the offset of each, by slot.
	walk     walk
	counters []int
	// padded and value are scratch space.
	padded, value []byte

	faults Faults
	// number is that of the present record, and counted the highest that faults covers.
	number, counted int64
}

// Faults counts what was wrong with the records that have been read.
type Faults struct {
	// Invalid counts the fields that were not valid for their type. The first was
	// Field, in the record with the number Record.
	Invalid int64
	Field   string
	Record  int64
	// Long counts the records that go on after their last field.
	Long int64
}

// CSV returns a renderer of CSV rows, after a row of names, for records of a format.
func (c *Copybook) CSV(f record.Format) *Rows { return c.rows(f, csvSyntax(c.fields)) }

// JSON returns a renderer of one JSON object on each line.
func (c *Copybook) JSON(f record.Format) *Rows { return c.rows(f, jsonSyntax(c.fields)) }

func (c *Copybook) rows(f record.Format, s syntax) *Rows {
	r := &Rows{
		book: c, syntax: s, page: c.page.Page(), space: c.page.Space(), lines: f.Lines(), numbers: newDecoder(c.page),
		counters: make([]int, c.counters+1),
	}
	for _, field := range c.fields {
		r.offsets = append(r.offsets, field.Offset)
	}
	r.walk = walk{slides: !f.Fixed(), length: r.tableLength, field: func(it *item, offset int) {
		r.offsets, r.counters[it.slot] = append(r.offsets, offset), offset
	}}
	return r
}

// Faults counts each record once, however often it has been read.
func (r *Rows) Faults() Faults { return r.faults }

// Header implements record.Renderer.
func (r *Rows) Header() []byte { return r.syntax.header }

// AppendLine implements record.Renderer. It never fails.
func (r *Rows) AppendLine(text, data []byte, number int64) ([]byte, error) {
	r.begin(data, number)
	for i := range r.book.fields {
		field := &r.book.fields[i]
		if before := r.syntax.before[i]; len(before) == 1 { // this spares a call
			text = append(text, before[0])
		} else {
			text = append(text, before...)
		}
		stored := r.stored(field.item, r.offsets[i])
		valid := len(stored) > 0
		if valid {
			text, valid = r.appendValue(text, field.item, stored)
			if !valid {
				r.noteInvalid(field.Name)
			}
		}
		if !valid {
			text = append(text, r.syntax.null...)
		}
	}
	r.counted = max(r.counted, number)
	return append(text, r.syntax.end...), nil
}

// begin makes a record the present one.
func (r *Rows) begin(data []byte, number int64) {
	r.data, r.number = data, number
	length := r.book.Length()
	if r.lines && len(data) < length {
		r.padded = append(r.padded[:0], data...)
		for len(r.padded) < length {
			r.padded = append(r.padded, r.space)
		}
		r.data = r.padded
	}
	if len(data) > length && number > r.counted && len(r.trim(data[length:])) > 0 {
		r.faults.Long++
	}
	if r.book.counters > 0 {
		r.offsets = r.offsets[:0]
		r.walk.element(r.book.root, 0, true)
	}
}

// stored returns as much of a field as the record has.
func (r *Rows) stored(it *item, offset int) []byte {
	return r.data[min(offset, len(r.data)):min(offset+it.size, len(r.data))]
}

func (r *Rows) tableLength(table *item) (length int, known bool) {
	counter := table.counter
	data := r.stored(counter, r.counters[counter.slot])
	if len(data) < counter.size || !r.numbers.decimal(counter, data) {
		return 0, false
	}
	length, err := strconv.Atoi("0" + string(r.numbers.digits))
	if err != nil || length > table.most || r.numbers.negative && length > 0 {
		r.noteInvalid(counter.name)
		return 0, false
	}
	return length, true
}

func (r *Rows) noteInvalid(name string) {
	if r.number <= r.counted {
		return
	}
	if r.faults.Invalid == 0 {
		r.faults.Field, r.faults.Record = name, r.number
	}
	r.faults.Invalid++
}

// appendValue appends nothing if the data is not valid.
func (r *Rows) appendValue(text []byte, it *item, data []byte) (_ []byte, valid bool) {
	if it.kind != Text && it.kind != Double {
		if len(data) < it.size {
			return text, false
		}
		return r.numbers.appendNumber(text, it, data)
	}
	value, bad := r.trim(data), -1
	switch {
	case r.page == nil:
		if !utf8.Valid(value) {
			return text, false
		}
	case it.kind == Double:
		r.value, bad = r.page.DecodeDouble(r.value[:0], value)
		value = r.value
	default:
		r.value, bad = r.page.Decode(r.value[:0], value)
		value = r.value
	}
	if bad >= 0 {
		return text, false
	}
	if r.page.Japanese() {
		value = bytes.TrimRight(value, " \x00\u3000")
	}
	return r.syntax.appendText(text, value), true
}

// trim removes the blanks and NULs that pad text. Neither is the second byte of
// any double-byte character but the blank.
func (r *Rows) trim(data []byte) []byte {
	n, pad := len(data), r.space
	for ; n >= 8; n -= 8 {
		if differs := binary.LittleEndian.Uint64(data[n-8:]) ^ everyByte*uint64(pad); differs != 0 {
			n -= bits.LeadingZeros64(differs) / 8
			break
		}
	}
	for n > 0 && (data[n-1] == pad || data[n-1] == 0) {
		n--
	}
	return data[:n]
}
