// Package copybook reads the COBOL description of a record, and gives the fields
// of such records as CSV or JSON.
//
// How numbers are stored follows the code page. Under EBCDIC they are as IBM's
// compilers store them, and otherwise as GnuCOBOL does by default.
package copybook

import (
	"fmt"
	"slices"

	"dsfs/dataset/record"
)

// These limits keep the memory and the time that one record takes in bounds.
const (
	// MaxSource is the longest copybook, in bytes.
	MaxSource = 8 << 20
	// MaxFields is the most fields, counting each element of a table.
	MaxFields = 100_000
	maxLength = record.MaxLine
	maxDigits = 38
)

// A Copybook is the layout of a record in one code page. It is safe for concurrent use.
type Copybook struct {
	page record.CodePage
	// text is the source without comments and values.
	text   string
	root   *item
	fields []Field
	// counters is how many items give the length of a table.
	counters int
}

// A Field is a named elementary item, or one element of it if it is in a table.
type Field struct {
	// Name is unique in its copybook.
	Name string `json:"name"`
	// Offset counts from 0, with every table at its longest.
	Offset  int    `json:"offset"`
	Length  int    `json:"length"`
	Type    Type   `json:"type"`
	Picture string `json:"picture,omitempty"`

	item *item
}

// A Type is the way in which a field is stored.
type Type string

// The types of a Field.
const (
	Text   Type = "text"
	Double Type = "double-byte"
	Zoned  Type = "zoned"
	Edited Type = "edited"
	Packed Type = "packed"
	Binary Type = "binary"
	Float  Type = "float"
)

// An Error says what is wrong with a copybook.
type Error struct {
	// Line counts from 1.
	Line   int
	column int
	Cause  string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

// Parse reads a copybook in fixed or free form, for records in a code page.
func Parse(source []byte, page record.CodePage) (*Copybook, error) {
	items, text, err := readSource(source)
	if err != nil {
		return nil, err
	}
	c := &Copybook{page: page, text: text}
	c.root, err = nest(items)
	if err != nil {
		return nil, err
	}
	if err := c.settle(c.root); err != nil {
		return nil, err
	}
	if err := c.findCounters(items); err != nil {
		return nil, err
	}
	if err := c.listFields(); err != nil {
		return nil, err
	}
	return c, nil
}

// Length returns the length of the longest record, in bytes.
func (c *Copybook) Length() int { return c.root.size }

// Fields returns the fields, in the order of the copybook. Do not change them.
func (c *Copybook) Fields() []Field { return c.fields }

// BinaryItem returns the name of an item whose bytes are not characters, or "" if
// a whole record can be read as text.
func (c *Copybook) BinaryItem() string {
	types := []Type{Packed, Binary, Float}
	if c.page.EBCDIC() { // it has no shift bytes around it
		types = append(types, Double)
	}
	for it := range c.root.all {
		if slices.Contains(types, it.kind) {
			return it.String()
		}
	}
	return ""
}
