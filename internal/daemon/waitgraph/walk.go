package waitgraph

import (
	"maps"
	"slices"

	"dsfs/enq"
	"dsfs/internal/common/proc"
)

// A walk visits all that some processes depend on. Each of its methods returns
// false as soon as it meets something that can move.
type walk struct {
	*examination
	// inode is the file of the hold at which the walk starts.
	inode uint64
	// pending, channels, files and queued are yet to be visited.
	pending  []visit
	channels []proc.Channel
	files    []*Request
	queued   []enq.Token

	seen    map[visit]bool
	threads []int
	// requests says of each that was met whether it was held.
	requests map[enq.Token]bool
	holds    []enq.Token
	// waiters has the requests of the threads that were met. own has those that
	// were met without passing through another request, oldest first.
	waiters map[*Request]bool
	own     []*Request
	// reopeners has, by process, the waiter whose thread is a task and opened a hold that
	// was met. assumed has those for which the walk passed over a dormant thread or an alarm.
	reopeners map[int]*Request
	assumed   []*Request
}

// A visit is to a process. If that is for a file which it opened, opener is the
// thread that did, and threads is how many the process then had.
type visit struct{ pid, opener, threads int }

func (w *walk) run() bool {
	if !w.visitProcesses() {
		return false
	}
	w.own = slices.SortedFunc(maps.Keys(w.waiters), byArrival)
	for ; len(w.queued) > 0; w.queued = w.queued[1:] {
		if !w.visitWaiter(w.queued[0]) || !w.visitProcesses() {
			return false
		}
	}
	return true
}

// visitProcesses leaves channels and orphans until last, since finding them is costly.
func (w *walk) visitProcesses() bool {
	followed := map[proc.Channel]bool{}
	for {
		switch {
		case len(w.pending) > 0:
			if !w.visitProcess(pop(&w.pending)) {
				return false
			}
		case len(w.channels) > 0:
			next := pop(&w.channels)
			if !followed[next] && !w.add(w.look.Users(next)) {
				return false
			}
			followed[next] = true
		case len(w.files) > 0:
			w.addOrphans(pop(&w.files))
		default:
			return true
		}
	}
}

func pop[T any](queue *[]T) T {
	first := (*queue)[0]
	*queue = (*queue)[1:]
	return first
}

// addOrphans adds the processes that inherited a hold's file and then lost their parent.
func (w *walk) addOrphans(hold *Request) {
	file := w.g.State(hold).File
	for _, pid := range w.look.Orphans(hold.Thread.Process) {
		if mayHave(w.look, pid, file) && !w.g.explains(w.look, hold, pid, file) {
			w.add([]int{pid})
		}
	}
}

// add returns false if there is no process: then someone unseen is waited for.
func (w *walk) add(pids []int) bool {
	for _, pid := range pids {
		w.pending = append(w.pending, visit{pid: pid})
	}
	return len(pids) > 0
}

func (w *walk) visitProcess(v visit) bool {
	if w.seen[v] {
		return true
	}
	w.seen[v] = true
	p, known := w.look.Program(v.pid)
	if !known {
		return false
	}
	// 'dsfs run' waits for its datasets and then for its command, whatever its threads do.
	if job, running := w.job(p.ID); job != nil {
		w.addWaiter(job)
		return true
	} else if running {
		return w.add(w.look.Children(v.pid))
	}
	threads := w.stalledLoop(v.pid, p, v.opener)
	if threads == nil {
		threads = p.Threads
	}
	if reopener := w.waiter(v.opener); reopener != nil && isTask(p, v.opener) {
		w.reopeners[p.PID] = reopener
	}
	chores, interruptible := choresOf(w.look, p), false
	var heard uint64 // the signals that could wake a thread
	for _, tid := range threads {
		sleep := w.look.Sleep(tid)
		if sleep.Kind == proc.Exited || chores[tid] == unrelated {
			continue
		}
		w.threads = append(w.threads, tid)
		switch waiter := w.waiter(tid); {
		case waiter != nil && sleep.Kind != proc.Running:
			w.addWaiter(waiter)
		case sleep.Flock != 0 && sleep.Flock == w.inode:
			// It has opened the file only to wait its turn, as in 'flock f cmd'. A wait for
			// another file's lock does not count: this one may be half written.
			if !w.addFlockOwners() {
				return false
			}
		case chores[tid] == housekeeping && sleep.Kind == proc.OnFutex:
		case v.isDormant(p, tid, sleep) && w.assume(p):
		case sleep.MayWake, sleep.AnyChild && !w.add(w.look.Children(v.pid)):
			return false
		default:
			w.add(sleep.Processes)
			w.channels, interruptible = append(w.channels, sleep.Channels...), true
			heard |= p.Caught&^sleep.Blocked | sleep.Signals
		}
	}
	p.Caught = p.Caught&^alarm | heard // strace, for one, catches SIGALRM but blocks it
	if interruptible && p.CatchesChildren() {
		w.add(w.look.Children(v.pid))
	}
	return !interruptible || !mayBeAlarmed(p) || w.assume(p)
}

// isDormant reports whether a thread's timeout is far off, and the thread is older than
// the open. One that was started while the file was open may have been started to write it.
func (v visit) isDormant(p proc.Program, tid int, sleep proc.Sleep) bool {
	return sleep.Timeout > dormantFor && slices.Index(p.Threads, tid) < v.threads
}

// assume reports whether a distant timer of a program may be taken to have nothing to
// do with the file. It may only for a task that reopens a file of its own.
func (w *walk) assume(p proc.Program) bool {
	reopener := w.reopeners[p.PID]
	if reopener != nil {
		w.assumed = append(w.assumed, reopener)
	}
	return reopener != nil
}

// addFlockOwners adds the waiters whose turn it is at the file's flock: those among
// the processes that have the lock, and their descendants.
func (w *walk) addFlockOwners() (found bool) {
	for tree := slices.Clone(w.look.Users(proc.Channel{Kind: proc.Flock, ID: w.inode})); len(tree) > 0; tree = append(tree[1:], w.look.Children(tree[0])...) {
		p, _ := w.look.Program(tree[0])
		for _, tid := range p.Threads {
			if waiter := w.waiter(tid); waiter != nil {
				w.addWaiter(waiter)
				found = true
			}
		}
	}
	return found
}

// job returns the job for which a process waits, or else whether it runs one.
func (w *walk) job(process proc.ID) (waiting *Request, running bool) {
	w.g.mu.Lock()
	defer w.g.mu.Unlock()
	return w.g.waitingJobs[process.PID], slices.ContainsFunc(w.g.jobs.Around([]proc.ID{process}), func(job *Request) bool { return job.Kind == Job })
}

// waiter returns the request in which a thread waits, or nil.
func (x *examination) waiter(tid int) *Request {
	if tid == 0 {
		return nil
	}
	x.g.mu.Lock()
	defer x.g.mu.Unlock()
	return x.g.waitingThreads[tid]
}

func (w *walk) addWaiter(r *Request) {
	w.waiters[r] = true
	w.queue(r.Token)
}

func (w *walk) queue(waiter enq.Token) {
	if _, met := w.requests[waiter]; !met {
		w.requests[waiter], w.queued = false, append(w.queued, waiter)
	}
}

func (w *walk) visitWaiter(token enq.Token) bool {
	holds, waiters := w.g.Blockers(token)
	for _, e := range waiters {
		w.queue(e.Token())
	}
	for _, e := range holds {
		if _, met := w.requests[e.Token()]; !met && !w.addHold(e.Token()) {
			return false
		}
	}
	return len(holds)+len(waiters) > 0
}

// addHold adds all who use a hold. One of them that is stuck would keep the hold
// for ever, but another may still be writing, and it must not be passed.
func (w *walk) addHold(token enq.Token) bool {
	h, state := w.g.Find(token)
	if h == nil || !state.Held {
		return false
	}
	w.requests[token], w.holds = true, append(w.holds, token)
	if h.Kind == Job {
		return state.anchor.PID != 0 && w.add([]int{state.anchor.PID})
	}
	if !state.isOpen() {
		return false
	}
	opener := h.Thread.Process
	// The usual holder is simply busy, which is cheap to see.
	if w.look.Alive(opener) && w.look.Has(opener.PID, state.File) && w.isBusy(opener.PID) {
		return false
	}
	pids := w.g.users(w.look, h, state)
	w.files = append(w.files, h)
	for _, pid := range pids {
		v := visit{pid: pid}
		if pid == opener.PID {
			v.opener, v.threads = h.Thread.TID, h.Thread.Threads
		}
		w.pending = append(w.pending, v)
	}
	return len(pids) > 0
}

// isBusy looks at a process's main thread alone.
func (w *walk) isBusy(pid int) bool {
	p, known := w.look.Program(pid)
	if !known {
		return true
	}
	job, running := w.job(p.ID)
	if job != nil || running || RuntimeOf(p).hasPool || w.waiter(pid) != nil {
		return false
	}
	sleep := w.look.Sleep(pid)
	return sleep.MayWake && sleep.Flock == 0
}

// users returns the processes that have a hold's file: among the opener and its
// descendants or, if none of those does, anywhere. It returns none if the hold may be
// kept by a process that cannot be seen.
func (g *Graph) users(look Look, hold *Request, state State) (pids []int) {
	opener, file := hold.Thread.Process, state.File
	if look.Alive(opener) {
		for tree := []int{opener.PID}; len(tree) > 0; tree = append(tree[1:], look.Children(tree[0])...) {
			if mayHave(look, tree[0], file) {
				pids = append(pids, tree[0])
			}
		}
	} else if opener.PID == 0 || g.processes.Alive(opener) {
		return nil
	}
	if len(pids) > 0 {
		return pids
	}
	pids = look.Users(file.Channel())
	if state.Runs {
		pids = slices.Concat(pids, look.Mappers(file.Inode))
	}
	if slices.ContainsFunc(pids, func(pid int) bool { return !g.explains(look, hold, pid, file) }) {
		return pids
	}
	return nil
}

// mayHave is also true of a process that cannot be inspected.
func mayHave(look Look, pid int, file proc.File) bool {
	_, known := look.Program(pid)
	return !known || look.Has(pid, file)
}

// explains reports whether a process could have a file by another open than that of a
// hold. /proc does not tell one open of a file from another.
func (g *Graph) explains(look Look, hold *Request, pid int, file proc.File) bool {
	return slices.ContainsFunc(g.processes.Lineage(pid), func(id proc.ID) bool {
		return id != hold.Thread.Process && g.Opened(id, file) && look.Has(id.PID, file)
	})
}
