// Package journal knows which items of a map are done, for --resume, --watch and
// --share alike.
//
// The record of an item is an Entry: a digest of the command line, of the input's
// stamp as it was read, and of the output's as it was written. An item is done if
// the same digest, taken of the files as they are now, has been recorded. So the entry
// is written before the output is published. If that never happens the entry matches
// nothing, and no crash can leave an output that has no entry. What is printed, or is no
// longer the newest generation, has no stamp to vouch for it: see UndoableJob.
//
// Entries are kept in three places:
//
//   - the user's journal, which an Index reads and a Writer adds to;
//   - a Share, where the runner that holds an item's claim reads and writes its entry;
//   - the mark of a file that was transformed in place, which goes wherever the file does.
//
// Lock order: Index.mu, Writer.writing, Writer.mu.
package journal

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/stamp"
	"dsfs/internal/common/wire"
)

// keySize is how much of an Entry is its key.
const keySize = 12

// An Entry stands for one finished item. Its key covers the command line and the
// files. The rest is its edition: the program's content, and the flags of the map.
type Entry [wire.EntrySize]byte

// Key returns the part of e that is the same for every edition.
func (e Entry) Key() [keySize]byte { return [keySize]byte(e[:]) }

// MarshalText gives e in hexadecimal.
func (e Entry) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, e[:]), nil }

// UnmarshalText undoes MarshalText.
func (e *Entry) UnmarshalText(text []byte) error {
	if hex.DecodedLen(len(text)) != len(e) {
		return fmt.Errorf("%q is not an entry of a journal", text)
	}
	_, err := hex.Decode(e[:], text)
	return err
}

// A Status is what is known of an item. Of two findings, the greater holds.
type Status int

const (
	// Undone is an item that has not been run on its files as they are now.
	Undone Status = iota
	// Extended is a file that was transformed in place, and has since been appended to.
	Extended
	// Doubtful is an item that was done in a job which may have been undone since.
	Doubtful
	// Outdated is an item that another edition of the command has done.
	Outdated
	// Done is an item that this edition has done.
	Done
)

// compare returns what a recorded entry says of the item whose entry would be e.
func (e Entry) compare(recorded Entry) Status {
	switch {
	case e == recorded:
		return Done
	case e.Key() == recorded.Key():
		return Outdated
	}
	return Undone
}

// Work is an item with the command that is to run on it.
type Work struct {
	Mount  *ctl.Mount
	Recipe *wire.Recipe
	Item   wire.Item
	// Watched is set under --watch.
	Watched bool
}

// Entry returns the entry of the work if it read in and wrote out. It is the same on
// every host, wherever each has the mount.
func (w Work) Entry(in, out stamp.Stamp) Entry {
	return w.entryOf(filepath.Clean(w.Recipe.Path(w.Item.Input)), in, out)
}

func (w Work) entryOf(input string, in, out stamp.Stamp) Entry {
	output := string(w.Item.Output)
	if g := w.Item.NewGeneration; g != nil { // whichever one it became
		output = string(g.Dataset) + "(+)"
	}
	if w.Recipe.Transform.InPlace {
		input, in = "", stamp.Stamp{} // the output names it, and that content is gone
	}
	return w.digest(input, output, in.String(), out.String())
}

// digest returns an entry whose key covers the command line and facts.
func (w Work) digest(facts ...string) (e Entry) {
	command := strings.Join(wire.Strings(w.Recipe.Command), "\x00")
	key := sha256.Sum256([]byte(Portable(w.Mount, fmt.Sprint(len(command), " ", command, "\x00", strings.Join(facts, "\x00")))))
	t, number := w.Recipe.Transform, 0
	if t.Numbered {
		number = w.Item.Number
	}
	edition := sha256.Sum256(fmt.Appendf(nil, "%s %d %q", t.Code, number, Flags(t)))
	copy(e[:], key[:keySize])
	copy(e[keySize:], edition[:])
	return e
}

// Portable returns text as it is on every host, wherever each has the mount.
func Portable(m *ctl.Mount, text string) string {
	return strings.ReplaceAll(text, m.Root+"/", "MOUNT/")
}

// Flags returns the flags that decide what a transform makes of an input. Journals and
// shares store their digest, so a new flag must add nothing unless it is given.
func Flags(t *wire.Transform) (words []string) {
	add := func(given bool, word ...string) {
		if given {
			words = append(words, word...)
		}
	}
	addFormat := func(flag string, f *record.Format) {
		if f != nil {
			add(true, flag, f.Flags())
		}
	}
	add(t.InPlace, "--in-place")
	add(t.Split > 0, "--split")
	add(t.CSV, "--csv")
	add(t.CSVEscape != "", "--csv-escape", string(t.CSVEscape))
	add(t.Header > 0, "--header", fmt.Sprint(t.Header))
	add(t.RepeatHeader, "--repeat-header")
	addFormat("--in-format", t.InFormat)
	addFormat("--out-format", t.OutFormat)
	add(t.LinesPerRecord > 0, "--lines-per-record", fmt.Sprint(t.LinesPerRecord))
	if t.OutHeader != nil {
		add(true, "--out-header", fmt.Sprint(*t.OutHeader))
	}
	return words
}

// An Input is an item's input as it is now. It is zero if there is no such file.
type Input struct {
	stamp.Stamp
	// Changed is its ctime, which moves whenever its stamp does, and at other times too.
	Changed int64
}

// Input looks at the work's input. It takes no hold.
func (w Work) Input() Input {
	path := w.Recipe.Path(w.Item.Input)
	changed := ChangeTime(path) // first, since a file's first stamp moves it
	s, err := stamp.At(path)
	if err != nil {
		return Input{}
	}
	return Input{s, changed}
}

// ChangeTime returns the ctime of a file, or 0 if there is none.
func ChangeTime(path string) int64 {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return 0
	}
	return st.Ctim.Nano()
}

// outputs returns the stamps that the work's entry may have for its output, if it is done.
func (w Work) outputs(in stamp.Stamp) (stamps []stamp.Stamp) {
	if w.Recipe.Transform.InPlace {
		return []stamp.Stamp{in}
	}
	output := string(w.Item.Output)
	if g := w.Item.NewGeneration; g != nil {
		output, _ = w.Mount.Newest(g.Dataset) // the group may be empty
	}
	if output == "" || w.Item.NewGeneration != nil {
		stamps = append(stamps, stamp.Stamp{})
	}
	if output != "" {
		if out, err := stamp.At(w.Mount.Path(output)); err == nil {
			stamps = append(stamps, out)
		}
	}
	return stamps
}

// Repeatable reports whether a second run would only replace the result of the first.
// It would not if it printed, added a generation, or ran on that result.
func (w Work) Repeatable() bool {
	return w.Item.Output != "" && w.Item.NewGeneration == nil && !w.Recipe.Transform.InPlace
}

// The reasons why an item can be neither skipped nor run.
var (
	ErrOutdated = errors.New("it was done by an earlier version of the program, or with other flags; " +
		"add --keep-done to let that stand, or leave out --resume and --share to run it once more")
	ErrDoubtful = errors.New("it was done inside a job, and may have been undone with that job; " +
		"add --keep-done if its result is there, or else map it once without --resume or --watch")
	errExtended = errors.New("it was transformed in place and then appended to, so its start would be transformed twice; " +
		"if that is harmless, map it without --resume, --watch or --share")
)

// Skips reports whether work of this status is to be left out. An error says that it
// must not be run either.
func (w Work) Skips(s Status) (bool, error) {
	switch {
	case s == Done || (s == Outdated || s == Doubtful) && w.Recipe.Transform.KeepDone:
		return true, nil
	case s == Outdated && !w.Repeatable() && w.Watched:
		return true, nil // a file is one delivery, and an edit of the program must not post them all again
	case s == Outdated && !w.Repeatable():
		return false, ErrOutdated
	case s == Doubtful:
		return false, ErrDoubtful
	case s == Extended:
		return false, errExtended
	}
	return false, nil
}

// Ended is Skips in the form that a queue.Filter returns.
func (w Work) Ended(s Status) (wire.Ending, bool) {
	skip, err := w.Skips(s)
	if err != nil {
		return refusal(err), true
	}
	return wire.Ending{}, skip
}

func refusal(err error) wire.Ending { return wire.Ending{Exit: wire.ExitFailed, Error: err.Error()} }
