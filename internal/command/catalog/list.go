package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"dsfs/dataset"
	"dsfs/dataset/copybook"
	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/report"
)

// A Type is what an Entry is.
type Type string

// The types of an Entry.
const (
	File      Type = "file"
	Group     Type = "gdg"
	Directory Type = "directory"
	Other     Type = "other"
)

// An Entry describes a dataset.
type Entry struct {
	// Path leads to it from the working directory, and Name from the mount's root.
	Path string `json:"path"`
	Name string `json:"name"`
	// NameEncoded is set, and exact, when the name is not UTF-8.
	NameEncoded ctl.Text `json:"name_encoded,omitempty"`
	Type        Type     `json:"type"`
	record.Format
	HasCopybook bool `json:"copybook,omitempty"`
	// Fields is set by AddFields.
	Fields []copybook.Field `json:"fields,omitempty"`
	Size   int64            `json:"size"`
	// Records is nil if they were not counted. Error then says why, if they
	// should have been.
	Records *int64 `json:"records"`
	Error   string `json:"error,omitempty"`
	// Incomplete is set if a crashed writer has left the file so.
	Incomplete *report.Incomplete `json:"incomplete,omitempty"`
	// Limit and Generations are a group's.
	Limit       int `json:"limit,omitempty"`
	Generations int `json:"generations,omitempty"`
	// Holders and Waiters include those of the directories above it.
	Holders []ctl.Lock `json:"holders"`
	Waiters []ctl.Lock `json:"waiters"`
}

type lister struct {
	mount *ctl.Mount
	scan  bool
	locks map[string][]ctl.Lock
}

// List describes what is at paths, as far as it can. With none it lists the
// working directory or, from outside the mount, the mount's root. Unless scan
// is set it reads no data, and so counts only fixed records.
func List(m *ctl.Mount, paths []string, scan bool) ([]Entry, error) {
	entries := []Entry{} // [] in JSON
	rows, err := m.Locks()
	if err != nil {
		return entries, err
	}
	l := &lister{mount: m, scan: scan, locks: map[string][]ctl.Lock{}}
	for _, row := range rows {
		if row.IsDataset() {
			l.locks[row.Name()] = append(l.locks[row.Name()], row)
		}
	}
	if len(paths) == 0 {
		paths = []string{"."}
		if _, err := m.Resolve("."); err != nil {
			paths[0] = m.Root
		}
	}
	for _, given := range paths {
		found, failed := l.listPath(given)
		entries = append(entries, found...)
		if failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", ctl.Quote(given), failed))
		}
	}
	return entries, err
}

func (l *lister) listPath(given string) ([]Entry, error) {
	ref, err := l.mount.Locate(given)
	if err == nil {
		err = dataset.CheckName(string(ref.Dataset))
	}
	if err != nil {
		return nil, err
	}
	if ref.Generation == nil {
		return l.list(string(ref.Dataset), given)
	}
	name, err := l.mount.Generation(ref)
	if err != nil {
		return nil, err
	}
	return l.list(name, path.Join(given[:strings.LastIndexByte(given, '(')], path.Base(name)))
}

// list describes the dataset called name, which the user knows as shown. For a
// directory it describes the contents, after the directory itself if that is a group.
func (l *lister) list(name, shown string) ([]Entry, error) {
	own, err := l.describe(name, shown)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	if own.Type != Directory {
		entries = append(entries, own)
	}
	if own.Type != Directory && own.Type != Group {
		return entries, nil
	}
	files, err := os.ReadDir(l.mount.Path(name))
	if own.Type == Group {
		sortGenerations(files)
	}
	for _, file := range files {
		e, failed := l.describe(path.Join(name, file.Name()), path.Join(shown, file.Name()))
		if failed == nil {
			entries = append(entries, e)
		} else if !errors.Is(failed, fs.ErrNotExist) {
			err = cmp.Or(err, failed)
		}
	}
	return entries, withoutPath(err)
}

// sortGenerations puts a listing by name in order of age: G10000V00 follows G9999V00.
func sortGenerations(files []fs.DirEntry) {
	slices.SortStableFunc(files, func(a, b fs.DirEntry) int { return len(a.Name()) - len(b.Name()) })
}

func (l *lister) describe(name, shown string) (Entry, error) {
	abs := l.mount.Path(name)
	info, err := os.Lstat(abs)
	if err != nil {
		return Entry{}, withoutPath(err)
	}
	e := Entry{Path: shown, Name: name, NameEncoded: ctl.Exact(name), Type: Other}
	e.Holders, e.Waiters = l.parties(name)
	switch {
	case info.Mode().IsRegular():
		e.Type, e.Size, e.Incomplete = File, info.Size(), report.IncompleteAt(l.mount, name)
		e.Format, err = record.FormatOf(abs)
		if err == nil {
			err = l.count(&e)
			e.RecFM = cmp.Or(e.RecFM, record.Text)
		}
	case info.IsDir():
		e.Type = Directory
		e.Limit = limitOf(abs)
		if e.Limit != 0 {
			e.Type = Group
			err = describeGroup(&e, abs)
		}
	}
	if err != nil {
		e.Error = withoutPath(err).Error()
	}
	e.HasCopybook = e.Copybook != ""
	return e, nil
}

func (l *lister) count(e *Entry) error {
	if e.RecFM == record.U || !l.scan && !e.Fixed() {
		return nil
	}
	file, err := os.Open(l.mount.Control("peek/" + e.Name))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := record.Notice(file, e.Size, e.Format); err == record.ErrIndexed || e.RecFM == "" && hasNUL(file) {
		return nil // a count of its lines would mean nothing
	} else if err != nil {
		return err
	}
	n, err := record.Count(file, e.Size, e.Format)
	if err == nil {
		e.Records = &n
	} else if slices.ContainsFunc(e.Holders, func(h ctl.Lock) bool { return h.Mode == "OLD" }) {
		return errors.New("it is being written, and does not yet end with a whole record")
	}
	return err
}

// hasNUL reports whether a file starts as no text does.
func hasNUL(file *os.File) bool {
	var start [4096]byte
	n, _ := file.ReadAt(start[:], 0) // what cannot be read cannot be counted either
	return slices.Contains(start[:n], 0)
}

func describeGroup(e *Entry, abs string) error {
	files, err := os.ReadDir(abs)
	for _, file := range files {
		if dataset.IsGeneration(file.Name()) {
			e.Generations++
		}
	}
	if err == nil {
		e.Format, err = record.FormatOf(abs)
	}
	return err
}

// parties returns who holds name and who waits for it, each once.
func (l *lister) parties(name string) (holders, waiters []ctl.Lock) {
	holders, waiters = []ctl.Lock{}, []ctl.Lock{} // [] in JSON
	seen := map[string]bool{}
	for ; ; name = path.Dir(name) {
		for _, row := range l.locks[name] {
			switch {
			case seen[row.Token]:
			case row.State == ctl.StateOwn:
				holders = append(holders, row)
			default:
				waiters = append(waiters, row)
			}
			seen[row.Token] = true
		}
		if name == "." {
			return holders, waiters
		}
	}
}

// withoutPath drops a path that the user did not give from an error.
func withoutPath(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	return err
}
