package history

import (
	"sync"
	"time"
)

// A database under observe can overlap itself thousands of times a second, and
// would push all else out of the history within the night.
const (
	// maxAlike is how many like entries get a line each in one alikePeriod.
	maxAlike    = 1000
	alikePeriod = time.Hour
	// foldDelay is how long one line gathers the further ones.
	foldDelay = 10 * time.Second
	// maxAlikeKeys ends a period early, to bound its memory.
	maxAlikeKeys = 10_000
)

// repeats counts like entries. Its mutex comes before Log.mu.
type repeats struct {
	mu    sync.Mutex
	since time.Time
	seen  map[string]int
	// folded has the latest entry for each key that is past maxAlike.
	folded map[string]Entry
}

// AppendAlike is Append for an entry that can come in floods. Past maxAlike with
// one key, a single line stands for all that come in foldDelay.
func (l *Log) AppendAlike(key string, e Entry) {
	r := &l.repeats
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.since) > alikePeriod || len(r.seen) > maxAlikeKeys {
		r.since, r.seen = time.Now(), map[string]int{}
	}
	r.seen[key]++
	if r.seen[key] <= maxAlike {
		l.Append(e)
		return
	}
	if r.folded == nil {
		r.folded = map[string]Entry{}
		time.AfterFunc(foldDelay, l.appendFolded)
	}
	if earlier, ok := r.folded[key]; ok {
		e.Repeats = earlier.Repeats + 1
	}
	r.folded[key] = e
}

func (l *Log) appendFolded() {
	r := &l.repeats
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.folded {
		l.Append(e)
	}
	r.folded = nil
}
