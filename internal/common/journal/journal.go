// Package journal remembers which items of a map are done, for --resume.
//
// An entry is a digest of what was run, the input as it was read, and the
// output as it was written. An item is done if the same digest, taken of the
// files as they are now, is in the journal. So the entry can be written before
// the output is published: if that never happens the entry matches nothing,
// and no crash can make --resume transform a file in place twice.
package journal

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
)

// File is the caller's journal in wire.Dir. It reads as entries. A write is
// one byte, Durable or 0, and then entries.
const File = ".journal"

// Durable asks that a write be on the disk when it returns.
const Durable = 1

// EntrySize divides a disk block, so a full disk cannot tear an entry.
const EntrySize = 16

// An Entry stands for one finished item.
type Entry [EntrySize]byte

// MarshalText gives e in hexadecimal.
func (e Entry) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, e[:]), nil }

// UnmarshalText undoes MarshalText.
func (e *Entry) UnmarshalText(text []byte) error {
	_, err := hex.AppendDecode(e[:0], text)
	return err
}

// A Stamp tells one version of a file from another. It has no inode number,
// since not every filesystem keeps those from one mount to the next.
type Stamp struct {
	Size, Modified, Changed int64
}

// StampOf returns the stamp of the file that st describes.
func StampOf(st *unix.Stat_t) Stamp {
	return Stamp{Size: st.Size, Modified: st.Mtim.Nano(), Changed: st.Ctim.Nano()}
}

// StampAt returns the stamp of the regular file at path, if there is one.
func StampAt(path string) (Stamp, bool) {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return Stamp{}, false
	}
	return StampOf(&st), true
}

// Candidates returns the entries, any one of which would show that an item is
// done, for an input with this stamp and the output as it is now.
func Candidates(m *ctl.Mount, recipe *wire.Recipe, item wire.Item, in Stamp) (entries []Entry) {
	output := string(item.Output)
	if g := item.NewGeneration; g != nil {
		output, _ = m.Generation(ctl.Ref{Dataset: g.Dataset, Generation: new(0)}) // the group may be empty
	}
	if output == "" || item.NewGeneration != nil {
		entries = append(entries, EntryFor(recipe, item, in, Stamp{}))
	}
	if output != "" {
		if out, ok := StampAt(m.Path(output)); ok {
			entries = append(entries, EntryFor(recipe, item, in, out))
		}
	}
	return entries
}

// EntryFor returns the entry of an item that read in and wrote out. The item's
// number is no part of it, so the order of a map's inputs does not matter.
func EntryFor(recipe *wire.Recipe, item wire.Item, in, out Stamp) Entry {
	out.Changed = 0 // publishing changes it
	t, input := recipe.Transform, filepath.Clean(recipe.Path(item.Input))
	if t.IgnoreCtime {
		in.Changed = 0
	}
	if g := item.NewGeneration; g != nil { // whichever one it became
		item.Output = g.Dataset + "(+)"
	}
	if t.InPlace {
		input, in = "", Stamp{} // the output names it, and that version is gone
	}
	text := fmt.Appendf(nil, "%q %q %q %t %t %d %t", recipe.Command, input, item.Output, t.Split > 0, t.CSV, t.Header, t.RepeatHeader)
	if program := recipe.Command[0]; strings.Contains(string(program), "/") { // ./p is another command in another directory
		text = fmt.Appendf(text, " %q", filepath.Clean(recipe.Path(program)))
	}
	// Settings that are not given add nothing, so entries from before they existed still match.
	if t.CSVEscape != "" || t.InFormat != nil || t.OutFormat != nil {
		text = fmt.Appendf(text, " %q %s %s", t.CSVEscape, formatText(t.InFormat), formatText(t.OutFormat))
	}
	for _, n := range []int64{in.Size, in.Modified, in.Changed, out.Size, out.Modified} {
		text = binary.BigEndian.AppendUint64(text, uint64(n))
	}
	sum := sha256.Sum256(text)
	return Entry(sum[:EntrySize])
}

// formatText names each field that the digest covers, so that a new field of
// record.Format does not change the entries that users have stored.
func formatText(f *record.Format) string {
	if f == nil {
		return "<nil>"
	}
	return fmt.Sprintf("&{%s %d %s %t %t %s}", string(f.RecFM), f.LRecL, string(f.RDW), f.BDW, f.NoBDW, string(f.CodePage))
}

// A Writer adds to the caller's journal. It opens it when first used. It is safe
// for concurrent use, and calls that come together share a write and a flush.
type Writer struct {
	Mount *ctl.Mount

	// writing guards file, and is taken before mu, which guards next.
	writing, mu sync.Mutex
	file        *os.File
	next        *batch
}

type batch struct {
	message []byte
	err     error
}

// Add records entries, and if durable returns only when they are on the disk.
func (w *Writer) Add(durable bool, entries ...Entry) error {
	w.mu.Lock()
	if w.next == nil {
		w.next = &batch{message: []byte{0}}
	}
	b := w.next
	if durable {
		b.message[0] = Durable
	}
	for _, entry := range entries {
		b.message = append(b.message, entry[:]...)
	}
	w.mu.Unlock()

	w.writing.Lock()
	defer w.writing.Unlock()
	w.mu.Lock()
	unwritten := w.next == b
	if unwritten {
		w.next = nil
	}
	w.mu.Unlock()
	if unwritten {
		b.err = w.write(b.message)
	}
	return b.err
}

func (w *Writer) write(message []byte) (err error) {
	if w.file == nil {
		w.file, err = wire.OpenControl(w.Mount, File, unix.O_WRONLY)
		if err != nil {
			return err
		}
	}
	_, err = w.file.Write(message)
	return ctl.Explain(err)
}

// Read passes each entry in the caller's journal to visit.
func Read(m *ctl.Mount, visit func(Entry)) error {
	file, err := wire.OpenControl(m, File, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	r := bufio.NewReaderSize(file, 128<<10)
	var entry Entry
	for {
		if _, err := io.ReadFull(r, entry[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read what earlier runs finished: %w", ctl.Explain(err))
		}
		visit(entry)
	}
}
