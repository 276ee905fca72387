package verdict

import (
	"maps"
	"syscall"
	"time"

	"dsfs/internal/common/mark"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/handover"
)

// This file passes the evidence on to the daemon's successor.

// An ID names a Write under any daemon. It is never 0.
type ID uint64

type writeRecord struct {
	ID ID
	// First is the opener, which Opener is too until a commit.
	First, Opener                  int
	Writers, Answered              []int                 `cbor:",omitempty"`
	Lost                           int                   `cbor:",omitempty"`
	Fatal, Failure                 string                `cbor:",omitempty"`
	Upload, LeftOpen, Used, Synced bool                  `cbor:",omitempty"`
	Seen                           map[int]streamsRecord `cbor:",omitempty"`
}

func (writeRecord) RecordKind() handover.Kind { return "vrdt" }

type streamsRecord struct {
	_              struct{} `cbor:",toarray"`
	Stdout, Stderr bool
}

type closerRecord struct {
	PID                     int
	Name                    string
	Status                  syscall.WaitStatus `cbor:",omitempty"`
	Exiting, Unread, Forked bool               `cbor:",omitempty"`
	Stdout, Stderr          bool               `cbor:",omitempty"`
}

// A watchRecord names the descriptors that tell how its process has ended, even if that
// was while no daemon ran.
type watchRecord struct {
	Of            ID
	Closer        closerRecord
	PIDFD, Events int
	Mapped        bool `cbor:",omitempty"`
	// Tick is the time of the close.
	Tick uint64
}

func (watchRecord) RecordKind() handover.Kind { return "wtch" }

func (c closer) record() closerRecord {
	return closerRecord{c.pid, c.name, c.Status, c.Exiting, c.Unread, c.forked, c.stdout, c.stderr}
}

func (r closerRecord) closer() closer {
	return closer{r.PID, r.Name, proc.Ending{Exiting: r.Exiting, Status: r.Status, Unread: r.Unread}, r.Forked, streams{r.Stdout, r.Stderr}}
}

func (s *sightings) record() map[int]streamsRecord {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.byPID) == 0 {
		return nil
	}
	all := make(map[int]streamsRecord, len(s.byPID))
	for pid, seen := range s.byPID {
		all[pid] = streamsRecord{Stdout: seen.stdout, Stderr: seen.stderr}
	}
	return all
}

func (s *sightings) resume(all map[int]streamsRecord) {
	s.byPID = map[int]streams{}
	for pid, seen := range all {
		s.byPID[pid] = streams{seen.Stdout, seen.Stderr}
	}
}

// Keep has the evidence recorded from now until Forget, and returns what Resume needs.
func (w *Write) Keep() ID {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.id == 0 {
		w.id = ID(w.watcher.lastID.Add(1))
		w.save()
	}
	return w.id
}

// Forget leaves nothing of the write to a successor.
func (w *Write) Forget() {
	w.Dismiss()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watcher.Memory.Delete(&w.record)
}

// save follows a change of the evidence. The caller has mu.
func (w *Write) save() {
	if w.id == 0 || w.watcher.Memory == nil {
		return
	}
	t := &w.tally
	lost, _ := t.lost.(syscall.Errno) //nolint:errorlint // erred keeps only the errno
	w.watcher.Memory.Save(&w.record, &writeRecord{
		ID: w.id, First: w.opener, Opener: t.opener, Writers: t.writers, Answered: t.answered, Lost: int(lost), Fatal: t.fatal, Failure: t.failure,
		Upload: t.upload, LeftOpen: t.leftOpen, Used: t.used, Synced: w.synced == w.changes, Seen: w.seen.record(),
	})
}

// save records a watch for as long as it can count. The caller has mu.
func (w *Watcher) save(on *watch, of ID) {
	if w.Memory == nil || of == 0 {
		return
	}
	pidfd, events := on.exit.Descriptors()
	w.Memory.Save(&on.record, &watchRecord{of, on.closer.record(), pidfd, events, on.mapped, on.tick})
	w.expire(on)
}

// expire deletes the record of a process that outlives its grace, since a successor could
// not tell when it had ended.
func (w *Watcher) expire(on *watch) {
	if on.mapped {
		return
	}
	time.AfterFunc(Grace-time.Since(on.at), func() {
		if on.exit.HasEnded() || proc.ReadEnding(on.closer.pid).Exiting {
			return
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.Memory.Delete(&on.record)
	})
}

// Inherit takes up the last daemon's writes. Resume must follow for each, and then DropRest.
func (w *Watcher) Inherit() error {
	writes, err := handover.Load[writeRecord](w.Memory)
	if err != nil {
		return err
	}
	w.inherited = map[ID]*Write{}
	for _, left := range writes {
		r := left.Value
		write := w.Begin(r.First, r.Upload)
		write.id, write.record = r.ID, left.Record
		write.tally = tally{
			upload: r.Upload, opener: r.Opener, writers: r.Writers, answered: r.Answered, fatal: r.Fatal, failure: r.Failure, leftOpen: r.LeftOpen, used: r.Used,
		}
		if r.Lost != 0 {
			write.tally.lost = syscall.Errno(r.Lost)
		}
		if r.Synced {
			write.synced = write.changes
		}
		write.seen.resume(r.Seen)
		w.inherited[r.ID] = write
		w.lastID.Store(max(w.lastID.Load(), uint64(r.ID)))
	}
	watches, err := handover.Load[watchRecord](w.Memory)
	var replaced []*watch
	for _, left := range watches {
		if write := w.inherited[left.Value.Of]; write != nil {
			on := w.resumeWatch(left.Value, left.Record)
			replaced = append(replaced, write.watches[on.closer.pid])
			write.watches[on.closer.pid] = on
		} else {
			w.Memory.Delete(&left.Record)
		}
	}
	for _, on := range replaced {
		w.drop(on)
	}
	return err
}

func (w *Watcher) resumeWatch(r watchRecord, record handover.Record) *watch {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byPID == nil {
		w.byPID = map[int]*watched{}
	}
	p := w.byPID[r.Closer.PID]
	if p == nil {
		w.Memory.Claim(r.PIDFD, r.Events)
		p = &watched{exit: proc.ResumeExit(r.Closer.PID, r.PIDFD, r.Events), watches: map[*watch]struct{}{}}
	}
	on := &watch{closer: r.Closer.closer(), exit: p.exit, mapped: r.Mapped, at: time.Now(), tick: r.Tick, movedOn: make(chan struct{}), record: record}
	// One that has ended during the takeover is taken to have done so within its grace.
	if !p.exit.HasEnded() {
		on.at = on.at.Add(-time.Duration(proc.Ticks()-r.Tick) * proc.Tick)
	}
	w.byPID[r.Closer.PID], p.watches[on] = p, struct{}{}
	w.count.Store(int32(len(w.byPID)))
	w.expire(on)
	return on
}

// Resume returns an inherited write, once, or nil.
func (w *Watcher) Resume(id ID) *Write {
	defer delete(w.inherited, id)
	return w.inherited[id]
}

// DropRest forgets the inherited writes that have not been resumed.
func (w *Watcher) DropRest() {
	for write := range maps.Values(w.inherited) {
		write.Forget()
	}
	w.inherited = nil
}

// An UnruledRecord is the evidence of an Unruled, for its owner to keep.
type UnruledRecord struct {
	Opener             int                   `cbor:"1,keyasint"`
	Emptied, Destroyed bool                  `cbor:",omitempty"`
	Synced             *contentRecord        `cbor:",omitempty"`
	Seen               map[int]streamsRecord `cbor:",omitempty"`
	Dead               []deathRecord         `cbor:",omitempty"`
	// Closed matters only if there are Dead.
	Closed int64 `cbor:",omitempty"`
}

type contentRecord struct{ Size, Modified int64 }

type deathRecord struct {
	Closer closerRecord
	Left   contentRecord
}

// Record returns the evidence so far, or nil if u is nil.
func (u *Unruled) Record() *UnruledRecord {
	if u == nil {
		return nil
	}
	r := &UnruledRecord{Opener: u.opener, Seen: u.seen.record()}
	u.mu.Lock()
	defer u.mu.Unlock()
	r.Emptied, r.Destroyed, r.Synced = u.crashes.emptied, u.crashes.destroyed, (*contentRecord)(u.crashes.synced)
	for _, d := range u.crashes.dead {
		r.Dead, r.Closed = append(r.Dead, deathRecord{d.record(), contentRecord(d.left)}), u.closed.UnixNano()
	}
	return r
}

// Resume is NewUnruled for an open of the last daemon.
func (r *UnruledRecord) Resume(fd int) *Unruled {
	u := NewUnruled(r.Opener, fd)
	u.seen.resume(r.Seen)
	u.crashes.emptied, u.crashes.destroyed, u.crashes.synced = r.Emptied, r.Destroyed, (*mark.Content)(r.Synced)
	for _, d := range r.Dead {
		u.crashes.dead, u.closed = append(u.crashes.dead, &death{d.Closer.closer(), mark.Content(d.Left)}), time.Unix(0, r.Closed)
	}
	return u
}
