// Package fs is the FUSE filesystem: a backing directory whose opens take
// enqueues, with the control files beside it.
//
// # Where a call may wait
//
// OPEN arrives with no kernel lock held, so it simply waits. CREATE,
// UNLINK, RENAME, LINK and SETATTR arrive with inodes locked, and a wait there
// would freeze the holder and the whole directory. Such a call is parked
// instead: it is queued under its thread's id and answered ESTALE, which makes
// the kernel walk the path once more. That walk asks for the directory's
// attributes, outside the locks, and the call waits in that GETATTR. An OPEN
// whose file was replaced while it waited uses the same retry to reach the new
// file, and keeps its grant meanwhile.
//
// # Names
//
// Enqueues are on names, but the kernel speaks of nodes. A node knows the places
// where it has been seen. Each use resolves one from the backing directory's
// descriptor and checks that it leads to the same inode, so a node costs no
// descriptor and no change underneath can lead to another file.
//
// # Ways to deadlock
//
// A handler must not block except through call.Wait, nor while it has the names
// lock, nor tell the kernel to drop an entry or cached pages. The daemon must
// not open a path in its own mount.
//
// The locks are taken in this order: names, a node's own, the node table's.
package fs
