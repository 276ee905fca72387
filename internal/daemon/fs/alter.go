package fs

import (
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/atomicjob"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/namelock"
	"dsfs/internal/daemon/txn"
)

// Every change that a program makes passes through one of two functions: alter for
// names and attributes, and changing for content. They are where a change reaches
// the transaction of the program's job.

// A verb is a kind of alteration.
type verb uint8

const (
	creating verb = iota
	removing
	renaming
	attributing
)

// An alteration is a change to a name, or to the attributes of its file.
type alteration struct {
	verb verb
	// of is the name and what is there now, and to is the same for a rename's new name.
	of, to *target
	// flags are those of renameat2(2).
	flags uint
	// fd has the file open whose attributes are to change. It may be O_PATH.
	fd int
}

// jobOf returns the innermost job with a transaction that a caller is in, or nil.
func (f *fileSystem) jobOf(c call) *atomicjob.Job {
	if !f.Locks.AnyAtomic() {
		return nil
	}
	job, _ := f.Locks.AtomicOf(f.describe(c)).(*atomicjob.Job)
	return job
}

// exempt reports whether the calls on a dataset take no enqueue and join no transaction.
// A rule that is added while a job may undo the dataset applies from that job's end.
func (f *fileSystem) exempt(name string) bool {
	return f.Locks.Exempt(name) && !slices.ContainsFunc(f.Locks.Provisions(locks.File{Name: name}), func(p locks.Provision) bool {
		if p.Name == name {
			return true
		}
		job, _ := f.Locks.AtomicHolding(name).(*atomicjob.Job)
		return job.MayHaveMovedTo(name)
	})
}

// takerOf returns which of a job and those around it takes a change of a name, or nil.
func (f *fileSystem) takerOf(job *atomicjob.Job, name string) *atomicjob.Job {
	if job != nil && f.exempt(name) {
		job.NoteExempt(name)
		return nil
	}
	return job.For(name)
}

// alter makes an alteration, by calling do unless the caller's transaction makes it.
// The caller has the names locked and held.
func (f *fileSystem) alter(c call, a alteration, do func() error) error {
	member := f.jobOf(c)
	if member != nil && a.verb == renaming {
		if f.releasesOwn(member, a) {
			return do()
		}
		if err := f.checkMove(member, a); err != nil {
			return err
		}
	}
	job := f.takerOf(member, a.of.name)
	if a.verb == renaming {
		job = f.takerOfRename(member, job, a)
	}
	if job == nil {
		return do()
	}
	// A directory's attributes are held apart from its name, which covers all beneath it.
	if a.verb != attributing || !a.of.is(unix.S_IFDIR) {
		if err := f.mark(job, a.of, a.to); err != nil {
			return err
		}
	}
	return job.Do(func(log *txn.Txn) error {
		for { // a full disk dooms the job, so versions must give way first
			err := f.alterInJob(log, a, do)
			if !f.madeRoom(err, c.caller.UID, 0) {
				return err
			}
		}
	}, do)
}

func (f *fileSystem) alterInJob(log *txn.Txn, a alteration, do func() error) error {
	switch a.verb {
	case creating:
		return log.Create(a.of.name, do)
	case removing:
		return log.Remove(a.of.name)
	case renaming:
		return f.renameInJob(log, a)
	}
	if err := log.Attrs(a.of.name, a.fd); err != nil {
		return err
	}
	return do()
}

// renameInJob also keeps true what other transactions know of the names beneath a directory.
func (f *fileSystem) renameInJob(log *txn.Txn, a alteration) error {
	rename := func() error { return log.Rename(a.of.name, a.to.name, a.flags) }
	if !a.of.is(unix.S_IFDIR) && !a.to.is(unix.S_IFDIR) {
		return rename()
	}
	return f.Journal.RenameDirectory(log, a.of.name, a.to.name, a.flags&unix.RENAME_EXCHANGE != 0, rename)
}

// releasesOwn lets go of a job's own temporary file, if a rename puts it in the place of a
// kept or exempt one, as 'sed -i' and 'ln -sf' do. It reports whether it has.
func (f *fileSystem) releasesOwn(member *atomicjob.Job, a alteration) bool {
	exempt := f.exempt(a.to.name)
	released := a.flags&unix.RENAME_EXCHANGE == 0 && (a.of.is(unix.S_IFREG) || a.of.exists && exempt) &&
		f.covers(member, a.of.name) && !f.covers(member, a.to.name) && member.For(a.of.name).Log().Disown(&a.of.st)
	if released && exempt {
		member.NoteExempt(a.to.name)
	}
	return released
}

// takerOfRename is takerOf for a rename, where ofSource takes the changes of the old
// name. If only one name is in the transaction, the rename is, and so from then on is
// the name to which it moves one of the transaction's files.
func (f *fileSystem) takerOfRename(member, ofSource *atomicjob.Job, a alteration) *atomicjob.Job {
	ofTarget, exchange := f.takerOf(member, a.to.name), a.flags&unix.RENAME_EXCHANGE != 0
	if ofSource == nil || ofTarget.For(a.of.name) == ofSource {
		if exchange && ofTarget != nil {
			ofTarget.Include(a.of.name)
		}
		return ofTarget
	}
	ofSource.Include(a.to.name)
	return ofSource
}

// mark makes the targets' names provisional. It passes over one that is nil.
func (f *fileSystem) mark(job *atomicjob.Job, targets ...*target) error {
	for _, t := range targets {
		if t == nil || f.exempt(t.name) {
			continue
		}
		first, err := job.Mark(t.name, locks.BeforeOf(t.st.Mode, t.st.Uid))
		if err != nil {
			return err
		}
		if n := f.nodes.find(&t.st); n != nil && (first || !t.is(unix.S_IFDIR)) {
			f.kernel.ExpireAttributes(n.id) // the next stat must reach the daemon
		}
	}
	return nil
}

// create is alter for a name that is to be made.
func (f *fileSystem) create(c call, at place, do func() error) error {
	t := &target{place: at}
	if err := f.inspect(t); err != nil {
		return err
	}
	if t.exists {
		return unix.EEXIST
	}
	c.leave(note{Acting: true})
	return f.alter(c, alteration{verb: creating, of: t}, do)
}

// linkInJob is create for a link, which also changes its source. The source's place is
// zero if it has no name.
func (f *fileSystem) linkInJob(c call, source *target, at place, do func() error) error {
	member, name := f.jobOf(c), f.nodes.name(at)
	if err := f.checkLink(member, source, name); err != nil {
		return err
	}
	if job := member.For(name); job != nil && source.dir != nil {
		if err := f.mark(job, source); err != nil {
			return err
		}
	}
	if member != nil && f.takerOf(member, name) == nil {
		member.Log().Disown(&source.st)
	}
	return f.create(c, at, do)
}

// writersJob returns the job that takes the changes to an operation's file, which st
// describes, or nil.
func (f *fileSystem) writersJob(op *operation, st *unix.Stat_t) (*atomicjob.Job, error) {
	member := f.jobOf(op.call)
	if member == nil || op.at.dir == nil {
		return member, nil // a file with no name may be one that the job has removed
	}
	name := f.nodes.name(op.at)
	job := f.takerOf(member, name)
	if job == nil {
		return nil, nil
	}
	return job, f.mark(job, &target{place: op.at, name: name, exists: true, st: *st})
}

// jobOfNew is writersJob for a file that an open has just created.
func (f *fileSystem) jobOfNew(op *operation, flags int) *atomicjob.Job {
	if member := f.jobOf(op.call); member != nil && writes(flags) {
		return f.takerOf(member, f.nodes.name(op.at))
	}
	return nil
}

// joinJob makes an open of a file that exists part of its job's transaction, if it writes.
func (f *fileSystem) joinJob(op *operation, h *handle, st *unix.Stat_t) (err error) {
	if !writes(h.flags) {
		return nil
	}
	h.job, err = f.writersJob(op, st)
	if h.job == nil || err != nil || op.at.dir == nil {
		return err
	}
	// The open clears the mark of an incomplete file, and the kernel has privileges cleared
	// before it sends the first write. A rollback must bring them back.
	if st.Mode&(unix.S_ISUID|unix.S_ISGID|0o111) == 0 && op.node.markOf(h.fd, st) == nil {
		return nil
	}
	return h.job.Do(func(log *txn.Txn) error { return log.Attrs(f.nodes.name(op.at), h.fd) }, func() error { return nil })
}

// isInJob reports whether a transaction takes an operation's changes to its file.
func (f *fileSystem) isInJob(op *operation) bool {
	return f.jobOf(op.call).For(f.nodes.name(op.at)) != nil
}

// changingInJob is changing for a file that a job's transaction covers.
func (f *fileSystem) changingInJob(h *handle, offset int64, change func() error) error {
	protected := false
	err := h.job.Do(func(log *txn.Txn) error {
		protected = log.Protects(h.fd, offset)
		if !protected {
			return nil
		}
		return change()
	}, func() error {
		protected = true
		return change()
	})
	if protected || err != nil {
		return err
	}
	f.kernel.Yield() // it may copy the file
	defer f.lockNode(namelock.Use, h.node).Unlock()
	var name string
	if at := f.nodes.presentPlace(h.node, place{}); at.dir != nil {
		name = f.nodes.name(at)
	}
	return h.job.Do(func(log *txn.Txn) error {
		if err := log.Write(name, h.fd, offset); err != nil {
			return err
		}
		return change()
	}, change)
}

// largeFile is the size from which an emptied file is set aside, and not copied.
const largeFile = 1 << 20

// emptyInJob comes before a job empties a file. It sets a large one aside if it can.
func (f *fileSystem) emptyInJob(h *handle) error {
	var st unix.Stat_t
	if err := unix.Fstat(h.fd, &st); err != nil || st.Size < largeFile {
		return err
	}
	defer f.lockNode(namelock.Change, h.node).Unlock()
	at := f.nodes.presentPlace(h.node, place{})
	if at.dir == nil {
		return nil
	}
	return h.job.Do(func(log *txn.Txn) error {
		_, err := f.swapFile(h, func() (int, error) { return log.Empty(f.nodes.name(at), h.fd, backingFlags(h.flags)) })
		return err
	}, func() error { return nil })
}

// jobHolding returns the job whose transaction must take the daemon's own change of a
// dataset, or nil. Whoever has asked for the change holds the dataset, and so is its member.
func (f *fileSystem) jobHolding(name string) *atomicjob.Job {
	job, _ := f.Locks.AtomicHolding(name).(*atomicjob.Job)
	return f.takerOf(job, name)
}

// publishInJob runs step, which gives a name to the temporary file that fd has open, or
// has the transaction of a job do the same. The caller has the name locked.
func (f *fileSystem) publishInJob(name string, fd int, step func() error) error {
	job := f.jobHolding(name)
	if job == nil {
		return step()
	}
	t := f.locate(name)
	if err := f.mark(job, t); err != nil {
		return err
	}
	return job.Do(func(log *txn.Txn) error {
		if t.exists {
			return log.Replace(name, fd)
		}
		return log.Create(name, step)
	}, step)
}

// JoinJob comes before the daemon changes a dataset for a caller who holds it OLD. It
// returns the transaction of the caller's job, if that takes the change, or nil.
func (s *Server) JoinJob(name string) (*txn.Txn, error) {
	f := s.files
	job := f.jobHolding(name)
	if job == nil {
		return nil, nil
	}
	return job.Log(), f.mark(job, f.locate(name))
}

// refuse is the error of a call that needs a busy dataset, and cannot wait. An
// atomic job must not go on without it, and so has lost as in a deadlock.
func (f *fileSystem) refuse(op *operation, claims []enq.Claim) error {
	if job := f.jobOf(op.call); job != nil {
		name := ctl.Quote(f.nodes.name(op.at))
		job.Lose(fault.New(syscall.EDEADLK, "another job holds "+name+", and the kernel does not let this call wait for it"), claims)
	}
	return unix.EBUSY
}

// changeAttrs calls change with a descriptor of a node, which may be O_PATH. It takes
// no enqueue, unless a transaction may undo this change or could undo it by mistake.
func (f *fileSystem) changeAttrs(c call, id uint64, change func(n *node, fd int) error) error {
	if !f.Locks.AnyAtomic() && !f.Locks.AnyProvisional() && !c.isRehearsal() {
		return f.withNode(id, change)
	}
	op, err := f.onNode(c, id)
	if err != nil {
		return err
	}
	n, member := op.node, f.jobOf(c)
	isDir := n.kind == unix.S_IFDIR
	if isDir || n.isOpen() && f.nodes.attr(n).Nlink <= 1 { // the call may be by descriptor
		op.at = f.nodes.presentPlace(n, op.at)
	}
	op.waitsAt, op.byDescriptor = []*node{n}, true
	if op.at.dir != nil {
		op.waitsAt = append(op.waitsAt, op.at.dir)
	}
	op.plan = func() (locks.Request, error) {
		// As a DirectoryCall it waits for jobs, and not for the file's readers.
		return locks.Request{Kind: locks.DirectoryCall, Claims: f.claimAttrs(op, member), Writes: true}, nil
	}
	op.act = func() (outcome, error) {
		file, err := f.reach(n)
		if err == unix.ENOENT && op.hold.get() != nil && !op.isRetry() {
			return nameChanged, nil
		} else if err != nil {
			return done, err
		}
		defer file.close()
		do := func() error { return change(n, file.fd) }
		if member == nil || op.at.dir == nil && n != f.nodes.root {
			return done, do()
		}
		t := &target{place: op.at, name: f.nodes.name(op.at), exists: true}
		if err := unix.Fstat(file.fd, &t.st); err != nil {
			return done, err
		}
		return done, f.alter(c, alteration{verb: attributing, of: t, fd: file.fd}, do)
	}
	err = f.run(op)
	if err == unix.EBUSY && member == nil && !c.isRehearsal() {
		return f.withNode(id, change) // it cannot wait, and a chmod has never failed for a hold
	}
	return err
}

// claimAttrs returns what a change to the attributes of an operation's file must hold.
func (f *fileSystem) claimAttrs(op *operation, member *atomicjob.Job) (claims []enq.Claim) {
	n, name := op.node, f.nodes.name(op.at)
	if op.at.dir == nil && n != f.nodes.root || f.exempt(name) {
		return nil
	}
	job, unsettled := member.For(name), len(f.othersProvisions(op.call, f.fileAt(n, op.at))) > 0
	switch {
	case !unsettled && job.HasMarked(name):
		return nil
	case n.kind == unix.S_IFDIR && !unsettled:
		return []enq.Claim{f.Locks.InodeClaim(locks.File{Name: name, Inode: f.nodes.inode(n.file)}, enq.Exclusive)}
	case job == nil && !unsettled:
		return nil
	}
	return f.claimNode(op, enq.Exclusive)
}

// mkdirNeedsHold reports whether a transaction has to do with a new directory's name.
func (f *fileSystem) mkdirNeedsHold(c call, at place) bool {
	if pending := f.retries.Peek(c.caller.TID); pending != nil && pending.op.opcode == c.opcode {
		return true // it has waited for the verdict, and must use up its grant
	}
	if !f.Locks.AnyAtomic() && !f.Locks.AnyProvisional() {
		return false
	}
	name := f.nodes.name(at)
	return f.jobOf(c) != nil || len(f.Locks.Provisions(locks.File{Name: name})) > 0
}
