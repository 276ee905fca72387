package waitgraph

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"dsfs/enq"
	"dsfs/internal/common/proc"
)

// A Look is one look at the system's processes. It gives the same answer each
// time that it is asked the same thing.
type Look interface {
	// Program describes a process, unless it has gone or may not be inspected.
	Program(pid int) (proc.Program, bool)
	Getenv(pid int, name string) string
	Alive(proc.ID) bool
	Children(pid int) []int
	// Orphans returns the processes outside a process's tree that may descend from it.
	Orphans(proc.ID) []int
	// Sleep says what a thread is waiting for.
	Sleep(tid int) proc.Sleep
	// StackRoom returns how much of its stack a thread has yet to use, or 0.
	StackRoom(tid int) uint64
	// StillAsleep reports whether a thread has slept ever since Sleep saw it.
	StillAsleep(tid int) bool
	// Has reports whether a process has a file of the mount open or mapped.
	Has(pid int, file proc.File) bool
	// Flocked reports whether it has the file open with a flock(2) lock.
	Flocked(pid int, file proc.File) bool
	// Users returns the processes that have a channel. To save searching, it may
	// leave some out until Refresh has been called.
	Users(proc.Channel) []int
	// Mappers returns the processes that have a file of the mount mapped.
	Mappers(inode uint64) []int
	// Refresh reports whether an answer of Has or Users is older than one of Sleep,
	// and so may have changed before that thread went to sleep. If so it forgets them.
	Refresh() (outdated bool)
}

// A Finding is a wait that can never end.
type Finding struct {
	Waiter *Request
	// Holds are those of the waiter's own program that are in its way. There is
	// none if the wait is a deadlock between programs.
	Holds []*Request
	// Misplaced is set if the waiter is only queued, so that moving it ahead ends the wait.
	Misplaced bool
	// Probable is set if a dormant thread or an alarm could still end the self-wait.
	Probable bool
	// Starves is set if the holder may be in mid-file, and stuck only for want of a thread.
	Starves bool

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
			w := x.freshWalkFrom(token)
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

// freshWalkFrom repeats a walk until the descriptors that it follows were read
// after all its threads were seen asleep.
func (x *examination) freshWalkFrom(hold enq.Token) *walk {
	const attempts = 4
	for range attempts {
		if w := x.walkFrom(hold); w == nil || !x.look.Refresh() {
			return w
		}
		clear(x.walks)
	}
	return nil
}

// walkFrom returns all that a hold depends on, or nil if any of that can move.
func (x *examination) walkFrom(hold enq.Token) *walk {
	w := &walk{
		examination: x, seen: map[visit]bool{}, requests: map[enq.Token]bool{},
		waiters: map[*Request]bool{}, reopeners: map[int]*Request{},
	}
	if !w.addHold(hold) {
		return nil
	}
	_, state := x.g.Find(hold)
	w.inode = state.File.Inode
	start := fmt.Sprint(state.File, w.pending)
	if known, ok := x.walks[start]; ok {
		return known
	}
	if !w.run() {
		w = nil
	}
	x.walks[start] = w
	return w
}

// find prefers a change of order to a self-wait, and a self-wait to a deadlock. Each
// may clear once the milder remedy has been applied.
func (x *examination) find(start enq.Token, w *walk) Finding {
	waiters := slices.SortedFunc(maps.Keys(w.waiters), byArrival)
	for _, waiter := range waiters {
		if e := x.g.table.Find(waiter.Token); e != nil && e.OnlyQueued() {
			return Finding{Waiter: waiter, Misplaced: true}
		}
	}
	for _, hold := range slices.Concat([]enq.Token{start}, w.holds) {
		from := x.walkFrom(hold)
		if from == nil {
			return Finding{}
		}
		if !x.admits(hold) {
			continue
		}
		for _, waiter := range from.own {
			obstacles := x.g.Obstacles(waiter.Token)
			if !waiter.Named && waiter.Parent == nil && slices.Contains(obstacles, hold) && from.leadsBackTo(waiter) {
				return x.selfWait(waiter, obstacles)
			}
		}
	}
	if len(w.assumed) > 0 {
		return Finding{}
	}
	for _, waiter := range slices.Backward(waiters) {
		if slices.Contains(x.g.Obstacles(waiter.Token), start) {
			return Finding{Waiter: waiter}
		}
	}
	return Finding{}
}

// admits is false for a job or a named enqueue, whose owner asked for exclusion.
func (x *examination) admits(hold enq.Token) bool {
	h, state := x.g.Find(hold)
	return state.isOpen() && !h.Named
}

// leadsBackTo reports whether the walk met a waiter directly, and assumed nothing for another.
func (w *walk) leadsBackTo(waiter *Request) bool {
	return slices.Contains(w.own, waiter) && !slices.ContainsFunc(w.assumed, func(other *Request) bool { return other != waiter })
}

// selfWait returns the finding about those of a waiter's obstacles that lead back to it.
func (x *examination) selfWait(waiter *Request, obstacles []enq.Token) Finding {
	found := Finding{Waiter: waiter}
	for _, token := range obstacles {
		h, _ := x.g.Find(token)
		if from := x.walkFrom(token); h != nil && from != nil && x.admits(token) && from.leadsBackTo(waiter) {
			found.Holds = append(found.Holds, h)
			found.Probable = found.Probable || len(from.assumed) > 0
			found.Starves = found.Starves || x.mayStarve(h, waiter)
		}
	}
	if len(found.Holds) == 0 { // they have just been released
		return Finding{}
	}
	return found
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
