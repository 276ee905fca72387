package history

import (
	"bytes"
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
	e := Entry{Kind: Kind(value(line, `kind":"`)), Ended: string(value(line, `nded":"`))}
	g := Glance{Kind: e.Kind, Failed: e.Failed()}
	if g.Kind == KindJob {
		g.Failed = string(value(line, `utcome":"`)) != string(Normal)
		g.Item = g.Failed && value(line, `,"item":"`) != nil
	} else {
		g.Repeats, _ = strconv.Atoi(string(value(line, `repeats":`))) // or else it is 0
	}
	g.WaitedSeconds, _ = strconv.ParseFloat(string(value(line, `waited_seconds":`)), 64) // or else it is 0
	return g
}

// value returns the word or number that follows the end of a key, or nil.
func value(line []byte, key string) []byte {
	_, rest, found := bytes.Cut(line, []byte(key))
	if !found {
		return nil
	}
	return rest[:max(bytes.IndexAny(rest, `",}`), 0)]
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
