package undo

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/versions"
)

// visible returns the versions at or beneath the request's names that its user may read,
// by path and then newest first.
func (r *request) visible() ([]versions.Version, error) {
	var found []versions.Version
	for _, name := range r.names {
		for v, err := range r.Versions.Beneath(name) {
			if err := cmp.Or(err, r.ctx.Err()); err != nil {
				return nil, err
			}
			if r.maySee(v, name) {
				found = append(found, v)
			}
		}
	}
	slices.SortFunc(found, func(a, b versions.Version) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.ID, a.ID))
	})
	return slices.Compact(found), nil
}

// maySee reports whether the user may know of a version at or beneath a name that the user gave.
func (r *request) maySee(v versions.Version, given string) bool {
	if v.Name == given {
		return r.Versions.MayRead(r.user, v)
	}
	return r.Versions.MayList(r.user, v)
}

func (r *request) list() ([]ctl.Version, error) {
	found, err := r.visible()
	return rows(found), err
}

func rows(found []versions.Version) (rows []ctl.Version) {
	for _, v := range found {
		if v.Why != versions.Absent {
			rows = append(rows, ctl.Version{
				Path: v.Name, PathEncoded: ctl.Exact(v.Name), ID: v.ID.String(), Time: v.ID.Time(), Why: string(v.Why),
				UID: v.UID, Program: v.Program, Job: v.Job, Size: v.Size, Offset: v.Offset,
			})
		}
	}
	return rows
}

// purge removes nothing unless the user may remove all that it would.
func (r *request) purge() ([]ctl.Version, error) {
	found, err := r.visible()
	if err != nil {
		return nil, err
	}
	if r.user.UID != 0 && r.user.UID != uint32(os.Geteuid()) {
		if err := r.ownsAll(found); err != nil {
			return nil, err
		}
	}
	for _, v := range found {
		if err := r.Versions.Drop(v); err != nil {
			return nil, fmt.Errorf("cannot remove version %s of %s: %w", v.ID, ctl.Quote(v.Name), err)
		}
	}
	r.Log.Info("versions purged", "uid", r.user.UID, "paths", len(r.names), "versions", len(found))
	return rows(found), r.Versions.Sync(found...)
}

func (r *request) ownsAll(found []versions.Version) error {
	const who = "; only a version's owner, root and the user who mounted can purge it, so none was removed"
	if len(found) == 0 && len(r.names) > 0 {
		return refuse(unix.EPERM, r.names[0], "has no version of yours"+who)
	}
	for _, v := range found {
		if st, err := r.Versions.Stat(v); err == nil && st.Uid != r.user.UID && v.Why != versions.Absent {
			return refuse(unix.EPERM, v.Name, fmt.Sprintf("has a version that belongs to user %d", st.Uid)+who)
		}
	}
	return nil
}
