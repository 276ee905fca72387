package job

import (
	"fmt"
	"slices"
	"syscall"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/restart"
	"dsfs/internal/daemon/store"
)

const (
	// maxDatasets is how many one job may name.
	maxDatasets = 10_000
	// maxLabel bounds a job's name and command, which every row repeats.
	maxLabel = 1024
)

// Claims returns what a job must claim, if the user may hold it all.
func (m *Manager) Claims(u store.User, spec *ctl.JobSpec) ([]enq.Claim, error) {
	if n := len(spec.SHR) + len(spec.OLD); n > maxDatasets {
		return nil, fault.New(syscall.E2BIG, fmt.Sprintf("the job names %d datasets, and the limit is %d; hold their directory instead", n, maxDatasets))
	}
	if max(len(spec.Name), len(spec.Command)) > maxLabel {
		return nil, fault.New(syscall.E2BIG, fmt.Sprintf("a job's name may have at most %d bytes", maxLabel))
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
		}
		if resource.QName == enq.DatasetQName {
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

// claims returns all that the job must hold, with its DDs' datasets as far as
// they are known.
func (j *job) claims() ([]enq.Claim, error) {
	spec := *j.spec
	spec.SHR, spec.OLD = slices.Clip(spec.SHR), slices.Clip(spec.OLD)
	for i, dd := range spec.DDs {
		mode, list := enq.Shared, &spec.SHR
		if dd.On("").Exclusive() {
			mode, list = enq.Exclusive, &spec.OLD
		}
		var names []string
		if adds(dd) {
			names = append(names, turnOf(dd))
		}
		if j.datasets[i] != "" {
			names = append(names, j.datasets[i])
		}
		for _, name := range names {
			if err := j.m.MayHold(j.user, name, mode); err != nil {
				return nil, dd.Wrap(err) // which Claims could not name
			}
			*list = append(*list, ctl.Text(name))
		}
	}
	j.exclusive = nil
	for _, name := range spec.OLD {
		j.exclusive = append(j.exclusive, string(name))
	}
	claims, err := j.m.Claims(j.user, &spec)
	if err == nil {
		claims, err = j.withAtomicClaims(claims)
	}
	for _, name := range j.takesBack { // the user held these in the failed run, and changes them with their own rights
		claims = j.m.Locks.Claims(claims, j.m.Files.File(restart.Decode(name)), enq.Exclusive)
	}
	if err != nil || !spec.Restart {
		return claims, err
	}
	claim, err := j.restartClaim(enq.Exclusive)
	return append(claims, claim), err
}

// MayHold reports why a user may not hold a dataset.
func (m *Manager) MayHold(u store.User, name string, mode enq.Mode) error {
	if err := dataset.CheckName(name); err != nil {
		return err
	}
	if err := m.Store.MayHold(u, name, mode == enq.Exclusive); err != nil {
		return fmt.Errorf("cannot hold %s %s: %w", ctl.Quote(name), mode, err)
	}
	return nil
}
