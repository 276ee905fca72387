package job

import (
	"errors"
	"path"
	"slices"
	"syscall"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
)

// Jobs that add to a group take turns by holding this name in it. Holding the
// group itself would make them wait for the readers of every generation.
const turnName = "(+1)"

// A view is a group as a job fixed it, for itself and its steps.
type view struct {
	*dataset.Group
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
		if !inherited || *dd.Generation > 0 && !v.turn {
			v, err = j.view(name, slices.Contains(turns, name))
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
	return names, nil
}

// view reads a group once for all of a job's DDs.
func (j *job) view(group string, turn bool) (view, error) {
	if v, ok := j.views[group]; ok {
		return v, nil
	}
	g, err := j.m.Store.Group(j.user, group)
	if err == nil {
		g = j.rewind(group, g)
	}
	j.views[group] = view{g, turn}
	return j.views[group], err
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
			return j.hold.IfFree(j.m.Files.File(name), remove)
		}))
	}
	return err
}
