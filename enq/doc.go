// Package enq is an enqueue manager in the manner of z/OS: first come, first
// served, shared and exclusive holds on named resources.
//
// A [Request] claims one or more resources. All its claims join their queues
// in one step and are granted together, so requests that claim all they need
// at once cannot deadlock with each other. [Manager.Obtain] waits for the
// grant, [Manager.TryObtain] refuses to wait, and [Manager.Test] only asks.
//
// # The grant rule
//
// Two claims conflict if either is exclusive and they name the same resource,
// or datasets of which one lies beneath the other. A request is granted when
// none of its claims conflicts with
//
//  1. a hold, other than the holds that the request is inside, or
//  2. a waiter that precedes it.
//
// Of two waiters inside the same holds, which usually means none, the earlier
// precedes. Otherwise one precedes the other only if it is inside every hold
// that the other is inside, and more. So a reader does not pass a waiting
// writer, and a request inside a hold passes the outsiders queued behind it.
//
// # Deadlocks
//
// The manager cannot know why an owner keeps a hold, so a waiter says which
// holds it pins: those that will not be released while it waits. A deadlock is
// a cycle from a waiter to the holds that block it, and from a hold to the waiters
// that pin it. It is certain if every [Pin] in it is.
//
// A cycle in which one waiter is merely queued behind another is no deadlock.
// It is solved, as in PostgreSQL, by putting that waiter [Ahead].
//
// # Cost
//
// Nothing polls. Obtaining or releasing costs the same whatever the size of
// the table: a release looks only at the heads of its own queues. The search
// for a cycle starts from a new waiter, and only if someone waits for it or for
// a hold that it pins. It skips the holds that no one pins, and the waiters for
// the same resources, so a long queue does not slow it.
//
// Grants depend only on the order of calls, so managers that are fed the same
// calls agree.
//
// # Locking
//
// One mutex guards a manager and all its enqueues. No other lock is taken under
// it, so a caller may hold its own across any call but Obtain and Upgrade.
package enq
