package waitgraph

import (
	"slices"

	"dsfs/enq"
	"dsfs/internal/common/proc"
)

// Family returns the holds that a request shares under a process rule: the
// opens of the claimed datasets by the processes of its lineage, and the opens inside
// those, which are its siblings'.
func (g *Graph) Family(claims []enq.Claim, lineage []proc.ID) (family []enq.Token) {
	r := &Request{Asked: claims}
	g.lockIndexed()
	defer g.mu.Unlock()
	shared := map[enq.Token]bool{}
	for _, id := range lineage {
		for h := range g.holdsOn(r, key{process: id}, all) {
			shared[h.Token] = !h.Named
		}
	}
	if len(shared) == 0 {
		return nil
	}
	isShared := func(t enq.Token) bool { return shared[t] }
	for h := range g.holdsOn(r, key{}, all) {
		if shared[h.Token] || slices.ContainsFunc(h.state.Inside, isShared) {
			family = append(family, h.Token)
		}
	}
	return family
}

// Within reports whether a thread belongs with an open's hold. It does if its
// process or an ancestor opened the file, or has a hold inside that one; if it is a
// member of a job that the hold is inside; or if it has the hold's descriptor.
func (g *Graph) Within(thread proc.Thread, hold *Request) bool {
	lineage := g.lineage(thread.Process)
	if len(lineage) == 0 {
		return false
	}
	if slices.Contains(lineage, hold.Thread.Process) {
		return true
	}
	g.lockIndexed()
	state := hold.state
	within := slices.ContainsFunc(g.jobs.Around(lineage), func(job *Request) bool { return slices.Contains(state.Inside, job.Token) })
	for _, id := range lineage {
		for _, c := range state.Claims {
			for h := range g.holds(key{process: id, resource: c.Resource}, maxSuspects) {
				within = within || slices.Contains(h.state.Inside, hold.Token)
			}
		}
	}
	g.mu.Unlock()
	return within || state.isOpen() && len(g.descriptors(thread.TID, state.File)) > 0
}

// descriptors returns a thread's opens that could be a given open of a file.
func (g *Graph) descriptors(tid int, file proc.File) []proc.Open {
	opens := g.processes.Opens(tid, Inheritable, func(inode uint64) bool { return inode == file.Inode })
	return slices.DeleteFunc(opens, func(o proc.Open) bool { return o.File != file })
}
