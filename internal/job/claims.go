package job

import (
	"fmt"
	"syscall"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/ctl"
)

const (
	// maxDatasets is how many one job may name.
	maxDatasets = 10_000
	// maxLabel bounds a job's name and command, which every row repeats.
	maxLabel = 1024
)

// Claims returns what a job must claim, if the user may hold it all.
func (m *Manager) Claims(u dataset.User, spec *ctl.JobSpec) ([]enq.Claim, error) {
	if n := len(spec.SHR) + len(spec.OLD); n > maxDatasets {
		return nil, failure(syscall.E2BIG, fmt.Sprintf("the job names %d datasets, and the limit is %d; hold their directory instead", n, maxDatasets))
	}
	if max(len(spec.Name), len(spec.Command)) > maxLabel {
		return nil, failure(syscall.E2BIG, fmt.Sprintf("a job's name may have at most %d bytes", maxLabel))
	}
	var claims []enq.Claim
	names := [...][]ctl.Text{enq.Shared: spec.SHR, enq.Exclusive: spec.OLD}
	if e := spec.Enqueue; e != nil {
		mode := enq.Exclusive
		if e.Shared {
			mode = enq.Shared
		}
		resource, err := m.Locks.Named(e.Scope, string(e.QName), string(e.RName))
		if err != nil {
			return nil, err
		} else if resource.QName == enq.DatasetQName {
			names[mode] = append(names[mode], e.RName)
		} else {
			claims = append(claims, enq.Claim{Resource: resource, Mode: mode})
		}
	}
	seen := map[ctl.Text]bool{}
	for _, mode := range []enq.Mode{enq.Exclusive, enq.Shared} {
		for _, name := range names[mode] {
			if seen[name] {
				continue
			}
			seen[name] = true
			if err := m.MayHold(u, string(name), mode); err != nil {
				return nil, err
			}
			claims = m.Locks.Claims(claims, m.Files.File(string(name)), mode)
		}
	}
	return claims, nil
}

// MayHold reports why a user may not hold a dataset.
func (m *Manager) MayHold(u dataset.User, name string, mode enq.Mode) error {
	if err := dataset.CheckName(name); err != nil {
		return err
	}
	if err := m.Store.MayHold(u, name, mode == enq.Exclusive); err != nil {
		return fmt.Errorf("cannot hold %s %s: %w", ctl.Quote(name), mode, err)
	}
	return nil
}
