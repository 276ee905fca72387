package txn

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/store"
)

// A Handler does what recovery must for one Kind of transaction. Any part may be nil.
type Handler struct {
	// Stop ends the processes that could still make changes. system is the dead one.
	Stop func(t *Txn, system string)
	// Prepare precedes the rollback of a transaction that has had no verdict.
	Prepare func(t *Txn)
	// Pending returns the names that Finish may change. They stay held until it has run.
	Pending func(t *Txn) []string
	// Finish follows the verdict, and precedes End. After a crash or an error it runs again.
	Finish func(t *Txn, system string, result Result) error
}

// Handle sets the Handler of a Kind. Call it before Recover.
func (j *Journal) Handle(kind Kind, h Handler) { j.handlers[kind] = h }

// Recover ends the transactions that a dead system left: this one's last daemon, or
// another host's. Outside a sysplex it ends them all. Several systems may recover the
// same one at once. fence may be nil, and is as in Options.
//
// The caller grants none of their names until Recover returns nil. What cannot be undone
// is no error: it is logged, and passed to the Holder.
func (j *Journal) Recover(system string, fence func() error) error {
	var unclaimed map[string]bool
	if system == j.system {
		unclaimed = j.dropUnclaimed()
	}
	dead, err := j.leftBy(system)
	defer func() {
		for _, t := range dead {
			t.Abandon()
		}
	}()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnfinished, err)
	}
	// The first recovery moves this system's own pulse, so every death is read before it.
	deaths := map[string]death{}
	for _, t := range dead {
		t.header.Fence, t.deadSystem, t.unclaimed = fence, t.state.system, unclaimed[t.path]
		if _, known := deaths[t.deadSystem]; !known {
			deaths[t.deadSystem] = j.readDeath(t.deadSystem)
		}
		if stop := j.handlers[t.header.Kind].Stop; stop != nil && t.state.ended == 0 {
			stop(t, t.deadSystem)
		}
	}
	for _, t := range dead {
		if err := t.claim(deaths[t.deadSystem]); err != nil {
			return fmt.Errorf("%w: %w", ErrUnfinished, err)
		}
	}
	for len(dead) > 0 {
		if err := j.recoverOne(dead[0]); err != nil {
			return err
		}
		dead = dead[1:]
	}
	if system == j.system && len(j.Held()) == 0 {
		j.pulse.forgetLent()
	}
	return nil
}

// leftBy reads the transactions that Recover is to end.
func (j *Journal) leftBy(system string) (dead []*Txn, err error) {
	dirs, err := j.dirs()
	if err != nil {
		return nil, err
	}
	for _, dir := range dirs {
		if j.inHand(dir) {
			continue
		}
		// No daemon serves alone beside a sysplex, so a transaction of no system is dead too.
		begun := j.system == "" || strings.HasPrefix(dir, store.SystemDir(system)+"/") || strings.HasPrefix(dir, store.SystemDir("")+"/")
		t, err := j.peek(dir)
		if err == nil {
			owner := t.state.system
			if owner != system && owner != "" && j.system != "" && (!begun || owner != j.system) {
				t.Abandon()
				if begun && t.state.ended == 0 && t.state.held == 0 {
					return dead, errTaken
				}
				continue
			}
			err = t.read()
		}
		switch {
		case err == nil:
			dead = append(dead, t)
			continue
		case errors.Is(err, errNoLog) && begun:
			_ = j.private.RemoveAll(dir) // or else the next recovery will
		case errors.Is(err, errDamaged):
			j.log.Error("a transaction cannot be undone, so its files are left as they are; its directory has their old content, and can then be removed",
				"journal", j.newTxn(dir).where(), "error", err)
		case !errors.Is(err, errNoLog):
			return dead, err
		}
		if t != nil {
			t.Abandon()
		}
	}
	return dead, nil
}

// inHand reports whether this daemon is still at work on a transaction.
func (j *Journal) inHand(dir string) bool {
	j.mu.Lock()
	t := j.live[dir]
	j.mu.Unlock()
	return t != nil && t.fenced() == nil
}

// claim makes a dead system's transaction this one's, and notes for how long it was no one's.
func (t *Txn) claim(d death) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var dir, log unix.Stat_t
	if err := cmp.Or(t.fenced(), touch(t.dir), unix.Fstat(t.dir, &dir), unix.Fstat(t.log.fd, &log)); err != nil {
		return err
	}
	// The last beats before a power cut may not have reached the disk.
	from, to := d.by, dir.Mtim.Nano()
	if from != 0 && t.header.Realm != proc.Realm() {
		if t.deadSystem == t.journal.system {
			from = max(from, bootTime())
		} else {
			from += int64(time.Minute)
		}
	}
	err := t.setState(func(s *state) {
		s.system, s.held = t.journal.system, 0
		if s.to == 0 && from != 0 && from < to {
			s.from, s.to = from, to
		}
	})
	first, copied := t.state, log.Ino != t.header.Inode
	t.outsider = func(st *unix.Stat_t) bool {
		changed := st.Ctim.Nano()
		if copied { // every ctime is the copy's
			changed = st.Mtim.Nano()
		}
		return !d.lent[st.Ino] && (from != 0 && from < changed && changed < to || first.from < changed && changed < first.to)
	}
	return err
}

func (j *Journal) recoverOne(t *Txn) error {
	j.track(t.shared)
	t.mu.Lock()
	t.followAll()
	var names []string
	for _, r := range t.records {
		names = append(names, r.names()...)
	}
	t.mu.Unlock()
	if j.system != "" {
		j.store.Refresh(names...)
	}
	t.mu.Lock()
	t.findFilesystems(names)
	t.mu.Unlock()
	held, err := t.settle()
	if err == nil {
		return nil
	}
	if t.fenced() != nil || errors.Is(err, errTaken) {
		return fmt.Errorf("%w: %w", ErrUnfinished, err)
	}
	if pending := j.handlers[t.header.Kind].Pending; pending != nil {
		held = slices.Compact(slices.Sorted(slices.Values(append(held, pending(t)...))))
	}
	j.log.Error("a transaction could not be undone; its files stay held while that is tried again",
		"names", abridge(held), "journal", t.where(), "error", err)
	j.keepStuck(t, held)
	return nil
}

// findFilesystems notes the other filesystems that some names are in, so that what is
// committed or undone there is flushed too. The caller has t.mu.
func (t *shared) findFilesystems(names []string) {
	seen := map[string]bool{}
	for _, name := range names {
		dir := path.Dir(name)
		if seen[dir] {
			continue
		}
		seen[dir] = true
		if st, err := t.journal.store.Stat(dir); err == nil {
			_ = t.touches(name, st.Dev) // the verdict's own flush will meet any error
		}
	}
}

func abridge(names []string) []string {
	const most = 10
	if len(names) <= most {
		return names
	}
	return append(slices.Clip(names[:most]), fmt.Sprintf("and %d more", len(names)-most))
}

// settle brings a recovered transaction to its end, or returns the names that must stay held.
func (t *Txn) settle() (held []string, err error) {
	j := t.journal
	if t.state.ended != 0 {
		return nil, t.End()
	}
	if t.state.phase == closing && t.header.Realm != "" && t.header.Realm == proc.Realm() {
		t.resumeCommit()
	}
	if prepare := j.handlers[t.header.Kind].Prepare; prepare != nil && t.state.phase != undoing && !t.isCommitted() {
		prepare(t)
	}
	t.mu.Lock()
	t.blocked = j.heldAfter(t)
	t.mu.Unlock()
	around := j.ThroughMount
	if t.unclaimed && t.header.Kind == Write { // the call that began it has had no answer, so the kernel knows nothing of it
		around = nil
	}
	result, err := t.Rollback(around)
	if err != nil {
		return result.Held, err
	}
	for _, left := range result.Left {
		j.log.Error("a file of an unfinished transaction is left as it is; 'dsfs versions' lists any old content", "name", left.Name, "cause", left.Why)
	}
	t.left = nil
	if finish := j.handlers[t.header.Kind].Finish; finish != nil {
		if err := finish(t, t.deadSystem, result); err != nil {
			return nil, err
		}
	}
	return nil, t.End()
}

// ChangedSinceCrash reports whether an outsider has changed a file while no daemon
// looked after this recovered transaction.
func (t *Txn) ChangedSinceCrash(name string) bool {
	st, err := t.journal.store.Stat(name)
	return err == nil && t.outsider != nil && t.outsider(&st)
}

// BegunBy reports whether a system began the transaction, whichever has it now.
func (t *shared) BegunBy(system string) bool {
	return strings.HasPrefix(t.path, store.SystemDir(system)+"/")
}

// resumeCommit finishes the flush that a daemon died in. If that fails, the rollback follows.
func (t *Txn) resumeCommit() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.flushNames(t.changedNames()) == nil && t.fenced() == nil {
		_ = t.setState(func(s *state) { s.phase = committed })
	}
}

// ThroughMount is the Around that makes the mount show each step, by the store's OnChange.
func (j *Journal) ThroughMount(r Record, step func() error) error {
	switch r.Op {
	case Listed:
		return step()
	case Renamed:
		// Both names cannot be locked, and the rename only brings the old one back.
		if err := j.store.Changing(r.To, step); err != nil {
			return err
		}
		return j.store.Changing(r.Name, func() error { return nil })
	default:
		return j.store.Changing(r.Name, step)
	}
}

// Unfinished returns the systems, live or dead, that have transactions in the journal.
func (j *Journal) Unfinished() (systems []string, err error) {
	err = j.visit(func(t *Txn) error {
		systems = append(systems, t.state.system)
		return nil
	})
	slices.Sort(systems)
	return slices.Compact(systems), err
}

// Notes returns the notes of the transactions of a kind, of all systems, that have not ended.
func (j *Journal) Notes(kind Kind) (notes [][]byte, err error) {
	err = j.visit(func(t *Txn) error {
		_, err := t.readHeader()
		if err == nil && t.header.Kind == kind {
			notes = append(notes, t.header.Note)
		}
		return err
	})
	return notes, err
}

// visit calls f for each transaction that has a log, and has not ended.
func (j *Journal) visit(f func(*Txn) error) error {
	dirs, err := j.dirs()
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		t, err := j.peek(dir)
		if err == nil {
			if t.state.ended == 0 {
				err = f(t)
			}
			t.Abandon()
		}
		if err != nil && !errors.Is(err, errNoLog) && !errors.Is(err, errDamaged) {
			return err
		}
	}
	return nil
}
