package locks

import (
	"slices"

	"dsfs/enq"
	"dsfs/internal/daemon/waitgraph"
)

// A lock file is an empty file that one of its holders has flocked. Writers pass
// its holders, and flock(2) orders them, as in '( flock -n 9 || exit ) 9>lock'.

// opensToWrite reports whether the request is one that passes the holders of a lock file.
func (h *Hold) opensToWrite() bool { return h.isCall() && h.request.Kind == Open && h.request.Writes }

// isLockFile reports whether the holds in a request's way are those of a lock file.
func (h *Hold) isLockFile(obstacles []enq.Token, look waitgraph.Look) bool {
	return h.s.isEmpty(obstacles) && h.s.graph.IsFlocked(&h.node, look)
}

// joinLockFile lets a writer past the holders of a lock file, and reports whether any was new.
func (h *Hold) joinLockFile() bool {
	peers := h.s.graph.JoinLockFile(&h.node)
	h.s.saveAll(peers)
	return h.letInside(peers)
}

// passLockFilePeers lets a request that is inside one hold of a lock file past the others.
func (h *Hold) passLockFilePeers() bool {
	return h.isCall() && h.letInside(h.s.graph.LockFilePeers(&h.node))
}

// shareLockFile reports whether any of the holds has been shared as that of a lock file.
func (s *Service) shareLockFile(holds []enq.Token) bool {
	return slices.ContainsFunc(holds, func(t enq.Token) bool {
		_, state := s.graph.Find(t)
		return state.LockFile
	})
}
