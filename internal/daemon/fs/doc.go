// Package fs is the FUSE filesystem: a backing directory whose opens take
// enqueues, with the control files beside it. It is the daemon's own package, and
// of no use to other programs.
//
// # Where a call may wait
//
// OPEN arrives with no kernel lock held, so it simply waits. CREATE, UNLINK,
// RENAME, LINK and SETATTR arrive with inodes locked, and a wait there would
// freeze the holder and the whole directory. Such a call becomes a pending retry
// instead. For 'rm f', while another program holds f:
//
//  1. UNLINK joins the queue for f, and is answered ESTALE.
//  2. The kernel walks the path once more. Outside its locks, it asks for the
//     directory's attributes. That GETATTR waits for the grant.
//  3. UNLINK comes again, finds the grant kept for its thread, and removes f.
//
// An OPEN whose file was replaced while it waited uses the same retry to reach
// the new file, and keeps its grant meanwhile.
//
// # Names
//
// Enqueues are on names, but the kernel speaks of nodes. A node knows the places
// where it has been seen. Each use resolves one from the backing directory's
// descriptor and checks that it leads to the same inode, so no change underneath
// can lead to another file. Only open files and a few directories in recent use
// have a descriptor.
//
// # Locks
//
// They are taken in this order:
//
//  1. A temporary file's mutex.
//  2. One namelock.Lock, on the paths that the call uses or changes.
//  3. A node's mutex.
//  4. The mutex of a table: nodes, handles, retries, descriptors and so on.
//
// The first three belong to one file, and may be held across a call to the
// backing filesystem or to etcd. The last are shared by the whole mount, and may
// not. So stuck storage stalls only the calls that need it.
//
// # Ways to deadlock
//
// A handler must wait for another program only through call.Wait, and never with
// a name locked. It must not tell the kernel to drop an entry or cached pages,
// except through package stuck, nor open a path in its own mount.
package fs
