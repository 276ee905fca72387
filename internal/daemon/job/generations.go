package job

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"syscall"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
)

// Jobs that add to a group take turns by holding this name in it. Holding the
// group itself would make them wait for the readers of every generation.
const turnName = "(+1)"

// A view is a group as a job fixed it, for itself and its steps.
type view struct {
	dataset.Fixed
	// turn is set if the job has the group's turn, so that the view stays true.
	turn bool
}

// adds reports whether the DD may add a generation to its group.
func adds(dd ctl.DD) bool { return dd.Generation != nil && *dd.Generation > 0 && dd.On("").Exclusive() }

func turnOf(dd ctl.DD) string { return path.Join(string(dd.Dataset), turnName) }

// turns returns the groups that the job may add to.
func (j *job) turns() (groups []string) {
	for _, dd := range j.spec.DDs {
		if adds(dd) && !slices.Contains(groups, string(dd.Dataset)) {
			groups = append(groups, string(dd.Dataset))
		}
	}
	return groups
}

// locate returns the dataset that each DD means at this moment. If early is set,
// it leaves empty those that cannot be known until the job has its turn.
func (j *job) locate(early bool) ([]string, error) {
	names, turns, outer := make([]string, len(j.spec.DDs)), j.turns(), j.enclosingViews()
	j.views = map[string]view{}
	for i, dd := range j.spec.DDs {
		name := string(dd.Dataset)
		if err := dataset.CheckName(name); err != nil {
			return nil, dd.Wrap(err)
		}
		if dd.Generation == nil {
			names[i] = name
			continue
		}
		v, inherited := outer[name]
		var err error
		if !inherited || !v.turn && (*dd.Generation > 0 || slices.Contains(turns, name)) {
			v, err = j.view(name, slices.Contains(turns, name), early)
			if err == nil && early && v.turn {
				continue
			}
		}
		if err == nil {
			names[i], err = v.Resolve(*dd.Generation)
		}
		if err != nil {
			return nil, dd.Wrap(err)
		}
	}
	if !early || j.spec.Locate {
		j.pinGroups()
	}
	return names, nil
}

// view reads a group once for all of a job's DDs, and lays over it what the jobs
// around this one, or the run that it restarts, have fixed.
func (j *job) view(group string, turn, early bool) (view, error) {
	if v, ok := j.views[group]; ok {
		return v, nil
	}
	now, err := j.m.Store.Group(j.user, group)
	if err != nil {
		return view{}, err
	}
	f, pinned := j.pins().get(group)
	if outer, ok := j.enclosingViews()[group]; ok {
		f.Group = outer.Group
	} else if !pinned {
		f.Group = *now
	}
	created, reads := j.usesOfGroup(group, f)
	first := 1
	if len(created) > 0 {
		first = slices.Min(created)
	}
	f = f.Adding(now, created)
	f.Group = *j.rewind(group, &f.Group, first)
	if missed := f.Missed(now, first); missed != "" && reads && len(created) > 0 && !early {
		if !j.overridden() {
			return view{}, staleError(group, missed)
		}
		f.RolledIn = now.RolledIn
	}
	j.views[group] = view{f, turn}
	return j.views[group], nil
}

// usesOfGroup returns the relative generations that the job creates in a group, and
// whether it also uses one that was there before.
func (j *job) usesOfGroup(group string, f dataset.Fixed) (created []int, reads bool) {
	for _, dd := range j.spec.DDs {
		if dd.Generation == nil || string(dd.Dataset) != group {
			continue
		}
		reads = reads || *dd.Generation <= 0
		// A DD that is old or mod means the one that an earlier step added, if any did.
		if adds(dd) && (dd.Status == dataset.New || dd.Name == "" || j.spec.Deferred || f.Added[*dd.Generation] == 0) {
			created = append(created, *dd.Generation)
		}
	}
	return created, reads
}

// overridden reports whether the job is, or is a step of, a restart that the user has
// told to take the datasets as they are.
func (j *job) overridden() bool {
	return j.restart != nil && j.restart.Overridden() || j.stepOf != nil && j.stepOf.Overridden()
}

func staleError(group, missed string) error {
	return fault.New(syscall.ESTALE, fmt.Sprintf("%s has rolled in since this job fixed (0), and a generation made from (0) would lose what it holds. "+
		"If an earlier step added it, read (+1) and create (+2). If another job did, give this job --old %s so that they take turns; "+
		"to restart it from the newest generation, give --restart-at with this step's name", ctl.Quote(missed), ctl.Quote(group+"(+1)")))
}

// enclosingViews returns the groups that the jobs around s have fixed. An outer
// job's view prevails, unless only an inner one has the turn.
func (s *session) enclosingViews() map[string]view {
	views := map[string]view{}
	for _, outer := range s.enclosing() {
		for group, v := range outer.views {
			if have, ok := views[group]; !ok || v.turn && !have.turn {
				views[group] = v
			}
		}
	}
	return views
}

// fix makes a granted job hold the generations that its DDs now mean, which may
// have changed while it waited. It reports false if one of those is busy: to
// wait for it while holding the rest could deadlock.
func (j *job) fix() (bool, error) {
	if !slices.ContainsFunc(j.spec.DDs, func(dd ctl.DD) bool { return dd.Generation != nil }) {
		return true, nil
	}
	for {
		names, err := j.locate(false)
		if err != nil || slices.Equal(names, j.datasets) {
			return true, err
		}
		j.datasets = names
		claims, err := j.claims()
		if err != nil {
			return true, err
		}
		if err := j.hold.TryBecome(claims); errors.Is(err, syscall.EAGAIN) {
			return false, nil
		} else if err != nil {
			return true, err
		}
	}
}

// rollOff deletes the generations past the limit that no one else holds.
func (j *job) rollOff() (err error) {
	for _, group := range j.turns() {
		err = errors.Join(err, j.m.Store.RollOff(j.user, group, func(name string, remove func() error) error {
			return j.hold.IfFree(j.m.Files.File(name), j.rollingOff(name, remove))
		}))
	}
	return err
}
