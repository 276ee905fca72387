package store

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// gatherTime is how long a flush that nobody waits for gathers more names.
const gatherTime = 100 * time.Millisecond

// A dirFlusher flushes a directory once for all the names that were published in
// it since its last flush began.
type dirFlusher struct {
	running sync.WaitGroup

	mu sync.Mutex
	// latest has each directory's newest flush, until that is done.
	latest map[dirID]*dirFlush
}

type dirID struct{ device, inode uint64 }

// A dirFlush is one fsync of a directory.
type dirFlush struct {
	// begun is guarded by the flusher's mu.
	begun bool
	// wanted yields a value if someone is waiting.
	wanted chan struct{}
	// err is valid once done is closed.
	done chan struct{}
	err  error
}

// schedule returns a flush that has yet to begin, of the directory that dir has
// open. flush is run on a copy of that descriptor.
func (d *dirFlusher) schedule(dir int, flush func(dir int) error) (*dirFlush, error) {
	var st unix.Stat_t
	if err := unix.Fstat(dir, &st); err != nil {
		return nil, err
	}
	id := dirID{st.Dev, st.Ino}
	d.mu.Lock()
	defer d.mu.Unlock()
	previous := d.latest[id]
	if previous != nil && !previous.begun {
		return previous, nil
	}
	own, err := unix.FcntlInt(uintptr(dir), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	f := &dirFlush{wanted: make(chan struct{}, 1), done: make(chan struct{})}
	if d.latest == nil {
		d.latest = map[dirID]*dirFlush{}
	}
	d.latest[id] = f
	d.running.Go(func() {
		defer unix.Close(own)
		select {
		case <-f.wanted:
		case <-time.After(gatherTime):
		}
		if previous != nil {
			<-previous.done
		}
		d.mu.Lock()
		f.begun = true
		d.mu.Unlock()
		f.err = flush(own)
		close(f.done)
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.latest[id] == f {
			delete(d.latest, id)
		}
	})
	return f, nil
}

// wait starts the flush without delay, and returns its result.
func (f *dirFlush) wait() error {
	select {
	case f.wanted <- struct{}{}:
	default:
	}
	<-f.done
	return f.err
}
