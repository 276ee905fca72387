package copybook

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// An item is an entry of a copybook: a group, or an elementary item.
type item struct {
	line, level int
	// name is empty for FILLER.
	name          string
	picture       *picture
	usage         usage
	sign          *sign
	blankWhenZero bool
	redefines     string
	// A table occurs from least to most times. Any other item has a most of 1.
	table       bool
	least, most int
	// dependsOn is the name of a table's counter, and then those of groups around that.
	dependsOn []string

	parent   *item
	children []*item
	// overlays is set if it starts where the item before it does.
	overlays bool
	// kind is empty for a group.
	kind Type
	// size is the length of one element, in bytes.
	size int
	// steps is how many items a walk visits in one element. It is 0 if there is
	// nothing to visit, as in FILLER.
	steps   int
	counter *item
	// slot is from 1 to Copybook.counters, if this is a counter.
	slot int
}

// A sign says where a zoned number has its own.
type sign struct{ leading, separate bool }

type usage int

const (
	noUsage usage = iota
	display
	displayDouble
	packed
	bigEndian
	native
	shortFloat
	longFloat
)

// usages has noUsage for those that are not supported.
var usages = map[string]usage{
	"DISPLAY": display, "DISPLAY-1": displayDouble,
	"COMP-3": packed, "COMPUTATIONAL-3": packed, "PACKED-DECIMAL": packed,
	"COMP": bigEndian, "COMPUTATIONAL": bigEndian, "COMP-4": bigEndian, "COMPUTATIONAL-4": bigEndian, "BINARY": bigEndian,
	"COMP-0": bigEndian, "COMP-5": native, "COMPUTATIONAL-5": native,
	"COMP-1": shortFloat, "COMPUTATIONAL-1": shortFloat, "COMP-2": longFloat, "COMPUTATIONAL-2": longFloat,
	"COMP-6": noUsage, "COMP-X": noUsage, "COMP-N": noUsage, "NATIONAL": noUsage, "POINTER": noUsage, "INDEX": noUsage,
	"BINARY-CHAR": noUsage, "BINARY-SHORT": noUsage, "BINARY-LONG": noUsage, "BINARY-DOUBLE": noUsage,
}

func (it *item) String() string { return cmp.Or(it.name, "FILLER") }

func (it *item) errorf(format string, args ...any) error {
	return &Error{Line: it.line, Cause: it.String() + " " + fmt.Sprintf(format, args...)}
}

// all yields the item and all those in it.
func (it *item) all(yield func(*item) bool) { it.visit(yield) }

func (it *item) visit(yield func(*item) bool) bool {
	return yield(it) && !slices.ContainsFunc(it.children, func(child *item) bool { return !child.visit(yield) })
}

// nest returns a group of the records, which overlay each other as they do in a
// file. Items that come before any of level 01 are one record.
func nest(items []*item) (*item, error) {
	root := &item{line: 1, most: 1}
	if items[0].level != 1 {
		items = slices.Insert(slices.Clip(items), 0, &item{line: items[0].line, level: 1, most: 1})
	}
	group := root
	for _, it := range items {
		for group.level >= it.level {
			group = group.parent
		}
		if group.picture != nil {
			return nil, it.errorf("is inside %v, which has a picture and so cannot be a group", group)
		}
		it.overlays = len(group.children) > 0 && (it.level == 1 || it.redefines != "")
		if it.overlays && it.level != 1 && !canRedefine(it.redefines, group.children) {
			return nil, it.errorf("redefines %s, which is not the item before it at its level", it.redefines)
		}
		it.parent, group.children = group, append(group.children, it)
		group = it
	}
	return root, nil
}

// canRedefine reports whether a name is that of the last of some items, or of one that it overlays.
func canRedefine(name string, before []*item) bool {
	const mostAlternatives = 1000 // beyond which the search would be slow
	for i, other := range slices.Backward(before) {
		if strings.EqualFold(other.String(), name) || len(before)-i > mostAlternatives {
			return true
		} else if !other.overlays {
			break
		}
	}
	return false
}

// settle works out the kinds and sizes of an item and all those in it.
func (c *Copybook) settle(it *item) error {
	if it.parent != nil {
		it.usage = cmp.Or(it.usage, it.parent.usage)
	}
	if len(it.children) == 0 {
		return c.settleElementary(it)
	}
	start := 0
	for _, child := range it.children {
		if child.picture == nil || child.picture.signed {
			child.sign = cmp.Or(child.sign, it.sign)
		}
		if err := c.settle(child); err != nil {
			return err
		}
		if !child.overlays {
			start = it.size
		}
		if child.size > (maxLength-start)/child.most {
			return child.errorf("makes the record longer than the limit of %d MiB", maxLength>>20)
		}
		it.size = max(it.size, start+child.size*child.most)
	}
	return nil
}

func (c *Copybook) settleElementary(it *item) error {
	p, isFloat := it.picture, it.usage == shortFloat || it.usage == longFloat
	switch {
	case isFloat && p != nil:
		return it.errorf("is a floating-point number, and so cannot have a picture")
	case it.usage == shortFloat:
		it.kind, it.size = Float, 4
	case it.usage == longFloat:
		it.kind, it.size = Float, 8
	case p == nil:
		return it.errorf("has neither a picture nor any items in it")
	case p.kind == Double && !c.page.Page().Japanese():
		return it.errorf("has double-byte characters, and so needs a Japanese code page; give one with --codepage")
	case p.kind == Double && (it.usage == noUsage || it.usage == displayDouble):
		it.kind, it.size = Double, 2*p.length
	case p.kind != Double && (it.usage == noUsage || it.usage == display):
		it.kind, it.size = p.kind, p.length
	case p.kind != Zoned || it.usage == displayDouble:
		return it.errorf("has a usage that does not go with its picture, %s", p.text)
	case it.usage == packed:
		it.kind, it.size = Packed, p.digits/2+1
	default:
		it.kind, it.size = Binary, binarySize(p.digits, c.page.EBCDIC())
	}
	switch {
	case it.kind != Zoned:
		if it.sign != nil && it.sign != it.parent.sign {
			return it.errorf("has a SIGN clause, which only a number of usage DISPLAY with no editing can have")
		}
	case it.sign == nil && p.signed:
		it.sign = &sign{}
	case it.sign != nil && it.sign.separate:
		it.size++
	}
	return nil
}

func binarySize(digits int, mainframe bool) int {
	switch {
	case digits <= 2 && !mainframe:
		return 1
	case digits <= 4:
		return 2
	case digits <= 9:
		return 4
	case digits <= 18:
		return 8
	}
	return int(math.Ceil((float64(digits)*math.Log2(10) + 1) / 8)) // the fewest that hold it with a sign
}

// findCounters gives each table with DEPENDING ON the item that has its length.
func (c *Copybook) findCounters(items []*item) error {
	earlier := map[string][]*item{}
	for _, it := range items {
		if it.dependsOn != nil {
			if err := c.findCounter(it, earlier[strings.ToUpper(it.dependsOn[0])]); err != nil {
				return err
			}
		}
		name := strings.ToUpper(it.name)
		earlier[name] = append(earlier[name], it)
	}
	return nil
}

// findCounter takes the last of the candidates that fits, which is the one in the table's own record.
func (c *Copybook) findCounter(table *item, candidates []*item) error {
	name := strings.Join(table.dependsOn, " OF ")
	for _, it := range slices.Backward(candidates) {
		if !it.isIn(table.dependsOn[1:]) {
			continue
		}
		if it.kind != Zoned && it.kind != Packed && it.kind != Binary || it.picture.scale != 0 {
			return table.errorf("depends on %s, which is not a whole number", name)
		}
		for outer := it; outer != nil; outer = outer.parent {
			if outer.table && !outer.contains(table) {
				return table.errorf("depends on %s, which is in another table", name)
			}
		}
		if it.slot == 0 {
			c.counters++
			it.slot = c.counters
		}
		table.counter = it
		return nil
	}
	return table.errorf("depends on %s, which is not an item before it; if every record has the whole table, remove TO and DEPENDING ON", name)
}

// isIn reports whether the item is in groups with some names, innermost first.
func (it *item) isIn(names []string) bool {
	for group := it.parent; group != nil && len(names) > 0; group = group.parent {
		if strings.EqualFold(group.name, names[0]) {
			names = names[1:]
		}
	}
	return len(names) == 0
}

func (it *item) contains(other *item) bool {
	for other != nil && other != it {
		other = other.parent
	}
	return other == it
}

// isField reports whether the item is shown.
func (it *item) isField() bool { return it.name != "" && it.kind != "" }
