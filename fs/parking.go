package fs

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"dsfs/internal/fusedev"
	"dsfs/internal/locks"
	"dsfs/internal/proc"
)

const (
	// parkingTick is how often a parked call's thread is looked at.
	parkingTick = 5 * time.Millisecond
	// parkingRun is how long a thread may run on before its grant is dropped. It
	// is processor time, since on a busy machine a retry can be seconds in coming.
	parkingRun = 200 * time.Millisecond
	// parkingLife is how long a grant is kept for a thread that is held up.
	parkingLife = 10 * time.Second
	// maxMisses is more failed lookups than any one call makes.
	maxMisses = 8
)

// A parked call is one that was answered ESTALE, and whose retry is expected.
// The retry may never come: the walk can fail, say because the file has gone.
type parked struct {
	parking *parking
	op      *operation
	// hold is nil if the name is exempt.
	hold *locks.Hold

	// The rest is guarded by the parking's mu.
	// inTransit is set until the call has reached the GETATTR where it waits.
	inTransit bool
	// walked is set once the thread has looked up the name of the call's node.
	walked bool
	// visits counts the thread's requests in hand, and lastSeen is when one ended.
	visits   int
	lastSeen time.Time
	// asleep is set if the thread was idle at the last look.
	asleep bool
	timer  *time.Timer
	// runLimit is the thread's processor time at the first look, plus parkingRun.
	runLimit time.Duration
	// misses counts the thread's failed lookups.
	misses int
}

// isOf reports whether op is this call's retry.
func (p *parked) isOf(op *operation) bool {
	return p != nil && p.op.opcode == op.opcode && p.op.at == op.at
}

// parking holds the parked calls, by thread.
type parking struct {
	conn *fusedev.Conn
	// count and inTransit spare other requests the lock.
	count, inTransit atomic.Int32

	mu    sync.Mutex
	calls map[int]*parked
}

// park keeps a call's place in the queue, or its grant, for its retry.
func (k *parking) park(op *operation, hold *locks.Hold) {
	if op.caller.TID == 0 {
		release(hold)
		return
	}
	op.parked = nil
	waits := hold != nil && hold.Waiting()
	release(k.add(&parked{op: op, hold: hold, parking: k, inTransit: waits, lastSeen: time.Now()}))
	if waits {
		for _, n := range op.waitsAt {
			k.conn.ExpireAttributes(n.id)
		}
	}
}

// add returns the hold of any call that the thread had parked before.
func (k *parking) add(p *parked) (displaced *locks.Hold) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.calls == nil {
		k.calls = map[int]*parked{}
	}
	if old := k.calls[p.op.caller.TID]; k.remove(old) {
		displaced = old.hold
	}
	k.calls[p.op.caller.TID] = p
	k.count.Add(1)
	if p.inTransit {
		k.inTransit.Add(1)
	}
	p.timer = time.AfterFunc(parkingTick, func() { k.look(p, true) })
	return displaced
}

// remove reports whether p was still parked. The caller has mu.
func (k *parking) remove(p *parked) bool {
	if p == nil || k.calls[p.op.caller.TID] != p {
		return false
	}
	delete(k.calls, p.op.caller.TID)
	p.timer.Stop()
	k.count.Add(-1)
	if p.inTransit {
		p.inTransit = false
		k.inTransit.Add(-1)
	}
	return true
}

// claim takes whatever a thread has parked.
func (k *parking) claim(tid int) *parked {
	return k.take(tid, func(*parked) bool { return true })
}

// arrive takes a thread's call if it is to wait at a node.
func (k *parking) arrive(tid int, id uint64) *parked {
	return k.take(tid, func(p *parked) bool {
		return p.inTransit && slices.ContainsFunc(p.op.waitsAt, func(n *node) bool { return n.id == id })
	})
}

func (k *parking) take(tid int, wanted func(*parked) bool) *parked {
	if k.count.Load() == 0 {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if p := k.calls[tid]; p != nil && wanted(p) && k.remove(p) {
		return p
	}
	return nil
}

// lookedUp notes a thread's lookup of a name.
func (k *parking) lookedUp(tid int, base string) {
	if k.count.Load() == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if p := k.calls[tid]; p != nil && p.op.via == base {
		p.walked = true
	}
}

// missed notes a failed lookup. A thread that polls for the file that it found
// gone seems to be on its way, and would keep out whoever is to make it again.
func (k *parking) missed(tid int) {
	if p := k.take(tid, func(p *parked) bool { p.misses++; return p.misses > maxMisses }); p != nil {
		release(p.hold)
	}
}

// isRenaming reports whether a thread is on its way back to a rename or removal.
func (k *parking) isRenaming(tid int) bool {
	if k.count.Load() == 0 {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	p := k.calls[tid]
	return p != nil && p.op.renames
}

// visit notes that a request from a thread is in hand, until leave.
func (k *parking) visit(tid int) *parked {
	if k.count.Load() == 0 {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	p := k.calls[tid]
	if p != nil {
		p.visits++
	}
	return p
}

func (p *parked) leave() {
	if p != nil {
		p.parking.mu.Lock()
		defer p.parking.mu.Unlock()
		p.visits--
		p.lastSeen, p.asleep = time.Now(), false
	}
}

// sweep drops the calls of threads that have ended.
func (k *parking) sweep() {
	if k.count.Load() == 0 {
		return
	}
	k.mu.Lock()
	calls := slices.Collect(maps.Values(k.calls))
	k.mu.Unlock()
	for _, p := range calls {
		k.look(p, false)
	}
}

// look drops a call if its retry cannot be coming. A thread on its way is
// running, or waiting for a directory's lock, or asleep on a request of ours.
func (k *parking) look(p *parked, timed bool) {
	st, err := proc.ReadStat(p.op.caller.TID)
	gone := err != nil || st.State == 'Z' || st.State == 'X'
	// The answer that sends it on its way may itself be yet to go out.
	asleep := timed && (st.State == 'T' || st.State == 'S' && k.conn.Idle() && !proc.AwaitsFUSE(st.PID))
	ran := proc.RunTime(p.op.caller.TID)

	k.mu.Lock()
	if k.calls[p.op.caller.TID] != p {
		k.mu.Unlock()
		return
	}
	drop := gone
	if timed {
		if st.State == 'D' {
			p.lastSeen = time.Now()
		}
		p.runLimit = cmp.Or(p.runLimit, ran+parkingRun)
		drop = gone || ran > p.runLimit || p.visits == 0 && (asleep && p.asleep || time.Since(p.lastSeen) > parkingLife)
		p.asleep = asleep && p.visits == 0
		p.timer.Reset(parkingTick)
	}
	hold := p.hold
	drop = drop && k.remove(p)
	k.mu.Unlock()
	if drop {
		release(hold)
	}
}
