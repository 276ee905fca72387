package history

import (
	"bytes"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"dsfs/internal/common/ctl"
)

// A Query chooses entries. The zero Query chooses all.
type Query struct {
	// Since leaves out what ended before it.
	Since time.Time `json:"since,omitzero"`
	// Job chooses the jobs of that name, their steps, and the waits inside them.
	Job string `json:"job,omitempty"`
	// Paths chooses what concerns any of these datasets, or those beneath them.
	Paths []ctl.Text `json:"paths,omitempty"`
	// Failed chooses the entries for which Entry.Failed is true.
	Failed bool `json:"failed,omitempty"`
	// Kinds chooses entries of any of these kinds.
	Kinds []Kind `json:"kinds,omitempty"`
}

// Match reports whether the query chooses an entry.
func (q Query) Match(e Entry) bool {
	return !e.Time.Before(q.Since) && (!q.Failed || e.Failed()) &&
		(len(q.Kinds) == 0 || slices.Contains(q.Kinds, e.Kind)) &&
		(q.Job == "" || e.InJob == q.Job || e.Job != nil && (e.Name == q.Job || e.Parent == q.Job)) &&
		(len(q.Paths) == 0 || slices.ContainsFunc(q.Paths, e.concerns))
}

// concerns reports whether the entry names a dataset, one beneath it, or a directory
// above it that a job held, or that stands for files that it used.
func (e Entry) concerns(p ctl.Text) bool {
	subject := string(p)
	if e.Job == nil {
		return within(e.Path, subject)
	}
	held := func(d Dataset) bool { return within(d.Name, subject) || d.Name != "." && within(subject, d.Name) }
	used := func(name string) bool { return within(name, subject) || StandsFor(name, subject) }
	return slices.ContainsFunc(e.Datasets, held) || slices.ContainsFunc(e.Read, used) || slices.ContainsFunc(e.Wrote, used)
}

// within reports whether name is dir, or is beneath it.
func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return name != "" && dir != "" && (dir == "." || ok && (rest == "" || rest[0] == '/'))
}

// StandsFor reports whether a name in Job.Read or Job.Wrote is that of a directory
// which may stand for a file.
func StandsFor(listed, name string) bool {
	dir, isDir := strings.CutSuffix(listed, "/")
	return isDir && within(name, dir)
}

// proof returns a text that shows a line of the right time to be chosen, or nil if there
// is none. A line that has it need not be decoded.
func (q Query) proof() []byte {
	switch {
	case len(q.Paths) > 0 || q.Failed || len(q.Kinds) > 0 || strings.ContainsRune(q.Job, utf8.RuneError):
		return nil
	case q.Job == "":
		return []byte{}
	}
	return append([]byte(`parent":`), bytes.TrimSpace(marshal(q.Job))...)
}

// clues returns texts of which the line of every chosen entry has one, or nil if
// there are none. A line without any need not be decoded.
func (q Query) clues() (clues [][]byte) {
	names := []string{q.Job}
	if q.Job == "" {
		names = nil
		for _, p := range q.Paths {
			names = append(names, string(p), "./")
			clues = append(clues, bytes.TrimSuffix(marshal(string(p)), []byte("\"\n"))) // what is beneath it
			for dir := path.Dir(string(p)); dir != "." && dir != "/"; dir = path.Dir(dir) {
				names = append(names, dir, dir+"/")
			}
		}
	}
	for _, name := range names {
		if name == "." || strings.ContainsRune(name, utf8.RuneError) { // JSON alters what is not UTF-8
			return nil
		}
		clues = append(clues, bytes.TrimSpace(marshal(name)))
	}
	for i := range clues {
		clues[i] = clues[i][1:] // a search is slow if its first byte is common, as a quote is
	}
	return clues
}

// wants reports whether a segment could hold an entry that the query chooses.
func (q Query) wants(s segment) bool {
	// The file's time comes from the file server's clock, and the entries' do not.
	const skew = 24 * time.Hour
	return s.modified.Add(skew).After(q.Since) &&
		(len(q.Kinds) == 0 || slices.ContainsFunc(q.Kinds, func(k Kind) bool { return seriesOf(k) == s.series }))
}
