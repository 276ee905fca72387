package undo

import (
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/stamp"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
)

// A run is the stored record of what an atomic job changed. docs/format.md describes it.
type run struct {
	Ended   time.Time `json:"ended"`
	Changes []change  `json:"changes"`
	// After has each name that the run changed, as the run left it.
	After ctl.TextMap[state] `json:"after"`
}

// A change is what taking back a txn.Record needs once its transaction has ended.
type change struct {
	Op      txn.Op      `json:"op"`
	Name    ctl.Text    `json:"name"`
	To      ctl.Text    `json:"to,omitempty"`
	Dir     bool        `json:"dir,omitempty"`
	Own     bool        `json:"own,omitempty"`
	Size    int64       `json:"size,omitempty"`
	Attrs   *txn.Attrs  `json:"attrs,omitempty"`
	Version versions.ID `json:"version,omitempty"`
	// Linked means that it removed one of several names of a file that the run also changed.
	// The name would come back as a file of its own, so the others would keep the change.
	Linked bool `json:"linked,omitempty"`
}

// needsVersion reports whether taking the change back puts old content back.
func (c *change) needsVersion() bool {
	return c.Op == txn.Replaced || c.Op == txn.Updated || c.Op == txn.Removed && !c.Dir
}

// A state tells whether what is at a name has changed. It is zero if nothing is there.
type state struct {
	Mode   uint32      `json:"mode,omitempty"`
	UID    uint32      `json:"uid,omitempty"`
	GID    uint32      `json:"gid,omitempty"`
	Stamp  stamp.Stamp `json:"stamp,omitzero"`
	Target ctl.Text    `json:"target,omitempty"`
}

// leadsNowhere is missing for a name of a run, which may have given the place of a
// directory above it to a symbolic link.
func leadsNowhere(err error) bool { return missing(err) || errors.Is(err, unix.ELOOP) }

func (s *Service) stateOf(name string) (now state, err error) {
	fd, err := s.Store.OpenAt(name, unix.O_PATH, 0)
	if leadsNowhere(err) {
		return now, nil
	} else if err != nil {
		return now, err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return now, err
	}
	now = state{Mode: st.Mode, UID: st.Uid, GID: st.Gid}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		now.Stamp, err = stamp.Backing(fd)
	case unix.S_IFLNK:
		var target string
		target, err = versions.ReadLink(fd)
		now.Target = ctl.Text(target)
	}
	return now, err
}

// RecordRun stores what a named atomic job has committed, for 'dsfs undo --job'. The job
// still holds the names. If that fails, the job has no run to undo, and the log says why.
func (s *Service) RecordRun(uid uint32, job string, records []txn.Record) {
	if err := s.recordRun(uid, job, records); err != nil {
		s.Log.Warn("this run of a job cannot be taken back with 'dsfs undo --job'", "job", job, "uid", uid, "error", err)
		_ = s.Versions.DropRun(uid, job) // an earlier run must not pass for the last
	}
}

func (s *Service) recordRun(uid uint32, job string, records []txn.Record) error {
	last := run{Ended: time.Now(), After: map[ctl.Text]state{}}
	isLinked := linkedIn(records)
	for _, r := range records {
		if r.Op != txn.Listed {
			last.Changes = append(last.Changes, change{r.Op, ctl.Text(r.Name), ctl.Text(r.To), r.Dir, r.Own, r.Size, r.Attrs, r.Version, isLinked(&r)})
		}
	}
	for name := range follow(last.Changes) {
		now, err := s.stateOf(name)
		if err != nil {
			return cannot(name, err)
		}
		last.After[ctl.Text(name)] = now
	}
	text, err := json.Marshal(last)
	if err != nil {
		return err
	}
	return s.Versions.WithRoom(uid, func() error { return s.Versions.SaveRun(uid, job, text) })
}

// linkedIn returns the test for change.Linked.
func linkedIn(records []txn.Record) func(*txn.Record) bool {
	// added has the names that the run gave, and lost those that it took away.
	added, lost := map[string]bool{}, map[string]bool{}
	changedAs := map[uint64][]string{}
	for _, r := range records {
		switch r.Op {
		case txn.Created:
			added[r.Name] = added[r.Name] || !lost[r.Name]
		case txn.Removed, txn.Replaced, txn.Renamed:
			lost[r.Name] = true
		case txn.Appended, txn.Attributed: // one of these precedes any change in place
			changedAs[r.Inode] = append(changedAs[r.Inode], r.Name)
		default:
		}
	}
	return func(r *txn.Record) bool {
		names := changedAs[r.Inode]
		if r.Op != txn.Removed && r.Op != txn.Replaced || r.Inode == 0 || names == nil {
			return false
		}
		// A link of the run's own, such as a lock, does no harm if the changes were made by names that stay.
		return !added[r.Name] || slices.ContainsFunc(names, func(name string) bool { return lost[name] })
	}
}

// A fate is what a run's changes did to a name.
type fate struct {
	// changed is false for a name that only leads to others.
	changed bool
	// existed means that the name was in use before the run.
	existed bool
	// made means that the run created the directory that is there now.
	made     bool
	children map[string]*fate
}

// follow returns each name that some changes leave changed. A name in a directory that
// was renamed later is given as it is in the end.
func follow(changes []change) map[string]*fate {
	root := new(fate)
	for _, c := range changes {
		if c.Name == "" {
			continue
		}
		at := root.touch(string(c.Name), c.Op != txn.Created)
		switch c.Op {
		case txn.Created:
			at.made = c.Dir
		case txn.Removed:
			at.made = false
		case txn.Renamed:
			to := root.touch(string(c.To), false)
			// The names of a directory that was removed from there are still changed.
			at.adopt(to.children)
			to.made, to.children = at.made, at.children
			at.made, at.children = false, nil
		default:
		}
	}
	all := map[string]*fate{}
	root.collect(".", all)
	return all
}

func (f *fate) touch(name string, existed bool) *fate {
	for element := range strings.SplitSeq(name, "/") {
		if element == "." {
			break
		}
		if f.children[element] == nil {
			f.adopt(map[string]*fate{element: {}})
		}
		f = f.children[element]
	}
	if !f.changed {
		f.changed, f.existed = true, existed
	}
	return f
}

// adopt adds the children whose names are free.
func (f *fate) adopt(children map[string]*fate) {
	for element, child := range children {
		if f.children == nil {
			f.children = map[string]*fate{}
		}
		if f.children[element] == nil {
			f.children[element] = child
		}
	}
}

func (f *fate) collect(name string, all map[string]*fate) {
	if f.changed {
		all[name] = f
	}
	for element, child := range f.children {
		child.collect(path.Join(name, element), all)
	}
}

func (last *run) names() (names []string) {
	for _, name := range slices.Sorted(maps.Keys(last.After)) {
		names = append(names, string(name))
	}
	return names
}
