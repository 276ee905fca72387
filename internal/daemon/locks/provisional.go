package locks

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"dsfs/enq"
)

// A name is provisional from its first change by a job that may undo it, until the
// job ends. The job's claim on the name says so in its label, which tells what was
// there before. So every host of a sysplex knows, and the mark goes with the hold.

// Before is what a provisional name led to before its job. The zero value is nothing.
type Before struct {
	// Kind is the file's type, as in S_IFMT.
	Kind  uint32
	Owner uint32
}

// BeforeOf describes a file by its mode and owner.
func BeforeOf(mode, owner uint32) Before { return Before{mode & syscall.S_IFMT, owner} }

func (b Before) label() string {
	return strconv.FormatUint(uint64(b.Kind), 8) + " " + strconv.FormatUint(uint64(b.Owner), 10)
}

// provisionOf reports whether a claim marks its name as provisional.
func provisionOf(c enq.Claim) (before Before, marked bool) {
	kind, owner, marked := strings.Cut(c.Label, " ")
	if !marked || c.QName != enq.DatasetQName {
		return before, false
	}
	k, _ := strconv.ParseUint(kind, 8, 32) // only label writes these
	o, _ := strconv.ParseUint(owner, 10, 32)
	return Before{uint32(k), uint32(o)}, true
}

// A Provision is a provisional name.
type Provision struct {
	Name   string
	Before Before
	// Job is the hold that has marked it.
	Job enq.Token
}

// provisionOver returns a hold's mark on a name, or on the nearest directory above it.
func provisionOver(e *enq.Enqueue, r enq.Resource) (Provision, bool) {
	for _, c := range e.Over(r) {
		if before, marked := provisionOf(c); marked {
			return Provision{c.RName, before, e.Token()}, true
		}
	}
	return Provision{}, false
}

// IsProvisional reports whether the job has marked a name, or a directory above it.
func (h *Hold) IsProvisional(name string) bool {
	_, marked := provisionOver(h.entry, h.s.dataset(name))
	return marked
}

// MarkProvisional makes a name provisional until the job's release. The job, or
// a member of it, must hold the name OLD.
func (h *Hold) MarkProvisional(name string, before Before) error {
	s := h.s
	s.mu.Lock()
	if !h.marks && h.state != released {
		h.marks = true
		s.marking.Add(1)
	}
	s.mu.Unlock()
	return h.grow([]enq.Claim{{Resource: s.dataset(name), Mode: enq.Exclusive, Label: before.label()}})
}

// AnyProvisional is false only if no name is provisional.
func (s *Service) AnyProvisional() bool { return s.opts.Table != nil || s.marking.Load() > 0 }

// Provisions returns the marks on a file, on a directory above it, or on another of
// its names. There is at most one for each job, and the outermost job's is first.
func (s *Service) Provisions(f File) (found []Provision) {
	if !s.AnyProvisional() {
		return nil
	}
	name, manager := s.dataset(f.Name), s.table.Manager()
	for _, e := range manager.Writers(name, false) {
		if p, marked := provisionOver(e, name); marked {
			found = append(found, p)
		}
	}
	if f.Inode == 0 || len(found) > 0 {
		return found
	}
	inode := s.InodeClaim(f, enq.Exclusive).Resource
	for _, e := range manager.Writers(inode, false) {
		for _, c := range e.Over(inode) {
			if p, marked := provisionOver(e, s.dataset(c.Label)); marked {
				found = append(found, p)
			}
		}
	}
	return found
}

// ProvisionsIn returns the marks on the names in a directory, the outermost job's
// first. It passes over the jobs for which skip is true.
func (s *Service) ProvisionsIn(dir string, skip func(job enq.Token) bool) (found []Provision) {
	if !s.AnyProvisional() {
		return nil
	}
	for _, e := range s.table.Manager().Writers(s.dataset(dir), true) {
		if skip(e.Token()) {
			continue
		}
		for _, c := range e.Claims() {
			if before, marked := provisionOf(c); marked && path.Dir(c.RName) == dir {
				found = append(found, Provision{c.RName, before, e.Token()})
			}
		}
	}
	return found
}

// IsMember reports whether a party is a member of the job that has a token.
func (s *Service) IsMember(p Party, job enq.Token) bool {
	h := s.find(job)
	if h == nil || p.Process().PID == 0 {
		return false
	}
	return slices.Contains(s.retainers.lineageOf(p.Process()), h.graphState().Anchor())
}
