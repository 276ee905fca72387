package verdict

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/handover"
)

// A Write gathers the evidence on one write under a whole or upload rule. Its last
// close must be followed by Await or Dismiss.
type Write struct {
	watcher *Watcher
	opener  int
	seen    sightings
	// moves is the Watcher's count as of the latest Releasing.
	moves atomic.Uint64

	mu    sync.Mutex
	tally tally
	// lines has the process and the ancestors of each thread that has written.
	lines map[int][]int
	// changes counts the changes to the file, and synced those that are on the disk.
	// It is -1 until the first sync.
	changes, synced int
	// watches are on the processes whose end can still fail the write, by pid.
	watches map[int]*watch
	// id is 0 until Keep.
	id     ID
	record handover.Record
}

// Begin returns the verdict on a write that a process is opening.
func (w *Watcher) Begin(opener int, upload bool) *Write {
	return &Write{
		watcher: w, opener: opener, tally: tally{opener: opener, upload: upload},
		lines: map[int][]int{}, synced: -1, watches: map[int]*watch{},
	}
}

// Wrote notes that a thread is writing data.
func (w *Write) Wrote(tid int) {
	w.mu.Lock()
	line := w.lines[tid]
	w.mu.Unlock()
	if line == nil {
		line = lineOf(tid, w.opener)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.lines) >= maxRemembered {
		clear(w.lines)
	}
	w.lines[tid] = line
	w.dropWatches(func(on *watch) bool { return !on.mapped })
	t := &w.tally
	news := !t.used || t.failure != "" || t.answered != nil || !slices.Equal(t.writers, line)
	t.wrote(line)
	if news {
		w.save()
	}
}

// Changed notes any change to the content, once it has been made.
func (w *Write) Changed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changes++
	if w.synced == w.changes-1 {
		w.save()
	}
}

// Sync calls sync, which puts the changes so far on the disk.
func (w *Write) Sync(sync func() error) error {
	w.mu.Lock()
	changes := w.changes
	w.mu.Unlock()
	err := sync()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tally.erred(err)
	if err == nil {
		w.synced = max(w.synced, changes)
	}
	w.save()
	return err
}

// A Close is a thread's close of one descriptor, which it waits for.
type Close struct {
	TID  int
	File proc.Inode
	// Mappable is set if the file was opened to read and to write.
	Mappable bool
	// Synchronous is set if it was opened with O_SYNC or O_DSYNC.
	Synchronous bool
}

// Closed notes a close. It reports whether the writer has synced the file and let go
// of it. The caller then commits before it answers, and calls Committed.
func (w *Write) Closed(event Close) (final bool) {
	thread := proc.ReadCloser(event.TID)
	c := w.seen.describe(thread, event.File, w.opener)
	var line []int
	if c.answers() {
		line = lineOf(c.pid, w.opener)
	}
	mapped := event.Mappable && !thread.Exiting && !thread.Execs && proc.Mapped(event.TID, event.File.Device)[event.File.Number]

	w.mu.Lock()
	w.moves.Store(0) // the file is still open, so no release so far was the last
	w.collect()
	w.tally.closed(c, line)
	w.save()
	w.watch(c, mapped && w.tally.isWriter(c.pid))
	synced := w.synced == w.changes || event.Synchronous
	final = synced && w.tally.isWriter(c.pid) && w.tally.reason() == "" && !mapped && !thread.Execs
	holders := append([]int{w.opener}, w.tally.writers...)
	w.mu.Unlock()
	// A script that has the file open may write more after a command that syncs it.
	return final && !slices.ContainsFunc(holders, func(pid int) bool { return hasOpen(pid, event.File) })
}

func hasOpen(pid int, file proc.Inode) bool {
	return len(proc.Opens(pid, file.Device, 0, func(inode uint64) bool { return inode == file.Number })) > 0
}

// watch replaces the watch on a process that has closed the file. The caller has mu.
func (w *Write) watch(c closer, mapped bool) {
	// The old watch goes last, so that the two share their descriptors.
	defer w.watcher.drop(w.watches[c.pid])
	delete(w.watches, c.pid)
	if c.Exiting || !mapped && !w.tally.dependsOn(c) {
		return
	}
	if on := w.watcher.add(c, mapped, w.id); on != nil {
		w.watches[c.pid] = on
	}
}

// collect ends the watches whose outcome is known. The caller has mu.
func (w *Write) collect() {
	w.dropWatches(func(on *watch) bool {
		c, over := on.outcome(w.moves.Load())
		w.ended(c)
		return over
	})
}

// ended notes the outcome of a watch, before that is dropped. The caller has mu.
func (w *Write) ended(c closer) {
	if c.Failed() {
		w.tally.ended(c)
		w.save()
	}
}

func (w *Write) dropWatches(over func(*watch) bool) {
	for pid, on := range w.watches {
		if over(on) {
			w.watcher.drop(on)
			delete(w.watches, pid)
		}
	}
}

// Committed notes that what has been written so far is final.
func (w *Write) Committed() {
	w.Dismiss()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tally.startAfresh()
	w.save()
}

// Releasing notes that the end of one of the file's opens is yet to be handled, and comes before
// any later MovedOn. If it proves to be the last, the file was unmapped by now. It is quick.
func (w *Write) Releasing() { w.moves.Store(w.watcher.moves.Add(1)) }

// Await follows the last close, and returns once Failure is final. That takes up to
// Grace if the writer lives on.
func (w *Write) Await() {
	defer w.Dismiss()
	w.mu.Lock()
	w.collect()
	watches := slices.Collect(maps.Values(w.watches))
	w.mu.Unlock()
	for _, on := range watches {
		if w.Failure() != "" {
			return
		}
		c := on.await(w.moves.Load())
		w.mu.Lock()
		w.ended(c)
		w.mu.Unlock()
	}
}

// Dismiss stops watching the writers, when there is nothing to undo.
func (w *Write) Dismiss() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dropWatches(func(*watch) bool { return true })
}

// Awaits reports whether the verdict depends on what a process does next. That
// process must not be made to wait for it.
func (w *Write) Awaits(pid int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.collect()
	return w.watches[pid] != nil
}

// Erred notes an error from the backing filesystem.
func (w *Write) Erred(err error) {
	if err == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tally.erred(err)
	w.save()
}

// Fail notes a failure that nothing forgives.
func (w *Write) Fail(reason string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tally.fail(reason)
	w.save()
}

// Used reports whether a program has written or closed the file.
func (w *Write) Used() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tally.used
}

// Lost returns the error with which data was lost, or nil.
func (w *Write) Lost() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tally.lost
}

// Failure says why the write must be undone if it ends now, or is empty.
func (w *Write) Failure() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tally.reason()
}
