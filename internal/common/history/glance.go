package history

import (
	"bytes"
	"slices"
	"strconv"
	"time"
)

// This file looks at the text of lines, which is many times faster than decoding
// them. Every quote inside a JSON string is escaped, so no user's text can pass
// for a key.

// A Glance is what can be told of a line without the cost of decoding it.
type Glance struct {
	Kind Kind
	// Failed is as Entry.Failed, and Item is set for a failed item of a map or queue.
	Failed, Item  bool
	WaitedSeconds float64
	Repeats       int
}

// GlanceAt summarizes a line.
func GlanceAt(line []byte) Glance {
	g := Glance{Kind: Kind(value(line, `kind":"`)), Failed: failed(line)}
	if g.Kind == KindJob {
		g.Item = g.Failed && value(line, `,"item":"`) != nil
	} else {
		g.Repeats, _ = strconv.Atoi(string(value(line, `repeats":`))) // or else it is 0
	}
	g.WaitedSeconds, _ = strconv.ParseFloat(string(value(line, `waited_seconds":`)), 64) // or else it is 0
	return g
}

func failed(line []byte) bool {
	kind := Kind(value(line, `kind":"`))
	if kind == KindJob {
		return string(value(line, `utcome":"`)) != string(Normal)
	}
	return Entry{Kind: kind, Ended: string(value(line, `nded":"`))}.Failed()
}

// value returns the word or number that follows the end of a key, or nil.
func value(line []byte, key string) []byte {
	_, rest, found := bytes.Cut(line, []byte(key))
	if !found {
		return nil
	}
	return rest[:max(slices.IndexFunc(rest, func(b byte) bool { return b == '"' || b == ',' || b == '}' }), 0)]
}

// timeOf returns the time of a line, unless that is damaged. A power cut can leave
// zeros in the middle of a file.
func timeOf(line []byte) (at time.Time, ok bool) {
	whole := bytes.HasPrefix(line, []byte(`{"kind":"`)) && bytes.HasSuffix(line, []byte("}\n")) && bytes.IndexByte(line, 0) < 0
	err := at.UnmarshalText(value(line, `time":"`))
	return at, whole && err == nil
}

// onlyOf reports whether all the parties in a line are one user's, so that it has
// nothing to hide from them.
func onlyOf(uid uint32, line []byte) bool {
	own := append(strconv.AppendUint(make([]byte, 0, 16), uint64(uid), 10), ',')
	for {
		_, rest, found := bytes.Cut(line, []byte(`uid":`))
		if !found || !bytes.HasPrefix(rest, own) {
			return !found
		}
		line = rest
	}
}
