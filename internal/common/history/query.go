package history

import (
	"bytes"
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
		(len(q.Paths) == 0 || q.covers(e.Path) || e.Job != nil && slices.ContainsFunc(e.Datasets, func(d Dataset) bool { return q.covers(d.Name) }))
}

func (q Query) covers(name string) bool {
	return name != "" && slices.ContainsFunc(q.Paths, func(p ctl.Text) bool {
		rest, ok := strings.CutPrefix(name, string(p))
		return p == "." || ok && (rest == "" || rest[0] == '/')
	})
}

func (q Query) onlyByTime() bool {
	return q.Job == "" && len(q.Paths) == 0 && !q.Failed && len(q.Kinds) == 0
}

// clues returns texts of which the line of every chosen entry has one, or nil if
// there are none. A line without any need not be decoded.
func (q Query) clues() (clues [][]byte) {
	names := q.Paths
	if q.Job != "" {
		names = []ctl.Text{ctl.Text(q.Job)}
	}
	for _, name := range names {
		if name == "." || strings.ContainsRune(string(name), utf8.RuneError) { // JSON alters what is not UTF-8
			return nil
		}
		clues = append(clues, bytes.Trim(marshal(string(name)), "\"\n"))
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
