package locks

import (
	"slices"
	"strconv"
	"syscall"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/lockview"
)

const inodeQName = lockview.InodeQName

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

func datasets(claims []enq.Claim) (names []string) {
	for _, c := range claims {
		if c.QName == enq.DatasetQName {
			names = append(names, c.RName)
		}
	}
	return names
}

// nameOf returns the name of the dataset that a claim is on, or "".
func nameOf(c enq.Claim) string {
	switch c.QName {
	case enq.DatasetQName:
		return c.RName
	case inodeQName:
		return c.Label
	}
	return ""
}

func invalid(message string) error { return fault.New(syscall.EINVAL, message) }
