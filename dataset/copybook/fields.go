package copybook

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// listFields finds the fields, with every table at its longest.
func (c *Copybook) listFields() error {
	fields, err := c.root.countSteps()
	if err != nil {
		return err
	} else if fields == 0 {
		return errors.New("it has only FILLER; give a name to each field that is to be shown")
	}
	names, bytes := uniqueNames(c.root), 0
	w := walk{}
	w.field = func(it *item, offset int) {
		bytes += it.size + len(names[it])
		if bytes > 2*maxLength {
			return
		}
		f := Field{Name: names[it] + subscripts(w.subscripts), Offset: offset, Length: it.size, Type: it.kind, item: it}
		if it.picture != nil {
			f.Picture = it.picture.text
		}
		c.fields = append(c.fields, f)
	}
	w.element(c.root, 0, true)
	if len(c.fields) < fields {
		return fmt.Errorf("its fields and their names come to more than the limit of %d MiB", 2*maxLength>>20)
	}
	return nil
}

// countSteps sets the steps of an item and all those in it, and returns how many
// fields one element of it has.
func (it *item) countSteps() (fields int, _ error) {
	const mostSteps = 10 * MaxFields
	if it.isField() {
		fields = 1
	}
	for _, child := range it.children {
		inside, err := child.countSteps()
		if err != nil {
			return 0, err
		}
		if inside > (MaxFields-fields)/child.most || child.steps > (mostSteps-it.steps)/child.most {
			return 0, child.errorf("takes the record over the limit of %d fields; describe a long table as one field, or as FILLER", MaxFields)
		}
		fields += inside * child.most
		it.steps += child.steps * child.most
	}
	if it.steps > 0 || it.isField() || it.counter != nil {
		it.steps++
	}
	return fields, nil
}

func subscripts(numbers []int) string {
	if len(numbers) == 0 {
		return ""
	}
	var text []byte
	for _, n := range numbers {
		text = strconv.AppendInt(append(text, ','), int64(n), 10)
	}
	return "(" + string(text[1:]) + ")"
}

// uniqueNames qualifies each name that is repeated by as many groups as it takes,
// as in BILLING.CITY. If even all of them leave it repeated, the second is NAME#2.
func uniqueNames(root *item) map[*item]string {
	names, next := map[*item]string{}, map[*item]*item{}
	var all []*item
	for it := range root.all {
		if it.isField() {
			all = append(all, it)
			names[it], next[it] = it.name, it.namedGroup()
		}
	}
	for changed := true; changed; {
		changed = false
		same := map[string][]*item{}
		for _, it := range all {
			key := strings.ToUpper(names[it])
			same[key] = append(same[key], it)
		}
		for _, items := range same {
			if !inDifferentGroups(items, next) {
				continue
			}
			for _, it := range items {
				if group := next[it]; group != nil {
					names[it], next[it], changed = group.name+"."+names[it], group.namedGroup(), true
				}
			}
		}
	}
	seen := map[string]int{}
	for _, it := range all {
		for key := strings.ToUpper(names[it]); ; key = strings.ToUpper(names[it]) {
			seen[key]++
			if seen[key] == 1 {
				break
			}
			names[it] += "#" + strconv.Itoa(seen[key])
		}
	}
	return names
}

func inDifferentGroups(items []*item, groups map[*item]*item) bool {
	for _, it := range items {
		if groups[it] != groups[items[0]] {
			return true
		}
	}
	return false
}

func (it *item) namedGroup() *item {
	group := it.parent
	for group != nil && group.name == "" {
		group = group.parent
	}
	return group
}

// absent is the offset of a field that a record does not have.
const absent = 1 << 30

// A walk finds where each field is in one record.
type walk struct {
	// field is called for each, in order.
	field func(it *item, offset int)
	// length returns how many elements a table with a counter has, or false if that
	// is not known. If it is nil, every table is at its longest.
	length func(table *item) (int, bool)
	// slides is set if what follows a table starts right after its last element.
	slides     bool
	subscripts []int
}

// element walks an item, or one element of it if it is a table, and returns its end.
func (w *walk) element(it *item, offset int, present bool) (end int) {
	if it.isField() && present {
		w.field(it, min(offset, absent))
	} else if it.isField() {
		w.field(it, absent)
	}
	if len(it.children) == 0 {
		return offset + it.size
	}
	end = offset
	for _, child := range it.children {
		if !child.overlays {
			offset = end
		}
		end = max(end, w.item(child, offset, present))
	}
	return end
}

// item walks all the elements of an item, and returns its end.
func (w *walk) item(it *item, offset int, present bool) (end int) {
	if it.steps == 0 {
		return offset + it.size*it.most
	} else if !it.table {
		return w.element(it, offset, present)
	}
	length, known := it.most, true
	if it.counter != nil && w.length != nil && present {
		length, known = w.length(it)
	}
	depth := len(w.subscripts)
	for i := range it.most {
		w.subscripts = append(w.subscripts[:depth], i+1)
		has := known && i < length
		if next := w.element(it, offset, present && has); has || !w.slides {
			offset = next
		}
	}
	w.subscripts = w.subscripts[:depth]
	if !known && w.slides {
		return absent
	}
	return offset
}
