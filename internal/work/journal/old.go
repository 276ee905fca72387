package journal

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"

	"dsfs/dataset/record"
	"dsfs/internal/common/stamp"
)

// This file reads what dsfs stored before it had change stamps. Those records go by
// sizes and times, and do not say what the program was, so they count as Done.

// convertOld reports whether the journal has an old entry for work that read in and
// wrote out. If so, it replaces that with an Entry, which sees every later change.
func (x *Index) convertOld(w Work, in Input, out stamp.Stamp) bool {
	for _, changed := range []int64{in.Changed, 0} { // a watcher left it out
		old := w.oldEntry(in.Stamp, changed, out)
		if x.find(old) != Done || x.find(retired(old)) == Done {
			continue
		}
		entries := []Entry{w.Entry(in.Stamp, out)}
		// The file has no mark, so only the old entry guards it if its stamp is lost.
		if !w.Recipe.Transform.InPlace {
			entries = append(entries, retired(old))
		}
		x.mu.Lock()
		defer x.mu.Unlock()
		for _, e := range entries {
			x.add(e)
		}
		x.converted = append(x.converted, entries...)
		return true
	}
	return false
}

// retired returns the entry which says that an old one no longer counts.
func retired(old Entry) Entry { return entryOfText(append([]byte("retired "), old[:]...)) }

func entryOfText(text []byte) Entry {
	sum := sha256.Sum256(text)
	return Entry(sum[:])
}

func (w Work) oldEntry(in stamp.Stamp, changed int64, out stamp.Stamp) Entry {
	recipe, output := w.Recipe, w.Item.Output
	t, input := recipe.Transform, filepath.Clean(recipe.Path(w.Item.Input))
	if g := w.Item.NewGeneration; g != nil {
		output = g.Dataset + "(+)"
	}
	if t.InPlace {
		input, in, changed = "", stamp.Stamp{}, 0
	}
	text := fmt.Appendf(nil, "%q %q %q %t %t %d %t", recipe.Command, input, output, t.Split > 0, t.CSV, t.Header, t.RepeatHeader)
	if program := recipe.Command[0]; strings.Contains(string(program), "/") {
		text = fmt.Appendf(text, " %q", filepath.Clean(recipe.Path(program)))
	}
	if t.CSVEscape != "" || t.InFormat != nil || t.OutFormat != nil {
		text = fmt.Appendf(text, " %q %s %s", t.CSVEscape, oldFormat(t.InFormat), oldFormat(t.OutFormat))
	}
	// An output that was made without one of the newer flags is not this command's.
	if !t.InPlace && (t.LinesPerRecord > 0 || t.OutHeader != nil) {
		text = append(text, " newer"...)
	}
	for _, n := range []int64{in.Size, in.Modified, changed, out.Size, out.Modified} {
		text = binary.BigEndian.AppendUint64(text, uint64(n))
	}
	return entryOfText(text)
}

// oldFormat names each field, so that a new field of record.Format changes nothing.
func oldFormat(f *record.Format) string {
	if f == nil {
		return "<nil>"
	}
	return fmt.Sprintf("&{%s %d %s %t %t %s}", string(f.RecFM), f.LRecL, string(f.RDW), f.BDW, f.NoBDW, string(f.CodePage))
}

// oldShareEntry returns what a share had in place of an Entry.
func oldShareEntry(in, out stamp.Stamp) Entry {
	return entryOfText(fmt.Append(nil, in.Size, in.Modified, out.Size, out.Modified))
}
