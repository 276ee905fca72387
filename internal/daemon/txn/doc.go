// Package txn makes any number of changes to the backing directory happen entirely
// or not at all. Whole writes, dispositions, atomic jobs and dsfs undo all use it.
//
// A transaction is an undo log. Changes are made in place, and before each one the
// log gets a record of how to take it back:
//
//	a new name              remove it
//	a removal               rename the file back; it was moved into the journal
//	a rewrite, replacement  rename the old file back; it was linked into the journal
//	a rename                rename it back
//	an append               cut the file to its old size
//	an update               put back a copy, made just before the first such change
//	a change of attributes  set the old ones
//
// The name of the log's file holds the verdict, the progress of a rollback, and the
// system that is responsible. A rename changes those in one step, which needs no free
// space and which only one system can take. Each step of a rollback can be repeated
// until the next has begun, so recovery goes on from wherever a crash came.
// docs/format.md has the layout.
//
// The package takes no enqueues and checks no permissions. Its callers hold the
// names. None of it may be called inside store.User.Do.
//
// Locks are taken in this order: a transaction's ending mutex; whatever an Around
// takes; its main mutex; and then the mutexes that guard only memory. The first and
// third belong to one transaction and its steps, and are held across calls to the disk.
package txn
