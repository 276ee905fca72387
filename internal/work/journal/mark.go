package journal

import (
	"crypto/sha256"
	"encoding/json"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/stamp"
)

// maxMarked is how many commands a mark remembers. ext4 has 4 KiB for all of a file's
// attributes.
const maxMarked = 16

// A mark says which commands have been applied in place to make a file's content. It
// is an extended attribute, published with that content. So unlike the journal it
// holds for every user, and after the file is touched, renamed, or transformed by
// another command. Where the backing filesystem has no attributes, there is none.
type mark struct {
	// Stamp and Sum describe the content. An equal stamp saves reading it.
	Stamp    stamp.Stamp `json:"stamp"`
	Sum      Entry       `json:"sum"`
	Commands []Entry     `json:"commands"`
	// Cut says that the content is the start of the content before it. A file that
	// starts the same way may then be a new delivery, and not this one with more appended.
	Cut bool `json:"cut,omitempty"`
}

// readMark returns the zero mark if the file has none.
func readMark(path string) (m mark) {
	var value [1024]byte
	n, err := unix.Getxattr(path, stamp.AppliedAttr, value[:])
	if err != nil || json.Unmarshal(value[:n], &m) != nil {
		return mark{}
	}
	return m
}

// sumOf returns the digest of the first size bytes of a file, or zero if it cannot be read.
func sumOf(file *os.File, size int64) Entry {
	hash := sha256.New()
	if n, err := io.Copy(hash, io.NewSectionReader(file, 0, size)); err != nil || n < size {
		return Entry{}
	}
	return Entry(hash.Sum(nil))
}

// sumOfInput is sumOf for work in place. It takes no hold, since the item's own would
// keep a runner out.
func (w Work) sumOfInput(size int64) Entry {
	file, err := os.Open(w.Mount.Control("peek/" + string(w.Item.Output)))
	if err != nil {
		return Entry{}
	}
	defer file.Close()
	return sumOf(file, size)
}

// starts reports whether the work's input, whose stamp is in, starts with the content
// that m describes.
func (w Work) starts(in stamp.Stamp, m mark) bool {
	return in == m.Stamp || in.Size >= m.Stamp.Size && w.sumOfInput(m.Stamp.Size) == m.Sum
}

// markedStatus returns what its file's mark says of work in place.
func (w Work) markedStatus(in stamp.Stamp) (s Status) {
	m, own := readMark(w.Mount.Path(string(w.Item.Output))), w.digest()
	for _, command := range m.Commands {
		s = max(s, own.compare(command))
	}
	switch {
	case s == Undone || !w.starts(in, m):
		return Undone
	case in.Size == m.Stamp.Size:
		return s
	case m.Cut:
		return Undone
	}
	return Extended
}

// Mark marks output, which has the stamp out, before it replaces an input that has the
// stamp in. If that cannot be done, the journal alone guards the file.
func (w Work) Mark(output *os.File, in, out stamp.Stamp) {
	m := mark{Stamp: out, Sum: sumOf(output, out.Size)}
	if old := readMark(w.Mount.Path(string(w.Item.Output))); len(old.Commands) > 0 && in.Size == old.Stamp.Size && w.starts(in, old) {
		m.Commands = old.Commands
	}
	m.Cut = w.starts(in, m)
	// A command that has changed nothing does no harm by running again.
	if !m.Cut || in.Size != out.Size {
		own := w.digest()
		m.Commands = append(slices.DeleteFunc(m.Commands, func(e Entry) bool { return e == own }), own)
	}
	m.Commands = m.Commands[max(len(m.Commands)-maxMarked, 0):]
	if value, err := json.Marshal(m); err == nil && m.Sum != (Entry{}) {
		_ = unix.Fsetxattr(int(output.Fd()), stamp.AppliedAttr, value, 0)
	}
}
