package history

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"dsfs/internal/ctl"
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

// wants reports whether a segment could hold an entry that the query chooses.
func (q Query) wants(s segment) bool {
	// The file's time comes from the file server's clock, and the entries' do not.
	const skew = 24 * time.Hour
	return s.modified.Add(skew).After(q.Since) &&
		(len(q.Kinds) == 0 || slices.ContainsFunc(q.Kinds, func(k Kind) bool { return seriesOf(k) == s.series }))
}

// A sieve applies a query to the text of lines, which is many times faster than
// decoding them. A line passes if it has a needle from each group. Every quote
// inside a JSON string is escaped, so no user's text can pass for a key.
type sieve struct {
	groups [][][]byte
	since  time.Time
	// inexact is set if a line that passes must still be decoded and matched.
	inexact bool
}

// failureMarks are the texts of which a failed entry's line has one, and no other
// line any.
var failureMarks = []string{`bnormal","ran_seconds":`, `fused","ran_seconds":`, `deadlock","time":`, `undone","time":`, `,"ended":"`}

func (q Query) sieve() sieve {
	s := sieve{since: q.Since}
	add := func(needles ...string) {
		var group [][]byte
		for _, needle := range needles {
			group = append(group, []byte(needle))
		}
		s.groups = append(s.groups, group)
	}
	if q.Job != "" {
		add(quote(q.Job)[1:])
		s.inexact = true
	}
	if len(q.Paths) > 0 {
		var needles []string
		for _, p := range q.Paths {
			if p == "." {
				p = ""
			}
			quoted := quote(string(p))
			needles = append(needles, quoted[1:len(quoted)-1])
		}
		add(needles...)
		s.inexact = true
	}
	if q.Failed {
		add(failureMarks...)
	}
	if len(q.Kinds) > 0 {
		var needles []string
		for _, kind := range q.Kinds {
			needles = append(needles, kindKey+string(kind)+`"`)
		}
		add(needles...)
	}
	return s
}

// quote returns a string as it appears in a line.
func quote(text string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return strings.TrimSuffix(quoted.String(), "\n")
}

// skip returns where in lines the first line begins that could pass.
func (s sieve) skip(lines []byte) int {
	if len(s.groups) == 0 || len(s.groups[0]) > 1 {
		return 0
	}
	at := bytes.Index(lines, s.groups[0][0])
	if at < 0 {
		return len(lines)
	}
	return bytes.LastIndexByte(lines[:at], '\n') + 1
}

// pass returns the time of a line, if it is undamaged and passes.
func (s sieve) pass(line []byte) (time.Time, bool) {
	for _, group := range s.groups {
		if !slices.ContainsFunc(group, func(needle []byte) bool { return bytes.Contains(line, needle) }) {
			return time.Time{}, false
		}
	}
	_, at, ok := Head(line)
	return at, ok && !at.Before(s.since)
}

const kindKey, timeKey = `{"kind":"`, `","time":"`

// Head returns the kind and the time of a line without decoding the rest. It
// returns false for a line that is damaged, as by the zeros that a power cut leaves.
func Head(line []byte) (kind []byte, at time.Time, ok bool) {
	rest, ok := bytes.CutPrefix(line, []byte(kindKey))
	if !ok || !bytes.HasSuffix(line, []byte("}\n")) || bytes.IndexByte(line, 0) >= 0 {
		return nil, at, false
	}
	end := max(bytes.IndexByte(rest, '"'), 0)
	kind = rest[:end]
	rest, ok = bytes.CutPrefix(rest[end:], []byte(timeKey))
	return kind, at, ok && at.UnmarshalText(rest[:max(bytes.IndexByte(rest, '"'), 0)]) == nil
}
