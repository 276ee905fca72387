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
	// pending, channels and queued are yet to be visited.
	pending  []visit
	channels []proc.Channel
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
}

// A visit is to a process. If that is for a file which it opened, opener is the
// thread that did.
type visit struct{ pid, opener int }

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

// visitProcesses leaves channels until last, since finding their users is costly.
func (w *walk) visitProcesses() bool {
	followed := map[proc.Channel]bool{}
	for len(w.pending)+len(w.channels) > 0 {
		if len(w.pending) > 0 {
			next := w.pending[0]
			w.pending = w.pending[1:]
			if !w.visitProcess(next) {
				return false
			}
			continue
		}
		next := w.channels[0]
		w.channels = w.channels[1:]
		if !followed[next] && !w.add(w.look.Users(next)) {
			return false
		}
		followed[next] = true
	}
	return true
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
	runtime, interruptible := RuntimeOf(p), false
	for _, tid := range threads {
		sleep := w.look.Sleep(tid)
		if sleep.Kind == proc.Exited {
			continue
		}
		w.threads = append(w.threads, tid)
		if waiter := w.waiter(tid); waiter != nil && sleep.Kind != proc.Running {
			w.addWaiter(waiter)
			continue
		}
		// It has opened the file only to wait its turn, as in 'flock f cmd'. A wait for
		// another file's lock does not count: this one may be half written.
		if sleep.Flock != 0 && sleep.Flock == w.inode {
			if !w.addFlockOwners() {
				return false
			}
			continue
		}
		if runtime.isHousekeeping(sleep) {
			continue
		}
		if sleep.MayWake || sleep.AnyChild && !w.add(w.look.Children(v.pid)) {
			return false
		}
		w.add(sleep.Processes)
		w.channels, interruptible = append(w.channels, sleep.Channels...), true
	}
	if interruptible && p.CatchesChildren() {
		w.add(w.look.Children(v.pid))
	}
	return !interruptible || !mayBeAlarmed(p)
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

func (w *walk) waiter(tid int) *Request {
	w.g.mu.Lock()
	defer w.g.mu.Unlock()
	return w.g.waitingThreads[tid]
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
	pids := w.g.users(w.look, h, state.File)
	for _, pid := range pids {
		v := visit{pid: pid}
		if pid == opener.PID {
			v.opener = h.Thread.TID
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
	if job != nil || running || RuntimeOf(p).sharesPool || w.waiter(pid) != nil {
		return false
	}
	sleep := w.look.Sleep(pid)
	return sleep.MayWake && sleep.Flock == 0
}

// users returns the processes that have a hold's file open: among the opener and
// its descendants or, if none of those does, anywhere. It returns none if the hold
// may be kept by a process that cannot be seen.
func (g *Graph) users(look Look, hold *Request, file proc.File) (pids []int) {
	opener := hold.Thread.Process
	if look.Alive(opener) {
		for tree := []int{opener.PID}; len(tree) > 0; tree = append(tree[1:], look.Children(tree[0])...) {
			if look.Has(tree[0], file) {
				pids = append(pids, tree[0])
			}
		}
	} else if opener.PID == 0 || g.processes.Alive(opener) {
		return nil
	}
	if len(pids) > 0 {
		return pids
	}
	// /proc does not tell one open of a file from another, so at least one user must
	// have a descriptor that no other hold explains.
	pids = look.Users(file.Channel())
	for _, pid := range pids {
		if !slices.ContainsFunc(g.processes.Lineage(pid), func(id proc.ID) bool { return id != opener && g.Opened(id, file) && look.Has(id.PID, file) }) {
			return pids
		}
	}
	return nil
}
