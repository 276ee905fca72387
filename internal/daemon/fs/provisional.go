package fs

import (
	"cmp"
	"path"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/namelock"
)

// A job changes the backing directory in place, and marks each name that it may
// take back as provisional. This file keeps other programs from relying on those.
// Their opens wait anyway. So must their stat, readlink and opendir, and a name that
// the job has removed must not seem to be missing.
//
// A LOOKUP cannot wait, since it may come with its directory locked. So a removed
// file is given a ghost: a node that stands for no file, and on which the call that
// follows can wait. A removed directory has no such call, and gets a pending retry.

// placeAsked returns the place that a thread's call on a node is about. Only a regular
// file's lookups are followed through a rename, so those of another kind may be stale.
func (f *fileSystem) placeAsked(n *node, tid int) place {
	at := f.nodes.placeOf(n, tid)
	if n.kind == unix.S_IFREG {
		return at
	}
	return cmp.Or(f.nodes.presentPlace(n, at), at)
}

// fileAt describes the file that a node has at a place.
func (f *fileSystem) fileAt(n *node, at place) locks.File {
	file := locks.File{Name: f.nodes.name(at)}
	if n.kind != unix.S_IFDIR && f.nodes.attr(n).Nlink > 1 {
		file.Inode = f.nodes.inode(n.file)
	}
	return file
}

// othersProvisions returns the marks on a file by the jobs that a caller is not in.
func (f *fileSystem) othersProvisions(c call, file locks.File) []locks.Provision {
	marks := f.Locks.Provisions(file)
	if len(marks) == 0 || f.exempt(file.Name) {
		return nil
	}
	party := f.describe(c)
	return slices.DeleteFunc(marks, func(p locks.Provision) bool { return f.Locks.IsMember(party, p.Job) })
}

// isProvisional reports whether each stat of a node must reach the daemon. Beneath a
// provisional directory, other directories need not: every path to them passes that one.
func (f *fileSystem) isProvisional(n *node) bool {
	if !f.Locks.AnyProvisional() || !f.hosts.alone() || n == f.nodes.root {
		return false
	}
	file := f.fileAt(n, f.placeAsked(n, 0))
	return slices.ContainsFunc(f.Locks.Provisions(file), func(p locks.Provision) bool { return n.kind != unix.S_IFDIR || p.Name == file.Name })
}

// inNewDirectory reports whether a name is beneath a directory that a job has made, and
// that others are yet to see.
func (f *fileSystem) inNewDirectory(name string) bool {
	return slices.ContainsFunc(f.Locks.Provisions(locks.File{Name: path.Dir(name)}), func(p locks.Provision) bool { return p.Before.Kind == 0 })
}

// mustAwaitVerdict reports whether a caller's use of a node at a place is to wait.
// dsfs's own commands must be able to name a file in order to say who holds it.
func (f *fileSystem) mustAwaitVerdict(c call, n *node, at place) bool {
	if at.dir == nil || c.caller.TID == 0 || f.announcer.isThread(c.caller.TID) {
		return false
	}
	return (n.isGhost() || len(f.othersProvisions(c, f.fileAt(n, at))) > 0) && !proc.IsCommand(c.caller.TID)
}

// awaitVerdict waits as a read would. The caller releases the hold, which keeps the
// next job out until it has its answer.
func (f *fileSystem) awaitVerdict(c call, n *node, at place) (*locks.Hold, error) {
	r := locks.Request{Kind: locks.Open, Party: f.describe(c), Claims: f.Locks.Claims(nil, f.fileAt(n, at), enq.Shared)}
	if n.kind == unix.S_IFDIR {
		r.Kind = locks.DirectoryCall // it does not wait for the files that are open beneath it
	}
	f.retries.Drop(c.caller.TID)
	f.hosts.beforeEnqueue()
	return f.Locks.Obtain(c, r)
}

// statAfterVerdict serves another program's stat of a provisional name. It reports
// false if the request is not such a stat. As in statAfterWrite, only /proc can tell.
func (f *fileSystem) statAfterVerdict(c call, n *node, out *fuse.AttrOut) (served bool, err error) {
	if !f.Locks.AnyProvisional() && !n.isGhost() {
		return false, nil
	}
	at := f.placeAsked(n, c.caller.TID)
	if !f.mustAwaitVerdict(c, n, at) || !proc.StatsByName(c.caller.TID) {
		return false, nil
	}
	hold, err := f.awaitVerdict(c, n, at)
	if err != nil {
		return true, err
	}
	defer hold.Release()
	if n.kind == unix.S_IFDIR {
		err = f.checkStillAt(n, at)
		return err != nil, err
	}
	return true, f.describeOccupant(n, at, out)
}

// checkStillAt fails with ESTALE unless a node is at a place, so that the kernel
// walks the path again.
func (f *fileSystem) checkStillAt(n *node, at place) error {
	defer f.lockPlaces(namelock.Use, at, place{}).Unlock()
	now := target{place: at}
	if f.inspect(&now) != nil || !now.exists || f.nodes.find(&now.st) != n {
		return unix.ESTALE
	}
	return nil
}

// afterVerdict calls use on a directory or a symbolic link, once it is no longer
// provisional to the caller.
func (f *fileSystem) afterVerdict(c call, id uint64, use func(n *node, fd int) error) error {
	if !f.Locks.AnyProvisional() {
		return f.withNode(id, use)
	}
	n, err := f.nodes.get(id)
	if err != nil {
		return err
	}
	if at := f.placeAsked(n, c.caller.TID); f.mustAwaitVerdict(c, n, at) {
		hold, err := f.awaitVerdict(c, n, at)
		if err != nil {
			return err
		}
		defer hold.Release()
		if err := f.checkStillAt(n, at); err != nil {
			return err
		}
	}
	return f.withNode(id, use)
}

// hidesFromMaker reports whether a LOOKUP is to find nothing, because another program
// is about to make a name that a job has made or removed. mkdir(2) and its kin end at
// any other answer, ESTALE too. After this one they send their request, which can wait.
func (f *fileSystem) hidesFromMaker(c call, at place) bool {
	if !f.Locks.AnyProvisional() || c.caller.TID == 0 || f.announcer.isThread(c.caller.TID) {
		return false
	}
	name := f.nodes.name(at)
	marks := f.othersProvisions(c, locks.File{Name: name})
	if len(marks) == 0 || !proc.MakesName(c.caller.TID, path.Join(f.Mountpoint, name)) || proc.IsCommand(c.caller.TID) {
		return false
	}
	st, err := f.Store.Stat(name)
	switch {
	case err != nil:
		return err == unix.ENOENT
	case marks[0].Name == name && marks[0].Before.Kind != 0:
		return false // it is there whatever the verdict
	}
	// The kernel drops the entry. In a directory, that would fail the job's getcwd(2) and detach its mounts.
	return st.Mode&unix.S_IFMT != unix.S_IFDIR
}

// lookUpRemoved answers the LOOKUP of a place where nothing is. It fails with ENOENT
// unless a job that the caller is not in may yet put something back there.
func (f *fileSystem) lookUpRemoved(c call, at place, out *fuse.EntryOut) error {
	if !f.Locks.AnyProvisional() || c.caller.TID == 0 || f.announcer.isThread(c.caller.TID) {
		return unix.ENOENT
	}
	name := f.nodes.name(at)
	marks := f.othersProvisions(c, locks.File{Name: name})
	if len(marks) == 0 || marks[0].Before.Kind == 0 || proc.IsCommand(c.caller.TID) {
		return unix.ENOENT
	}
	if p := marks[0]; p.Name == name && p.Before.Kind == unix.S_IFREG {
		ghost := f.nodes.enterGhost(at, p.Before.Owner)
		out.NodeId, out.Attr = ghost.id, f.nodes.attr(ghost)
		return nil
	}
	return f.retryAfterVerdict(c, at)
}

// retryAfterVerdict makes the kernel repeat a walk, which then waits on its way back.
func (f *fileSystem) retryAfterVerdict(c call, at place) error {
	if pending := f.retries.Peek(c.caller.TID); pending != nil {
		// The kernel asks again at once if it had the name cached.
		if pending.op.opcode == c.opcode && pending.op.at == at && pending.hold.waiting() {
			return unix.ESTALE
		}
		return unix.ENOENT // the walk is a retry already
	}
	op := &operation{call: c, at: at, waitsAt: []*node{at.dir}}
	op.plan = func() (locks.Request, error) {
		return locks.Request{Kind: locks.DirectoryCall, Claims: f.claim(nil, f.nodes.name(at), fileID{}, 0, enq.Shared)}, nil
	}
	request, _ := op.plan()
	if err := f.submit(op, request); err != nil {
		return err
	}
	return f.askForRetry(op)
}

// followsLookup reports whether the operation's call has had its one retry, for the
// sake of retryAfterVerdict.
func (op *operation) followsLookup() bool {
	return op.previous != nil && op.previous.op.opcode == fusedev.OpLookup
}

// isGhost reports whether the node stands for a file that a job has removed.
func (n *node) isGhost() bool { return n.file == fileID{} }

// enterGhost counts a lookup of a new ghost. Anyone may try any call on it, since
// the kernel checks the caller again when it finds the real file. It has that file's
// owner, who alone may remove it from a sticky directory.
func (t *nodeTable) enterGhost(at place, owner uint32) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastID++
	n := &node{id: t.lastID, kind: unix.S_IFREG, lookups: 1, whereabouts: whereabouts{only: [1]place{at}}}
	n.attr = toldAttr{mode: unix.S_IFREG | 0o777, links: 1, uid: owner}
	t.byID[n.id] = n
	t.save(n)
	return n
}

// Unsettle makes each stat of a dataset reach the daemon, now that it is provisional.
func (s *Server) Unsettle(name string) {
	if st, err := s.files.Store.Stat(name); err == nil {
		if n := s.files.nodes.find(&st); n != nil {
			s.files.kernel.ExpireAttributes(n.id)
		}
	}
}
