package waitgraph

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"dsfs/enq"
	"dsfs/internal/proc"
)

// A Look is one look at the system's processes. It gives the same answer each
// time that it is asked the same thing.
type Look interface {
	// Program describes a process, unless it has gone or may not be inspected.
	Program(pid int) (proc.Program, bool)
	Getenv(pid int, name string) string
	Alive(proc.ID) bool
	Children(pid int) []int
	// Sleep says what a thread is waiting for.
	Sleep(tid int) proc.Sleep
	// StillAsleep reports whether a thread has slept ever since Sleep saw it.
	StillAsleep(tid int) bool
	// Has reports whether a process has a file of the mount open or mapped.
	Has(pid int, file proc.File) bool
	// Flocked reports whether it has the file open with a flock(2) lock.
	Flocked(pid int, file proc.File) bool
	// Users returns the processes that have a channel. To save searching, it may
	// leave some out until Complete has been called.
	Users(proc.Channel) []int
	// Complete reports whether any answer of Users may have left some out.
	Complete() (changed bool)
}

// A Finding is a wait that can never end.
type Finding struct {
	Waiter *Request
	// Holds are those of the waiter's own program that are in its way. There is
	// none if the wait is a deadlock between programs.
	Holds []*Request

	// requests says of each that the proof rests on whether it was held.
	requests map[enq.Token]bool
	// findings is how many had been acted on when the look began.
	findings uint64
}

// Claim reports whether a finding still stands, and if so keeps any other that
// rests on the same requests from being claimed until Unclaim.
func (g *Graph) Claim(f Finding) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for token, held := range f.requests {
		e, r := g.table.Find(token), g.byToken[token]
		if e == nil || e.Held() != held || r != nil && r.actedOn > f.findings {
			return false
		}
	}
	f.Waiter.actedOn = math.MaxUint64
	return true
}

// Unclaim says that a finding has been acted on.
func (g *Graph) Unclaim(f Finding) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.findings++
	f.Waiter.actedOn = g.findings
}

// Examine looks for a wait that can never end, among those that are held up by
// the same holds as the given waiters. Its Waiter is nil if there is none.
//
// Acting on a finding sets things moving, so Claim it first, and look afresh
// for the next.
func (g *Graph) Examine(look Look, waiters ...*Request) Finding {
	x := &examination{g: g, look: look, walks: map[string]*walk{}}
	g.mu.Lock()
	findings := g.findings
	g.mu.Unlock()
	for _, waiter := range waiters {
		for _, token := range g.Obstacles(waiter.Token) {
			w := x.walkFrom(token)
			if w != nil && look.Complete() {
				clear(x.walks)
				w = x.walkFrom(token)
			}
			if w == nil {
				continue
			}
			if found := x.find(token, w); found.Waiter != nil && x.stillAsleep() {
				found.findings, found.requests = findings, x.requests()
				return found
			}
		}
	}
	return Finding{}
}

type examination struct {
	g    *Graph
	look Look
	// walks has the result for each starting point. Many holds may share one.
	walks map[string]*walk
}

// walkFrom returns all that a hold depends on, or nil if any of that can move.
func (x *examination) walkFrom(hold enq.Token) *walk {
	w := &walk{examination: x, seen: map[visit]bool{}, requests: map[enq.Token]bool{}, waiters: map[*Request]bool{}}
	if !w.addHold(hold) {
		return nil
	}
	start := fmt.Sprint(w.pending)
	if known, ok := x.walks[start]; ok {
		return known
	}
	if !w.run() {
		w = nil
	}
	x.walks[start] = w
	return w
}

// find prefers any self-wait to a deadlock, which may clear once that is admitted.
func (x *examination) find(start enq.Token, w *walk) Finding {
	for _, hold := range slices.Concat([]enq.Token{start}, w.holds) {
		from := x.walkFrom(hold)
		if from == nil {
			return Finding{}
		}
		if !x.admits(hold) {
			continue
		}
		for _, waiter := range from.own {
			if obstacles := x.g.Obstacles(waiter.Token); !waiter.Named && waiter.Parent == nil && slices.Contains(obstacles, hold) {
				return Finding{Waiter: waiter, Holds: x.ownHolds(waiter, obstacles)}
			}
		}
	}
	for _, waiter := range slices.Backward(slices.SortedFunc(maps.Keys(w.waiters), byArrival)) {
		if slices.Contains(x.g.Obstacles(waiter.Token), start) {
			return Finding{Waiter: waiter}
		}
	}
	return Finding{}
}

// admits is false for a job or a named enqueue, whose owner asked for exclusion.
func (x *examination) admits(hold enq.Token) bool {
	h, _ := x.g.Find(hold)
	return h != nil && h.Kind == Open && !h.Named
}

func (x *examination) ownHolds(waiter *Request, obstacles []enq.Token) (own []*Request) {
	for _, token := range obstacles {
		h, _ := x.g.Find(token)
		if from := x.walkFrom(token); h != nil && from != nil && x.admits(token) && slices.Contains(from.own, waiter) {
			own = append(own, h)
		}
	}
	return own
}

// stillAsleep reads every thread a second time. If none has run since its first
// reading, there was a moment when all slept at once, and none can wake another.
func (x *examination) stillAsleep() bool {
	checked := map[int]bool{}
	for _, w := range x.walks {
		for i := 0; w != nil && i < len(w.threads); i++ {
			if tid := w.threads[i]; !checked[tid] && !x.look.StillAsleep(tid) {
				return false
			}
			checked[w.threads[i]] = true
		}
	}
	return true
}

// requests returns all that the walks met, and whether each was held.
func (x *examination) requests() map[enq.Token]bool {
	all := map[enq.Token]bool{}
	for _, w := range x.walks {
		if w != nil {
			maps.Copy(all, w.requests)
		}
	}
	return all
}

// A walk visits all that some processes depend on. Each of its methods returns
// false as soon as it meets something that can move.
type walk struct {
	*examination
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
			if w.pending = w.pending[1:]; !w.visitProcess(next) {
				return false
			}
			continue
		}
		next := w.channels[0]
		if w.channels = w.channels[1:]; !followed[next] && !w.add(w.look.Users(next)) {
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
	interruptible := false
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
		if sleep.Kind == proc.OnFutex && hasPrefix(sleep.Name, RuntimeOf(p).housekeeping) {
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
	pids := users(w.look, h, state.File)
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
	return job == nil && !running && !RuntimeOf(p).sharesPool && w.waiter(pid) == nil && w.look.Sleep(pid).MayWake
}

// users returns the processes that have a hold's file open: among the opener and
// its descendants or, if none of those does, anywhere.
func users(look Look, hold *Request, file proc.File) (pids []int) {
	if opener := hold.Thread.Process; look.Alive(opener) {
		for tree := []int{opener.PID}; len(tree) > 0; tree = append(tree[1:], look.Children(tree[0])...) {
			if look.Has(tree[0], file) {
				pids = append(pids, tree[0])
			}
		}
	}
	if len(pids) == 0 {
		return look.Users(file.Channel())
	}
	return pids
}
