package fs

import (
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/namelock"
	"dsfs/internal/daemon/vfile"
)

// dsfs's own commands see every file at once. They ask for the enqueues that they
// need, and must be able to name a file in order to say who holds it.

// settleWrite lets a close that has returned take effect, unless that is slow. So
// a script finds what its last command wrote, or finds it undone.
func (f *fileSystem) settleWrite(w *wholeWrite) {
	if w != nil {
		f.settleFiles([]uint64{f.nodes.inode(w.node.file)})
	}
}

// nodeAttrLife is attrLife for one node. Each stat of a file that is being
// written whole must reach the daemon.
func (f *fileSystem) nodeAttrLife(n *node) time.Duration {
	if n.write.Load() != nil || f.isProvisional(n) {
		return 0
	}
	return f.attrLife()
}

// unlisted reports whether a thread's listing leaves out a place, because another
// program is creating a whole file there.
func (f *fileSystem) unlisted(at place, tid int) bool {
	w := f.writes.latestAt(at)
	if w == nil || !w.hidden.Load() || f.awaitsLister(w, tid) {
		return false
	}
	f.settleWrite(w)
	if w.closing.Load() {
		// It is being flushed or undone. What is left to list is what the directory says.
		return w.hasEnded() && w.hidden.Load()
	}
	if !w.hidden.Load() || proc.IsCommand(tid) {
		return false
	}
	lister := f.Locks.Describe(vfile.Caller{TID: tid})
	return !slices.ContainsFunc(w.node.openHolds(), func(hold *locks.Hold) bool { return f.Locks.Within(lister, hold) })
}

// statAfterWrite serves another program's stat of a file under a whole write. It
// waits as a read would, so that a copier that takes the size first gets the final
// size. It reports false if the request is not such a stat.
//
// The kernel also asks for attributes to check permissions, sometimes with the
// inode locked. A wait there would stop the writer, so only /proc's word counts.
func (f *fileSystem) statAfterWrite(c call, n *node, out *fuse.AttrOut) (served bool, err error) {
	w := n.currentWrite()
	if w == nil || c.caller.TID == 0 {
		return false, nil
	}
	party, at := f.Locks.Describe(c.caller), f.nodes.placeOf(n, c.caller.TID)
	isWriter := party.Process() == w.opener.Process() && !w.closing.Load()
	if isWriter || !proc.StatsByName(c.caller.TID) || proc.IsCommand(c.caller.TID) {
		return false, nil
	}
	if claims := f.claim(nil, f.nodes.name(at), n.file, uint64(f.nodes.attr(n).Nlink), enq.Shared); len(claims) > 0 {
		f.retries.Drop(c.caller.TID)
		f.hosts.beforeEnqueue()
		hold, err := f.Locks.Obtain(c, locks.Request{Kind: locks.Open, Party: party, Claims: claims})
		if err != nil {
			return true, err
		}
		defer hold.Release()
	}
	if !w.hasEnded() {
		return false, nil // the caller is inside the writer's hold
	}
	return true, f.describeOccupant(n, at, out)
}

// describeOccupant answers for a node with the file that has its place now.
func (f *fileSystem) describeOccupant(n *node, at place, out *fuse.AttrOut) error {
	defer f.lockPlaces(namelock.Use, at, place{}).Unlock()
	now := target{place: at}
	switch err := f.inspect(&now); {
	case err != nil:
		return err
	case !now.exists:
		return unix.ENOENT
	case !now.is(n.kind):
		return unix.ESTALE
	}
	out.Attr = f.nodes.describe(n, &now.st)
	out.Ino = f.nodes.inode(idOf(&now.st))
	return nil
}
