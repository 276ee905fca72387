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

	"golang.org/x/sys/unix"

	"dsfs/internal/ctl"
	"dsfs/internal/work/wire"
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

// EntryFor returns the entry of an item that read in and wrote out. The item's
// number is no part of it, so the order of a map's inputs does not matter.
func EntryFor(recipe *wire.Recipe, item wire.Item, in, out Stamp) Entry {
	out.Changed = 0 // publishing changes it
	t, input := recipe.Transform, filepath.Clean(recipe.Path(item.Input))
	if t.InPlace {
		input, in = "", Stamp{} // the output names it, and that version is gone
	}
	text := fmt.Appendf(nil, "%q %q %q %t %t %d %t", recipe.Command, input, item.Output, t.Split > 0, t.CSV, t.Header, t.RepeatHeader)
	if program := recipe.Command[0]; strings.Contains(string(program), "/") { // ./p is another command in another directory
		text = fmt.Appendf(text, " %q", filepath.Clean(recipe.Path(program)))
	}
	for _, n := range []int64{in.Size, in.Modified, in.Changed, out.Size, out.Modified} {
		text = binary.BigEndian.AppendUint64(text, uint64(n))
	}
	sum := sha256.Sum256(text)
	return Entry(sum[:EntrySize])
}

// A Writer adds to the caller's journal. It opens it when first used.
type Writer struct {
	Mount *ctl.Mount
	file  *os.File
}

// Add records entries, and if durable returns only when they are on the disk.
func (w *Writer) Add(durable bool, entries ...Entry) (err error) {
	if w.file == nil {
		if w.file, err = wire.OpenControl(w.Mount, File, unix.O_WRONLY); err != nil {
			return err
		}
	}
	message := make([]byte, 1, 1+len(entries)*EntrySize)
	if durable {
		message[0] = Durable
	}
	for _, entry := range entries {
		message = append(message, entry[:]...)
	}
	_, err = w.file.Write(message)
	return wire.Explain(err)
}

// Close closes the journal, if it was opened.
func (w *Writer) Close() {
	if w.file != nil {
		_ = w.file.Close() // every write has been answered
	}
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
			return fmt.Errorf("read what earlier runs finished: %w", wire.Explain(err))
		}
		visit(entry)
	}
}
