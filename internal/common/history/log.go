package history

import (
	"errors"
	"log/slog"
	"os"
	"sync"
	"time"

	"dsfs/internal/common/stuck"
)

const (
	// maxPending is how many bytes of a series may wait for the disk.
	maxPending = 8 << 20
	// syncDelay is how much a power cut can lose.
	syncDelay = time.Second
)

// A Log is one system's access to the history. The nil Log records nothing.
type Log struct {
	state  *os.Root
	system string
	log    *slog.Logger
	// appenders belong to the goroutine that runs drain.
	appenders map[string]*appender
	repeats   repeats

	mu      sync.Mutex
	pending map[string][]byte
	// written is closed once what is now pending has been written. writing is the
	// same for the batch on its way to the disk, which set out at writingSince.
	written, writing chan struct{}
	writingSince     time.Time
	draining         bool
	unsynced         map[string]bool
	// failing is set from a lost entry to the next good write, to warn only once.
	failing bool
}

// Open returns the history in a store's private directory. It does not yet
// touch the disk, so it cannot fail.
func Open(state *os.Root, system string, limits Limits, log *slog.Logger) *Log {
	l := &Log{state: state, system: system, log: log, appenders: map[string]*appender{}, pending: map[string][]byte{}, unsynced: map[string]bool{}}
	for _, series := range []string{jobSeries, waitSeries} {
		l.appenders[series] = &appender{state: state, limits: limits, last: segment{series: series, system: system}}
	}
	return l
}

// Append records an entry, stamped with the present time and this system unless
// it has its own. It never waits for the disk, and keeps nothing of e.
func (l *Log) Append(e Entry) {
	if l == nil {
		return
	}
	if e.System == "" {
		e.System = l.system
	}
	series := seriesOf(e.Kind)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending[series]) > maxPending {
		l.lose(errors.New("the disk does not keep up"))
		return
	}
	if e.Time.IsZero() { // under the lock, so that lines are in order of time
		e.Time = time.Now()
	}
	e.Time = e.Time.UTC()
	l.pending[series] = append(l.pending[series], e.Line()...)
	if l.written == nil {
		l.written = make(chan struct{})
	}
	if !l.draining {
		l.draining = true
		go l.drain()
	}
}

// lose reports the first of a run of lost entries. The caller has l.mu.
func (l *Log) lose(err error) {
	if !l.failing {
		l.log.Warn("the history is losing entries", "error", err)
	}
	l.failing = true
}

// Flush returns once what has been appended would survive a crash of the daemon,
// and other systems can read it. It gives up if the disk is stuck for a second.
func (l *Log) Flush() {
	if l == nil {
		return
	}
	l.mu.Lock()
	done, limit := l.written, stuck.Patience
	if l.writing != nil {
		limit -= time.Since(l.writingSince)
		if done == nil {
			done = l.writing
		}
	}
	l.mu.Unlock()
	if done != nil {
		stuck.Wait(done, limit)
	}
}

// drain writes batches until nothing is pending.
func (l *Log) drain() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.written != nil {
		batch := l.pending
		l.pending, l.writing, l.written, l.writingSince = map[string][]byte{}, l.written, nil, time.Now()
		l.mu.Unlock()
		paths, err := l.write(batch)
		l.mu.Lock()
		if err != nil {
			l.lose(err)
		} else {
			l.failing = false
		}
		l.syncSoon(paths...)
		close(l.writing)
	}
	l.draining, l.writing = false, nil
}

func (l *Log) write(batch map[string][]byte) (paths []string, err error) {
	for series, lines := range batch {
		written, failure := l.appenders[series].append(lines)
		paths, err = append(paths, written...), errors.Join(err, failure)
	}
	return paths, err
}

// syncSoon has files synced within syncDelay. The caller has l.mu.
func (l *Log) syncSoon(paths ...string) {
	if len(l.unsynced) == 0 && len(paths) > 0 {
		time.AfterFunc(syncDelay, l.sync)
	}
	for _, path := range paths {
		l.unsynced[path] = true
	}
}

// sync makes what has been written survive a power cut.
func (l *Log) sync() {
	l.mu.Lock()
	paths := l.unsynced
	l.unsynced = map[string]bool{}
	l.mu.Unlock()
	if len(paths) > 0 {
		paths[Dir], paths["."] = true, true
	}
	for path := range paths {
		if f, err := l.state.Open(path); err == nil { // or else it has been pruned
			_ = f.Sync() // the write has been reported as well as it can be
			_ = f.Close()
		}
	}
}

// Close puts what has been appended on the disk, unless that is stuck.
func (l *Log) Close() {
	if l == nil {
		return
	}
	l.appendFolded()
	l.Flush()
	stuck.Run(stuck.Patience, l.sync)
}
