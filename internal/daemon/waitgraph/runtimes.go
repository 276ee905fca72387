package waitgraph

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
)

// A Runtime is what dsfs knows of how a language's programs use threads.
type Runtime struct {
	Name string
	// A process runs on the runtime if its executable, less any version, is one of
	// programs, or it catches signal.
	programs []string
	signal   unix.Signal
	// mainThread is the place, in order of creation, of the one thread that is known to
	// run a single task. Any other may belong to a pool. It is noThread if all may.
	mainThread int
	// hasPool is set if libuv's pool makes the program's file calls.
	hasPool bool
	// addsThreads is set if the runtime starts a thread whenever a task needs one.
	addsThreads bool
	// chores, if set, finds the runtime's own threads.
	chores func(Look, proc.Program) map[int]chore
	// ignoresAlarm is set if a timer's signal never makes the program go on with its work.
	ignoresAlarm bool
}

const noThread = -1

// A chore is what a thread does for its runtime. It is 0 for the program's own threads.
type chore uint8

const (
	// housekeeping may hold up the program while it runs, but its timeouts never wake that.
	housekeeping chore = iota + 1
	// unrelated neither holds the program up nor wakes it. Some such threads run so
	// often that, on a busy machine, no look would find them asleep throughout.
	unrelated
)

// runtimes is all that dsfs knows of particular programs. In any other, the first thread
// is a task and all the rest may be a pool's.
var runtimes = []Runtime{
	// Go preempts goroutines with SIGURG, which next to nothing else catches.
	{Name: "go", signal: unix.SIGURG, mainThread: noThread, addsThreads: true, chores: goChores},
	{Name: "node", programs: []string{"node", "nodejs"}, hasPool: true},
	{Name: "java", programs: []string{"java"}, mainThread: jvmMainThread, chores: jvmChores},
	// Ruby catches SIGALRM, and keeps a POSIX timer, whether or not the program sets an alarm.
	{Name: "ruby", programs: []string{"ruby"}, ignoresAlarm: true},
	// At an alarm these end their command, or do nothing.
	{Name: "wrapper", programs: []string{"timeout", "script"}, ignoresAlarm: true},
	{},
}

// RuntimeOf returns a program's runtime. Its Name is empty if that is not known.
func RuntimeOf(p proc.Program) *Runtime {
	program := strings.TrimRight(strings.TrimSuffix(p.Executable, " (deleted)"), "0123456789.-")
	i := slices.IndexFunc(runtimes, func(r Runtime) bool {
		return r.Name == "" || slices.Contains(r.programs, program) || r.signal != 0 && p.Catches(r.signal) && len(p.Threads) > 1
	})
	return &runtimes[i]
}

// goChores finds Go's monitor thread, which sleeps for a minute when the program is
// idle. A program's own timers wait in epoll.
func goChores(look Look, p proc.Program) map[int]chore {
	for _, tid := range p.Threads {
		if s := look.Sleep(tid); s.Kind == proc.OnFutex && s.Timeout == time.Minute {
			return map[int]chore{tid: housekeeping}
		}
	}
	return nil
}

func choresOf(look Look, p proc.Program) map[int]chore {
	if find := RuntimeOf(p).chores; find != nil {
		return find(look, p)
	}
	return nil
}

// isTask reports whether a thread is known to run one task, so that two of its opens
// have the same maker.
func isTask(p proc.Program, tid int) bool {
	main := RuntimeOf(p).mainThread
	return main != noThread && slices.Index(p.Threads, tid) == main
}

// dormantFor is how far off a thread's timeout must be for it not to count as at work.
// Writers that add a batch every minute are common.
const dormantFor = time.Minute

// alarm is SIGALRM in a mask of signals.
const alarm = 1 << (unix.SIGALRM - 1)

// mayBeAlarmed reports whether a timer's signal could wake a process. /proc does
// not show alarm(2), so a handler for SIGALRM counts, unless it is one of a set
// for every fatal signal, such as a shell installs for 'trap ... EXIT'.
func mayBeAlarmed(p proc.Program) bool {
	forCleanup := p.Catches(unix.SIGVTALRM) && p.Catches(unix.SIGXCPU) && p.Catches(unix.SIGXFSZ)
	return !RuntimeOf(p).ignoresAlarm && (p.HasTimers || p.Catches(unix.SIGALRM) && !forCleanup)
}

// mayStarve reports whether a hold's program may be stuck only because waiters have
// taken the threads that it needs. The holder could then be in mid-file, and waiting
// for nothing but a thread.
func (x *examination) mayStarve(hold, waiter *Request) bool {
	pid := hold.Thread.Process.PID
	p, known := x.look.Program(pid)
	if !known || !x.look.Has(pid, x.g.State(hold).File) {
		return false // the file has been handed to another process
	}
	switch runtime := RuntimeOf(p); {
	case runtime.hasPool:
		waiting := slices.DeleteFunc(slices.Clone(p.Threads), func(tid int) bool { return tid == pid || x.waiter(tid) == nil })
		return waiter.Thread.TID != pid && len(waiting) >= x.poolSize(pid)
	case runtime.addsThreads && len(choresOf(x.look, p)) > 0:
		return false
	}
	return x.waiter(hold.Thread.TID) != nil && !isTask(p, hold.Thread.TID)
}

// poolSize returns the least number of threads that libuv's pool has.
func (x *examination) poolSize(pid int) int {
	const usual = 4
	size, err := strconv.Atoi(x.look.Getenv(pid, "UV_THREADPOOL_SIZE"))
	if err != nil {
		return usual
	}
	return size
}

// stalledLoop returns the waiting threads that keep a Node process from closing
// a file, whatever its timers do: the main thread, or else the whole of libuv's
// pool, if the pool opened the file. opener is 0 if no file is in question.
func (w *walk) stalledLoop(pid int, p proc.Program, opener int) []int {
	if !RuntimeOf(p).hasPool {
		return nil
	}
	var waiting []int
	first, last, loops := 0, 0, 0
	for i, tid := range p.Threads {
		if w.waiter(tid) != nil {
			waiting, last = append(waiting, tid), i
			if len(waiting) == 1 {
				first = i
			}
			continue
		}
		// Node has one event loop beside the main one. Any more, or any thread that
		// is busy, may be a Worker, which has files and timers of its own.
		switch sleep := w.look.Sleep(tid); {
		case tid == pid:
		case sleep.Kind == proc.Polling:
			loops++
		case sleep.Kind != proc.OnFutex || sleep.MayWake:
			return nil
		}
	}
	if loops > 1 {
		return nil
	}
	if slices.Contains(waiting, pid) {
		return []int{pid}
	}
	// A program can enlarge the pool without that showing in /proc. The pool's threads
	// are started together, so a gap among the waiters, or an idle opener, gives it away.
	if len(waiting) >= w.poolSize(pid) && len(waiting) == last-first+1 && slices.Contains(waiting, opener) {
		return waiting
	}
	return nil
}
