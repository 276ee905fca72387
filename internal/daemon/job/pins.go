package job

import (
	"maps"
	"slices"
	"sync"

	"dsfs/dataset"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/restart"
)

// pins has the groups that the steps of an outermost job have used, each as it was
// fixed by its first use. The nil pins is that of a job that is inside no other.
type pins struct {
	of     *session
	mu     sync.Mutex
	groups map[string]dataset.Fixed
	record handover.Record
}

// pins returns those of the outermost job around j.
func (j *job) pins() *pins {
	outer := j.enclosing()
	if len(outer) == 0 || j.spec.Latest {
		return nil
	}
	return &outer[0].pinned
}

func (p *pins) get(group string) (f dataset.Fixed, ok bool) {
	if p == nil {
		return f, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	f, ok = p.groups[group]
	return f, ok
}

// update changes a group. If it is not fixed yet, change is given first.
func (p *pins) update(first dataset.Group, change func(dataset.Fixed) dataset.Fixed) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.groups == nil {
		p.groups = map[string]dataset.Fixed{}
	}
	f, ok := p.groups[first.Name]
	if !ok {
		f.Group = first
	}
	p.groups[first.Name] = change(f)
	p.keep()
}

// keep records the pins for a successor. The caller has p.mu.
func (p *pins) keep() { p.of.m.Memory.Save(&p.record, &pinsRecord{Of{p.of.id}, p.groups}) }

// forget is for a batch, each of whose items is a job of its own.
func (p *pins) forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.groups) > 0 {
		clear(p.groups)
		p.keep()
	}
}

// pinGroups fixes the groups that a job has used, for the later steps of the job around it.
func (j *job) pinGroups() {
	for _, v := range j.views {
		j.pins().update(v.Group, func(f dataset.Fixed) dataset.Fixed { return f })
	}
}

// pinAdded tells those later steps which generations a job has added.
func (j *job) pinAdded() {
	for i, dd := range j.spec.DDs {
		v, own := j.views[string(dd.Dataset)]
		if !own || !adds(dd) {
			continue
		}
		if _, err := j.m.Store.Stat(j.datasets[i]); err == nil {
			j.pins().update(v.Group, func(f dataset.Fixed) dataset.Fixed { return f.With(*dd.Generation, j.datasets[i]) })
		}
	}
}

// fixedGroups returns the pins for a step's record.
func (j *job) fixedGroups() map[string]dataset.Fixed {
	p, groups := j.pins(), map[string]dataset.Fixed{}
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, f := range p.groups {
		groups[restart.Encode(name)] = f
	}
	return groups
}

// fixGroupsAs gives a restart the pins that a step, which it skips, had left.
func (j *job) fixGroupsAs(groups map[string]dataset.Fixed) {
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		was := groups[name]
		was.Name = restart.Decode(name)
		j.pins().update(was.Group, func(f dataset.Fixed) dataset.Fixed {
			added := map[int]int{}
			maps.Copy(added, f.Added)
			maps.Copy(added, was.Added)
			return dataset.Fixed{Group: was.Group, Added: added}
		})
	}
}
