package locks

import (
	"slices"
	"strings"

	"dsfs/enq"
	"dsfs/internal/daemon/waitgraph"
)

// These methods keep the holds of open files with those files. Their caller
// holds every name concerned. A job's holds stay with the names that it gave.

// Renamed moves the holds on from, and beneath it, to the name to. With
// exchange it also moves those on to the other way.
func (s *Service) Renamed(from, to string, exchange bool) {
	s.rebindOpens([]string{from, to}, func(h *Hold, c enq.Claim) []enq.Claim {
		name := &c.RName
		if c.QName == inodeQName {
			name = &c.Label
		}
		if *name == from || *name == to {
			h.losePrivacy()
		}
		if rest, ok := beneath(from, *name); ok && (rest != "" || !h.unlinked.Load()) {
			*name = to + rest
		} else if rest, ok := beneath(to, *name); ok && exchange && (rest != "" || !h.unlinked.Load()) {
			*name = from + rest
		}
		return []enq.Claim{c}
	})
}

// OpenClaims has the claims of some holds of open files.
type OpenClaims map[enq.Token][]claimRecord

// ClaimsOfOpens returns those that an exchange of two names would change.
func (s *Service) ClaimsOfOpens(a, b string) OpenClaims {
	all := OpenClaims{}
	for _, e := range s.table.Manager().Holders(0, s.dataset(a), s.dataset(b)) {
		if h := s.find(e.Token()); h != nil && h.graphState().File.Inode != 0 {
			all[e.Token()] = claimRecords(h.Claims())
		}
	}
	return all
}

// RestoreClaims takes back an exchange that the last daemon had followed only in part.
func (s *Service) RestoreClaims(all OpenClaims) {
	for token, claims := range all {
		if h := s.find(token); h != nil {
			h.rebinding.Lock()
			_ = h.rebind(claimsOf(claims)) // it fails only if the hold has ended
			h.rebinding.Unlock()
		}
	}
}

func beneath(dir, name string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(name, dir)
	return rest, ok && (rest == "" || rest[0] == '/')
}

// Unlinked notes that a party has removed or replaced a file. Those who have it
// open go on holding its inode.
//
// A program that opened the file itself gives the name up, since it may well
// open that again, and so does one that runs it. Any other hold keeps it:
// '{ sed -i ... f; cat f; } 9>>f' means to have f for the whole block.
func (s *Service) Unlinked(f File, by Party) {
	s.rebindOpens([]string{f.Name}, func(h *Hold, c enq.Claim) []enq.Claim {
		if c.Resource != s.dataset(f.Name) || h.graphState().File.Inode != f.Inode {
			return []enq.Claim{c}
		}
		h.losePrivacy()
		if by.thread.SameProgram(h.node.Thread) || h.graphState().Runs {
			return []enq.Claim{s.InodeClaim(f, c.Mode)}
		}
		h.unlinked.Store(true)
		return s.Claims(nil, f, c.Mode)
	})
}

// Linked makes those who have a file open exclude its other names.
func (s *Service) Linked(f File) {
	s.rebindOpens([]string{f.Name}, func(h *Hold, c enq.Claim) []enq.Claim {
		if c.Resource == s.dataset(f.Name) && h.graphState().File.Inode == f.Inode {
			return s.Claims(nil, f, c.Mode)
		}
		return []enq.Claim{c}
	})
}

func (s *Service) rebindOpens(names []string, change func(*Hold, enq.Claim) []enq.Claim) {
	var wanted []enq.Resource
	for _, name := range names {
		wanted = append(wanted, s.dataset(name))
	}
	for _, e := range s.table.Manager().Holders(0, wanted...) {
		if h := s.find(e.Token()); h != nil && h.graphState().File.Inode != 0 {
			h.rebindEach(change)
		}
	}
}

func (h *Hold) rebindEach(change func(*Hold, enq.Claim) []enq.Claim) {
	h.rebinding.Lock()
	defer h.rebinding.Unlock()
	var after []enq.Claim
	before := h.Claims()
	for _, c := range before {
		after = append(after, change(h, c)...)
	}
	after = slices.Compact(after)
	if !slices.Equal(before, after) {
		_ = h.rebind(after) // it fails only if the hold has ended
	} else {
		h.save() // it may have lost its privacy or its name
	}
}

// losePrivacy notes that a file no longer has the name that its creator made up.
func (h *Hold) losePrivacy() { h.update(func(st *waitgraph.State) { st.Private = false }) }
