package history

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// This file looks at the text of lines, which is many times faster than decoding
// them. Every quote inside a JSON string is escaped, so no user's text can pass
// for a key.

// A sieve applies a query to lines.
type sieve struct {
	query Query
	// needle, if set, is in every line that can pass.
	needle []byte
	// job is set if the needle is a job's name, with its closing quote.
	job bool
	// paths has the texts of which one shows an entry's path, and datasets a job's.
	paths, datasets [][]byte
	// inexact is set if a line that passes must still be decoded and matched.
	inexact bool
}

func (q Query) sieve() *sieve {
	s := &sieve{query: q}
	for _, p := range q.Paths {
		name := quote(string(p))
		open := name[:len(name)-1]
		if len(q.Paths) == 1 {
			s.needle = []byte(open[1:])
		}
		if p == "." || !searchable(string(p)) {
			s.needle, s.paths, s.inexact = nil, nil, true
			break
		}
		s.paths = append(s.paths, []byte(`path":`+name), []byte(`path":`+open+"/"))
		s.datasets = append(s.datasets, []byte(`name":`+name), []byte(`name":`+open+"/"))
	}
	if q.Job != "" && !searchable(q.Job) {
		s.inexact = true
	} else if q.Job != "" {
		s.needle, s.job = []byte(quote(q.Job)[1:]), true
	}
	return s
}

// searchable reports whether a name has one spelling in lines. JSON alters what is not UTF-8.
func searchable(name string) bool { return name != "" && !strings.ContainsRune(name, utf8.RuneError) }

// quote returns a string as it appears in a line.
func quote(text string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return strings.TrimSuffix(quoted.String(), "\n")
}

// skip returns where in lines the first line begins that could pass.
func (s *sieve) skip(lines []byte) int {
	at := bytes.Index(lines, s.needle)
	if at < 0 {
		return len(lines)
	}
	return bytes.LastIndexByte(lines[:at], '\n') + 1
}

// pass returns the time of a line, if it is undamaged and passes.
func (s *sieve) pass(line []byte) (at time.Time, ok bool) {
	q := &s.query
	kind, stamp := head(line)
	if kind == "" || len(q.Kinds) > 0 && !slices.Contains(q.Kinds, kind) || q.Failed && !failed(kind, line) {
		return at, false
	}
	if s.job && !s.hasJob(line) || s.paths != nil && !s.hasPath(line) {
		return at, false
	}
	// A power cut can leave zeros in the middle of a file.
	ok = bytes.HasSuffix(line, []byte("}\n")) && bytes.IndexByte(line, 0) < 0 && at.UnmarshalText(stamp) == nil
	return at, ok && !at.Before(q.Since)
}

// blockers begins the part of a line that names the jobs and paths of others.
const blockers = `blocked_by":`

func (s *sieve) hasJob(line []byte) bool {
	for from := 0; ; {
		at := bytes.Index(line[from:], s.needle)
		if at < 0 {
			return false
		}
		before, after := line[:from+at], line[from+at+len(s.needle):]
		if bytes.HasSuffix(before, []byte(`"parent":"`)) ||
			bytes.HasSuffix(before, []byte(`"name":"`)) && bytes.HasPrefix(after, []byte(`,"parent":`)) ||
			bytes.HasSuffix(before, []byte(`"job":"`)) && !bytes.Contains(before, []byte(blockers)) {
			return true
		}
		from += at + 1
	}
}

func (s *sieve) hasPath(line []byte) bool {
	own, _, _ := bytes.Cut(line, []byte(blockers))
	_, datasets, _ := bytes.Cut(own, []byte(`datasets":[`))
	return hasAny(own, s.paths) || hasAny(datasets, s.datasets)
}

func hasAny(text []byte, needles [][]byte) bool {
	return slices.ContainsFunc(needles, func(needle []byte) bool { return bytes.Contains(text, needle) })
}

var kinds = []Kind{KindJob, KindWait, KindObserved, KindSelfWait, KindDeadlock, KindUndone}

// head returns the kind of a line and the text of its time, or nothing if it is damaged.
func head(line []byte) (Kind, []byte) {
	if rest, ok := bytes.CutPrefix(line, []byte(`{"kind":"`)); ok {
		for _, kind := range kinds {
			if len(rest) > len(kind) && string(rest[:len(kind)]) == string(kind) {
				rest = bytes.TrimPrefix(rest[len(kind):], []byte(`","time":"`))
				return kind, rest[:max(bytes.IndexByte(rest, '"'), 0)]
			}
		}
	}
	return "", nil
}

// failed is Entry.Failed for a line.
func failed(kind Kind, line []byte) bool {
	if kind == KindJob {
		return !bytes.Contains(line, []byte(`utcome":"normal"`))
	}
	return kind == KindDeadlock || kind == KindUndone || bytes.Contains(line, []byte(`nded":"`))
}

// onlyOf reports whether all the parties in a line are one user's.
func onlyOf(uid uint32, line []byte) bool {
	own := append(strconv.AppendUint(make([]byte, 0, 16), uint64(uid), 10), ',')
	for {
		var found bool
		_, line, found = bytes.Cut(line, []byte(`uid":`))
		if !found || !bytes.HasPrefix(line, own) {
			return !found
		}
	}
}

// A Glance is what can be told of a line without the cost of decoding it.
type Glance struct {
	Kind Kind
	// Failed is as Entry.Failed, and Item is set for a failed item of a map or queue.
	Failed, Item  bool
	WaitedSeconds float64
	Repeats       int
}

// GlanceAt summarizes a line.
func GlanceAt(line []byte) (g Glance) {
	g.Kind, _ = head(line)
	g.Failed = failed(g.Kind, line)
	g.Item = g.Failed && bytes.Contains(line, []byte(`,"item":"`))
	_, rest, _ := bytes.Cut(line, []byte(`waited_seconds":`))
	number, _, _ := bytes.Cut(rest, []byte(","))
	g.WaitedSeconds, _ = strconv.ParseFloat(string(number), 64) // or else it is 0
	if g.Kind == KindObserved || g.Kind == KindSelfWait {
		_, number, _ = bytes.Cut(rest, []byte(`repeats":`))
		g.Repeats, _ = strconv.Atoi(string(bytes.TrimSuffix(number, []byte("}\n")))) // or else it is 0
	}
	return g
}
