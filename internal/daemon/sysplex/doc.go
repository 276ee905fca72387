// Package sysplex keeps one lock table for the hosts that share a backing
// directory. It is a replicated state machine whose log is in etcd.
//
// A daemon changes the table by appending ops to the log. Every daemon watches
// the log, and applies it in revision order to its own enqueue manager. Grants
// depend only on that order, so they are never written down: an uncontended open
// and close is at most two appends, and a release wakes only those whom it grants.
//
// # Keys
//
// All are below /dsfs/SYSPLEX/.
//
//	identity             the protocol version, and a number that the directory records
//	cursors/LEASE        its version counts the lease's appends
//	table/members/SYSTEM the right to act as that system
//	table/appends        its version counts all appends, so that a gap in a watch shows
//	table/log/LEASE/N.K  an entry of kind K
//
// Cursors and members go with their leases. Each append is conditional on the
// cursor, so it commits once however often it is sent, and never after the lease
// has gone.
//
// The log is ordinary keys, so etcd's compaction takes nothing from it. From
// time to time a daemon appends a checkpoint and deletes the entries before it.
// One that joins, or whose watch breaks, reads the keys and needs no other's help.
//
// # Failure
//
// A daemon counts a renewal only once a quorum has confirmed it, and stops
// trusting its lease before etcd can expire it. Its holds are then dead,
// and it joins again under a new lease.
//
// A dead system's requests stay in the table. Whoever next takes its member
// key, be that a survivor or its own next daemon, completes its jobs'
// dispositions and only then purges them.
//
// A daemon's successor is not a failure. It adopts the lease, trusts it no longer than
// the last daemon would have, and moves the cursor so that no late append can commit.
//
// # Lock order
//
// session.mu, then the enqueue manager's mutex. Neither is held across a call
// to etcd, the backing directory or the logger. So Status and reads of the manager
// answer whatever is stuck, and only changes to the global table wait for etcd.
package sysplex
