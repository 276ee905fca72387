// Package codepage converts between UTF-8 and the code pages of mainframes and
// PCs. A page's tables are built when it is first used.
package codepage

import (
	"slices"
	"sync"

	"golang.org/x/text/encoding/charmap"
)

//go:generate go run generate.go

// A Page is a code page. It is safe for concurrent use.
type Page struct {
	name   string
	family family
	tables func() *tables
}

type family int

const (
	// A character of these two is one byte.
	ascii family = iota
	ebcdic
	// In shifted EBCDIC, the characters between a shift-out and a shift-in have two bytes.
	shifted
	// In Shift JIS, a character's first byte says whether it has another.
	shiftJIS
)

const shiftOut, shiftIn = 0x0E, 0x0F

var pages = slices.Concat(
	[]*Page{
		fromCharmap("037", ebcdic, charmap.CodePage037),
		fromCharmap("1047", ebcdic, charmap.CodePage1047),
		fromCharmap("1140", ebcdic, charmap.CodePage1140),
	},
	european("273", "277", "278", "280", "284", "285", "297", "500", "871",
		"1141", "1142", "1143", "1144", "1145", "1146", "1147", "1148", "1149"),
	[]*Page{
		generated("930", shifted, "300"),
		generated("939", shifted, "300"),
		generated("1390", shifted, "300", "16684"),
		generated("1399", shifted, "300", "16684"),
		newPage("932", shiftJIS, (*tables).addShiftJIS),
		fromCharmap("437", ascii, charmap.CodePage437),
		fromCharmap("850", ascii, charmap.CodePage850),
		fromCharmap("1252", ascii, charmap.Windows1252),
		fromCharmap("iso-8859-1", ascii, charmap.ISO8859_1),
		fromCharmap("iso-8859-15", ascii, charmap.ISO8859_15),
	},
)

func newPage(name string, f family, fill func(*tables)) *Page {
	p := &Page{name: name, family: f}
	p.tables = sync.OnceValue(func() *tables {
		t := newTables(p.Japanese())
		fill(t)
		return t
	})
	return p
}

func fromCharmap(name string, f family, m *charmap.Charmap) *Page {
	return newPage(name, f, func(t *tables) { t.addCharmap(m) })
}

// generated returns a page that tables.txt has under its name, and under those of
// the double-byte tables that it shares with other pages.
func generated(name string, f family, shared ...string) *Page {
	return newPage(name, f, func(t *tables) { t.addGenerated(append(shared, name)) })
}

func european(names ...string) (all []*Page) {
	for _, name := range names {
		all = append(all, generated(name, ebcdic))
	}
	return all
}

// Names returns the names of all the pages.
func Names() (names []string) {
	for _, p := range pages {
		names = append(names, p.name)
	}
	return names
}

// Lookup returns the page with one of Names, or nil.
func Lookup(name string) *Page {
	for _, p := range pages {
		if p.name == name {
			return p
		}
	}
	return nil
}

// EBCDIC reports whether p is a mainframe's page. It is false for nil.
func (p *Page) EBCDIC() bool { return p != nil && (p.family == ebcdic || p.family == shifted) }

// Japanese reports whether p has double-byte characters. It is false for nil.
func (p *Page) Japanese() bool { return p != nil && (p.family == shifted || p.family == shiftJIS) }

// Shifted reports whether p marks its double-byte characters with shift-out and
// shift-in bytes. It is false for nil.
func (p *Page) Shifted() bool { return p != nil && p.family == shifted }

// ASCII returns the character of each single byte, or utf8.RuneSelf if that is not
// in ASCII. Do not change the table.
func (p *Page) ASCII() *[256]byte { return &p.tables().ascii }
