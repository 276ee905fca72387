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
	// programs, or it catches signal. A runtime with neither is known by its threads' names.
	programs []string
	signal   unix.Signal
	// sharesAll is set if any thread may run any task, and sharesPool if any but the
	// main thread may. Otherwise only the threads named in shared do.
	sharesAll, sharesPool bool
	shared                []string
	// housekeeping has the threads whose timeouts never wake the program's own code.
	housekeeping []string
	// idleTimeout is the timeout by which such a thread is known, if it has no name.
	idleTimeout time.Duration
	// catchesAlarm is set if the runtime catches SIGALRM, or keeps a POSIX timer,
	// whether or not the program sets an alarm.
	catchesAlarm bool
}

// runtimes is all that dsfs knows of particular languages. The names of threads
// are prefixes, of at most the 15 bytes that Linux keeps.
var runtimes = []Runtime{
	// Go preempts goroutines with SIGURG, which next to nothing else catches. Its monitor
	// thread sleeps for a minute when idle. A program's own timers wait in epoll.
	{Name: "go", signal: unix.SIGURG, sharesAll: true, idleTimeout: time.Minute},
	{Name: "node", programs: []string{"node", "nodejs"}, sharesPool: true},
	{Name: "java", programs: []string{"java"}, shared: []string{"ForkJoinPool"}, housekeeping: []string{
		"VM ", "G1 ", "GC ", "C1 Compiler", "C2 Compiler", "Sweeper thread", "Monitor Deflati",
		"Service Thread", "Common-Cleaner", "process reaper",
	}},
	{Name: "ruby", programs: []string{"ruby"}, catchesAlarm: true},
	{Name: "erlang", programs: []string{"beam", "beam.smp"}, sharesAll: true},
	{shared: []string{"ForkJoinPool", "tokio-r", ".NET TP Worker", ".NET ThreadPool", "libuv-worker", "Bun Pool", "ghc_worker"}},
}

// RuntimeOf returns a program's runtime. Its Name is empty if that is not known.
func RuntimeOf(p proc.Program) *Runtime {
	program := strings.TrimRight(strings.TrimSuffix(p.Executable, " (deleted)"), "0123456789.-")
	i := slices.IndexFunc(runtimes, func(r Runtime) bool {
		return r.Name == "" || slices.Contains(r.programs, program) || r.signal != 0 && p.Catches(r.signal) && len(p.Threads) > 1
	})
	return &runtimes[i]
}

// isHousekeeping reports whether a thread is one of the runtime's own, and is at rest.
func (r *Runtime) isHousekeeping(s proc.Sleep) bool {
	return s.Kind == proc.OnFutex && (hasPrefix(s.Name, r.housekeeping) || r.idleTimeout != 0 && s.Timeout == r.idleTimeout)
}

func hasPrefix(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// SharesThread reports whether a thread may serve several tasks, or cannot be
// inspected. Two opens by it then need not have the same maker.
func SharesThread(look Look, thread proc.Thread) bool {
	p, known := look.Program(thread.Process.PID)
	r := RuntimeOf(p)
	return !known || r.sharesAll || r.sharesPool && thread.TID != thread.Process.PID || hasPrefix(look.Sleep(thread.TID).Name, r.shared)
}

// mayBeAlarmed reports whether a timer's signal could wake a process. /proc does
// not show alarm(2), so a handler for SIGALRM counts, unless it is one of a set
// for every fatal signal, such as a shell installs for 'trap ... EXIT'.
func mayBeAlarmed(p proc.Program) bool {
	forCleanup := p.Catches(unix.SIGVTALRM) && p.Catches(unix.SIGXCPU) && p.Catches(unix.SIGXFSZ)
	return !RuntimeOf(p).catchesAlarm && (p.HasTimers || p.Catches(unix.SIGALRM) && !forCleanup)
}

// stalledLoop returns the waiting threads that keep a Node process from closing
// a file, whatever its timers do: the main thread, or else the whole of libuv's
// pool, if the pool opened the file. opener is 0 if no file is in question.
func (w *walk) stalledLoop(pid int, p proc.Program, opener int) []int {
	if !RuntimeOf(p).sharesPool {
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
	const defaultPool = 4
	size, err := strconv.Atoi(w.look.Getenv(pid, "UV_THREADPOOL_SIZE"))
	if err != nil {
		size = defaultPool
	}
	// A program can enlarge the pool without that showing in /proc. The pool's threads
	// are started together, so a gap among the waiters, or an idle opener, gives it away.
	if len(waiting) >= size && len(waiting) == last-first+1 && slices.Contains(waiting, opener) {
		return waiting
	}
	return nil
}
