package waitgraph

import (
	"slices"

	"dsfs/enq"
)

// IsFlocked reports whether the file that a request asks for is flocked by a
// process that holds it.
func (g *Graph) IsFlocked(r *Request, look Look) bool {
	g.lockIndexed()
	some := slices.Collect(g.holdsOn(r, key{}, maxSuspects))
	g.mu.Unlock()
	return slices.ContainsFunc(some, func(h *Request) bool {
		state := g.State(h)
		return state.isOpen() && slices.ContainsFunc(g.users(look, h, state), func(pid int) bool { return look.Flocked(pid, state.File) })
	})
}

// JoinLockFile notes that a request shares a lock file with those who have that
// open, and returns their holds.
func (g *Graph) JoinLockFile(r *Request) (holds []enq.Token) {
	g.lockIndexed()
	defer g.mu.Unlock()
	r.state.LockFile = true
	for h := range g.holdsOn(r, key{}, all) {
		if !h.Named {
			h.state.LockFile, holds = true, append(holds, h.Token)
		}
	}
	return holds
}

// LockFilePeers returns all the holds that share a lock file, if a request is
// inside one of them. Or else the owner of the lock could not remove the file, or
// write its pid there, once another had opened it to wait for the lock.
func (g *Graph) LockFilePeers(r *Request) (holds []enq.Token) {
	g.lockIndexed()
	defer g.mu.Unlock()
	if !slices.ContainsFunc(r.state.Inside, func(t enq.Token) bool { return g.byToken[t] != nil && g.byToken[t].state.LockFile }) {
		return nil
	}
	for h := range g.holdsOn(r, key{}, all) {
		if h.state.LockFile {
			holds = append(holds, h.Token)
		}
	}
	return holds
}
