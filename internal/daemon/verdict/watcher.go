package verdict

import (
	"sync"
	"sync/atomic"
	"time"

	"dsfs/internal/common/proc"
	"dsfs/internal/common/stuck"
	"dsfs/internal/daemon/handover"
)

// Grace is how long after closing a file its writer can still fail the write. Coreutils
// close their output before they exit, and Python does before it prints an exception.
const Grace = 500 * time.Millisecond

// A Watcher follows the processes of one mount that have just closed a whole file. The
// zero value is ready.
type Watcher struct {
	// Memory lets the daemon's successor go on with the writes. It may be nil.
	Memory *handover.Memory
	lastID atomic.Uint64
	// inherited is used only during a takeover.
	inherited map[ID]*Write

	// count spares a mount that has none the mutex.
	count atomic.Int32
	// moves orders the moves of processes with the releases of files.
	moves atomic.Uint64

	mu    sync.Mutex
	byPID map[int]*watched
}

// watched is a process, with one watch for each file that it has closed.
type watched struct {
	exit    *proc.Exit
	watches map[*watch]struct{}
}

// A watch waits to see whether a process that has closed a file fails or moves on.
type watch struct {
	closer closer
	exit   *proc.Exit
	// mapped is set if the process still had the file mapped, and so was not done with it.
	mapped bool
	// at and tick are the time of the close.
	at   time.Time
	tick uint64
	// unmapped is set at the file's last close, which comes after the last munmap.
	unmapped atomic.Bool
	// move numbers the latest time that the process went on to other work, mapped or not.
	move atomic.Uint64
	// movedOn is closed, under the Watcher's mu, once the process has gone on to other work.
	movedOn chan struct{}
	// record is guarded by the same mu.
	record handover.Record
}

// add returns nil if the process cannot be watched, as in another PID namespace.
func (w *Watcher) add(c closer, mapped bool, of ID) *watch {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.byPID[c.pid]
	if p == nil || isClosed(p.exit.Done) { // its pid may have been reused
		exit, err := proc.WatchExit(c.pid)
		if err != nil {
			return nil
		}
		if p != nil {
			for on := range p.watches {
				w.Memory.Delete(&on.record)
			}
			p.exit.Stop()
		}
		p = &watched{exit: exit, watches: map[*watch]struct{}{}}
	}
	if w.byPID == nil {
		w.byPID = map[int]*watched{}
	}
	on := &watch{closer: c, exit: p.exit, mapped: mapped, at: time.Now(), tick: proc.Ticks(), movedOn: make(chan struct{})}
	w.byPID[c.pid], p.watches[on] = p, struct{}{}
	w.count.Store(int32(len(w.byPID)))
	w.save(on, of)
	return on
}

// drop ends a watch, which may be nil or have ended.
func (w *Watcher) drop(on *watch) {
	if on == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.forget(on)
}

// forget is drop for a caller that has mu.
func (w *Watcher) forget(on *watch) {
	w.Memory.Delete(&on.record)
	p := w.byPID[on.closer.pid]
	if p == nil {
		return
	}
	delete(p.watches, on)
	if len(p.watches) == 0 {
		p.exit.Stop()
		delete(w.byPID, on.closer.pid)
		w.count.Store(int32(len(w.byPID)))
	}
}

// Watching reports whether MovedOn could have any effect.
func (w *Watcher) Watching() bool { return w.count.Load() > 0 }

// MovedOn notes that a process is opening a file, or looking for one that is being
// written. The writes that it had closed stand. So do those of an ancestor that has
// started it since its close, as a shell starts its next command.
func (w *Watcher) MovedOn(process proc.ID) {
	const always = ^uint64(0)
	earliest := w.release(process.PID, always)
	for child := process; child.Start >= earliest; {
		_, parent := proc.Kin(child.PID)
		st, err := proc.ReadStat(parent)
		if err != nil {
			return
		}
		earliest = w.release(parent, child.Start)
		child = st.ID
	}
}

// release ends the watches on a process that began by a tick. It returns the tick of the
// earliest watch that is left, on any process.
func (w *Watcher) release(pid int, by uint64) (earliest uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	earliest = ^uint64(0)
	for _, p := range w.byPID {
		for on := range p.watches {
			moves := on.closer.pid == pid && on.tick <= by
			if moves {
				on.move.Store(w.moves.Add(1))
			}
			if moves && (!on.mapped || on.unmapped.Load()) {
				close(on.movedOn)
				w.forget(on)
			} else {
				earliest = min(earliest, on.tick)
			}
		}
	}
	return earliest
}

// movedSince reports whether the process has gone on to other work since the release of one
// of the file's opens. released numbers that, or is 0 if none is known.
func (on *watch) movedSince(released uint64) bool {
	return released != 0 && on.move.Load() > released
}

// outcome reports whether the watch is over. The closer that it returns has an Ending
// only if that counts.
func (on *watch) outcome(released uint64) (c closer, over bool) {
	switch {
	case isClosed(on.movedOn):
		return on.closer, true
	case on.movedSince(released): // its end does not count if that release proves to be the last
		return on.closer, false
	case !isClosed(on.exit.Done):
		return on.closer, !on.mapped && time.Since(on.at) > Grace
	case on.mapped || on.exit.At.Sub(on.at) <= Grace:
		return on.endedWith(on.exit.Ending), true
	}
	return on.closer, true
}

// await is outcome for a watch that is waited for, once the file has no opens left.
func (on *watch) await(released uint64) closer {
	left := Grace - time.Since(on.at)
	if on.mapped {
		on.unmapped.Store(true)
		left = Grace
	}
	if on.movedSince(released) {
		return on.closer
	}
	select {
	case <-on.movedOn:
	case <-on.exit.Done:
	case <-time.After(left):
		return on.endedWith(on.lateEnding())
	}
	if isClosed(on.movedOn) {
		return on.closer
	}
	return on.endedWith(on.exit.Ending)
}

// lateEnding looks at the process once more, when its time is up. A large one can take
// longer than Grace to finish exiting, and a busy daemon can be late to hear of it.
func (on *watch) lateEnding() proc.Ending {
	ending := proc.ReadEnding(on.closer.pid)
	if pid, _ := proc.Kin(on.closer.pid); pid == 0 && !isClosed(on.movedOn) {
		stuck.Wait(on.exit.Done, stuck.Patience)
	}
	switch {
	case isClosed(on.movedOn):
		return proc.Ending{}
	case isClosed(on.exit.Done):
		return on.exit.Ending
	}
	return ending
}

func (on *watch) endedWith(ending proc.Ending) closer {
	c := on.closer
	c.Ending = ending
	return c
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
