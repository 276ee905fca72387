package waitgraph

import (
	"slices"
	"strings"

	"dsfs/internal/common/proc"
)

// jvmChores finds the JVM's own threads. A program may give its threads any name, so
// a name alone never counts. But the JVM starts its own before it runs the program,
// and /proc lists threads in the order of their creation.
func jvmChores(look Look, p proc.Program) map[int]chore {
	first := func(prefix string) int {
		return slices.IndexFunc(p.Threads, func(tid int) bool { return strings.HasPrefix(look.Sleep(tid).Name, prefix) })
	}
	last := max(first("VM Peri"), first("Common-Cleaner"))
	chores := map[int]chore{}
	var compileQueues []uint64
	for i, tid := range p.Threads {
		switch sleep := look.Sleep(tid); {
		case i <= jvmMainThread:
		case i <= last && hasPrefix(sleep.Name, "C1 ", "C2 "):
			chores[tid], compileQueues = unrelated, append(compileQueues, sleep.Futex)
		case i <= last && hasPrefix(sleep.Name, "VM Peri", "G1 Service", "Sweeper"):
			chores[tid] = unrelated
		case i <= last, waitsAt(sleep, compileQueues), isReaper(look, tid):
			chores[tid] = housekeeping
		}
	}
	return chores
}

// jvmMainThread is the place of the thread that runs main. The launcher's is before it.
const jvmMainThread = 1

// waitsAt reports whether a thread waits on one of some condition variables, as do the
// compilers that the JVM adds later. Each has two futexes, side by side.
func waitsAt(sleep proc.Sleep, futexes []uint64) bool {
	const word = 4
	return sleep.Futex != 0 && slices.ContainsFunc(futexes, func(other uint64) bool {
		return max(other, sleep.Futex)-min(other, sleep.Futex) <= word
	})
}

// isReaper reports whether a thread is one that waits for the JVM's children, and then
// idles for a minute. Its stack is an eighth of an ordinary thread's.
func isReaper(look Look, tid int) bool {
	const small = 256 << 10
	if !hasPrefix(look.Sleep(tid).Name, "process reaper") {
		return false
	}
	room := look.StackRoom(tid)
	return room > 0 && room < small
}

func hasPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
