package locks

import (
	"slices"
	"strconv"

	"dsfs/enq"
)

// inodeQName is the qname under which the names of one file exclude each
// other. No user can choose it.
const inodeQName = "\x00INODE"

// A File is a dataset as it is on disk.
type File struct {
	Name string
	// Inode is set if the file has more names than one.
	Inode uint64
}

// Claims appends the claims that hold a dataset.
func (s *Service) Claims(claims []enq.Claim, f File, mode enq.Mode) []enq.Claim {
	claims = append(claims, enq.Claim{Resource: s.dataset(f.Name), Mode: mode})
	if f.Inode != 0 {
		claims = append(claims, s.InodeClaim(f, mode))
	}
	return claims
}

// InodeClaim returns the claim that holds a file whatever its name.
func (s *Service) InodeClaim(f File, mode enq.Mode) enq.Claim {
	resource := enq.Resource{Scope: s.scope, QName: inodeQName, RName: strconv.FormatUint(f.Inode, 10)}
	return enq.Claim{Resource: resource, Mode: mode, Label: f.Name}
}

func (s *Service) dataset(name string) enq.Resource {
	return enq.Resource{Scope: s.scope, QName: enq.DatasetQName, RName: name}
}

// Named returns the resource of a named enqueue. Under qname SYSDSN it is the
// dataset, whatever the scope.
func (s *Service) Named(scope, qname, rname string) (enq.Resource, error) {
	parsed, err := enq.ParseScope(scope)
	r := enq.Resource{Scope: parsed, QName: qname, RName: rname}
	if qname == enq.DatasetQName {
		r.Scope = s.scope
	}
	if err == nil {
		err = r.Validate()
	}
	if err == nil && qname[0] == 0 {
		return r, invalid("a qname cannot begin with a zero byte")
	} else if err != nil {
		return r, invalid(err.Error())
	}
	return r, nil
}

// covers reports whether holding have is holding all of want.
func covers(have, want []enq.Claim) bool {
	return !slices.ContainsFunc(want, func(w enq.Claim) bool {
		return !slices.ContainsFunc(have, func(h enq.Claim) bool { return h.Mode >= w.Mode && h.Covers(w.Resource) })
	})
}

func overlaps(some, others []enq.Claim) bool {
	return slices.ContainsFunc(some, func(a enq.Claim) bool {
		return slices.ContainsFunc(others, func(b enq.Claim) bool { return a.Covers(b.Resource) || b.Covers(a.Resource) })
	})
}

func datasets(claims []enq.Claim) (names []string) {
	for _, c := range claims {
		if c.QName == enq.DatasetQName {
			names = append(names, c.RName)
		}
	}
	return names
}

func resources(claims []enq.Claim) []enq.Resource {
	all := make([]enq.Resource, len(claims))
	for i, c := range claims {
		all[i] = c.Resource
	}
	return all
}

func exclusive(claims []enq.Claim) bool {
	return slices.ContainsFunc(claims, func(c enq.Claim) bool { return c.Mode == enq.Exclusive })
}
