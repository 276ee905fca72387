// Package work is the work manager. It has no code of its own; these are its
// parts, by the process that they run in.
//
//	command   client    speaks to a queue, and prints what it collects
//	          mapper    plans a map, and runs it in the foreground
//	daemon    registry  serves .ctl/work/, and joins clients to runners
//	runner    runner    answers clients, and ends the queue with its owner
//	          queue     decides which item runs when, and keeps the results
//	worker    worker    runs one item at a time, as the anchor of its job
//
// They share wire, the messages; template, the {} placeholders; spool, the
// output that awaits collection; and journal, which knows what maps have done.
// A map in the foreground is its own runner.
//
// Each process ends when the descriptor that leads to its parent in this list
// closes, so killing any of them leaves nothing running and nothing held.
package work
