// Package waitgraph works out how requests, holds and processes depend on each
// other. It makes no system call: it sees processes through two interfaces, and
// the queues through an enq.Manager that it only reads.
//
// It answers two questions.
//
// # What is a request inside, and what does it pin?
//
// An [Analysis] answers when a request is about to wait. Take
//
//	{ cat f; echo x >g; } 9>>f
//
// The shell holds f. cat has inherited descriptor 9, so its request is inside
// that hold and ignores it. If the shell must then wait for g, it pins the hold
// on f: a single thread cannot close a file while it waits.
//
// # Can a wait ever end?
//
// [Graph.Examine] answers for a wait that has lasted. It follows these edges
// from a hold that is in the way:
//
//	hold     to the processes that have its file open
//	process  to each of its threads
//	thread   to the children, or the users of the pipes, that could wake it;
//	         to the waiters that have the flock that it wants on the hold's file;
//	         or to the request in which it waits
//	request  to its blockers
//
// If it meets a thread that runs, has a timeout, or waits for anything else,
// the wait may end by itself. Otherwise nothing that it reached can ever move.
// A waiter that it reached without passing through a request is then waiting for
// its own program. In
//
//	{ echo ERROR; grep ERROR log; } | tee log
//
// the hold leads to tee, which reads a pipe; the pipe to the subshell, which waits
// for its child; and that child is grep, the waiter. A waiter that is reached
// only through another request is in a deadlock between programs.
//
// Three things qualify that. A waiter that is only queued behind others is moved
// ahead instead. A task that reopens its own file is not kept waiting by threads
// that are older than the open, and whose timeouts are far off. And a holder that may
// lack only a thread to go on, because waiters have taken those of its pool, is not
// waiting for them at all.
//
// # Locking
//
// The graph has one mutex. It is never held across a call of [Processes] or
// [Look], and the only lock taken under it is the manager's.
package waitgraph
