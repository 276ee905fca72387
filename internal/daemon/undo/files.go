package undo

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/versions"
)

// The values of ctl.UndoChange.Effect.
const restored, removed = "restored", "removed"

func (r *request) undoFiles() ([]ctl.UndoChange, error) {
	for _, name := range r.names {
		if err := r.mayChange(name); err != nil {
			return nil, err
		}
	}
	if r.DryRun {
		plan, err := r.plan()
		return changesOf(plan), err
	}
	hold, err := r.hold(r.names)
	if err != nil {
		return nil, err
	}
	defer hold.Release()
	plan, err := r.plan()
	if err != nil {
		return nil, err
	}
	var absent []string
	for _, v := range plan {
		defer r.Versions.Pin(v)()
		if _, err := r.Store.Stat(v.Name); missing(err) && v.Why != versions.Absent {
			absent = append(absent, v.Name)
		}
	}
	changes := changesOf(plan)
	done := &success{Reply: jsonl.Line(ctl.UndoReply{Changes: changes}), Absent: absent}
	if err := r.transact(hold, done, func(e *edit) error { return e.restoreAll(plan) }); err != nil {
		return nil, err
	}
	return changes, nil
}

// markAbsent lets a second undo remove the files that this one has put back.
func (r *request) markAbsent(names []string) {
	for _, name := range names {
		// Without the mark, a second undo only puts the same version back again.
		_, _ = r.Versions.MarkAbsent(versions.Note{Name: name, UID: r.user.UID, Program: program})
	}
}

// plan returns the version that each file is to get, by name.
func (r *request) plan() (plan []versions.Version, err error) {
	for _, name := range r.names {
		chosen, err := r.choose(name)
		if err != nil {
			return nil, err
		}
		plan = append(plan, chosen...)
	}
	slices.SortFunc(plan, func(a, b versions.Version) int { return cmp.Compare(a.Name, b.Name) })
	plan = slices.CompactFunc(plan, func(a, b versions.Version) bool { return a.Name == b.Name })
	for _, v := range plan {
		if err := cmp.Or(r.mayChange(v.Name), r.checkIdle(v.Name), r.checkWhole(v), r.checkFits(v)); err != nil {
			return nil, err
		}
	}
	return plan, nil
}

func changesOf(plan []versions.Version) (changes []ctl.UndoChange) {
	for _, v := range plan {
		change := ctl.UndoChange{Path: v.Name, PathEncoded: ctl.Exact(v.Name), Effect: restored, ID: v.ID.String()}
		if v.Why == versions.Absent {
			change.Effect, change.ID = removed, ""
		}
		changes = append(changes, change)
	}
	return changes
}

// checkWhole refuses a version that has been cut short. One may have grown, if it was
// removed while a program was writing it.
func (r *request) checkWhole(v versions.Version) error {
	st, err := r.Versions.Stat(v)
	if err == nil && (st.Size < v.Size || !is(&st, unix.S_IFREG) && !is(&st, unix.S_IFLNK)) {
		return refuse(unix.EIO, v.Name, fmt.Sprintf("has a damaged version %s, with %d of its %d bytes; choose another with --to", v.ID, st.Size, v.Size))
	}
	return cannot(v.Name, err)
}

// checkFits refuses a version that cannot take the place of what its path has now.
func (r *request) checkFits(v versions.Version) error {
	st, err := r.Store.Stat(v.Name)
	switch {
	case err == nil && !is(&st, unix.S_IFREG) && !is(&st, unix.S_IFLNK):
		return refuse(unix.EISDIR, v.Name, "is no longer a file; move what is there aside first")
	case v.Offset > 0 && (err != nil || !is(&st, unix.S_IFREG) || st.Size != v.Offset):
		return refuse(unix.EINVAL, v.Name, fmt.Sprintf("no longer has the %d bytes that version %s was appended to; read that in .ctl/versions/", v.Offset, v.ID))
	}
	return nil
}

func (e *edit) restoreAll(plan []versions.Version) error {
	for _, v := range plan {
		if err := e.restore(v); err != nil {
			return cannot(v.Name, bare(err))
		}
	}
	return nil
}

// bare drops the name of a private file from an error.
func bare(err error) error {
	if withPath, ok := errors.AsType[*fs.PathError](err); ok {
		return withPath.Err
	}
	return err
}

func (e *edit) restore(v versions.Version) error {
	if v.Why == versions.Absent {
		return e.remove(v.Name)
	}
	const all, ownersBits = 0o7777, 0o7700
	now, err := e.Store.Stat(v.Name)
	if err == nil {
		return e.putBack(v.Name, v, now.Mode|ownersBits)
	}
	mode := uint32(0o777)
	if v.Reach != versions.Public {
		mode = 0o700
	}
	if err := e.makeDirs(path.Dir(v.Name), mode); err != nil {
		return err
	}
	return e.putBack(v.Name, v, all)
}
