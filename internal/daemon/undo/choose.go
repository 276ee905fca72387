package undo

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/versions"
)

const seeVersions = "; 'dsfs versions' lists what is kept"

// choose returns the versions that undo a name which the user gave: one for a file, and
// any number for a directory.
func (r *request) choose(name string) ([]versions.Version, error) {
	kept, err := r.Versions.List(name)
	if err != nil {
		return nil, err
	}
	st, err := r.Store.Stat(name)
	isDir := err == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR
	switch {
	case isDir && r.At.IsZero():
		return nil, refuse(unix.EISDIR, name, "is a directory; name its files, or give --to TIME to put back all that it has lost since then")
	case isDir || missing(err) && len(kept) == 0 && r.ID == "":
		return r.chooseBeneath(name)
	}
	v, err := r.pick(name, kept)
	return []versions.Version{v}, err
}

func missing(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

// chooseBeneath passes over each file that has no version to suit the request.
func (r *request) chooseBeneath(dir string) (chosen []versions.Version, err error) {
	byName := map[string][]versions.Version{}
	for v, err := range r.Versions.Beneath(dir) {
		if err != nil {
			return nil, err
		}
		byName[v.Name] = append(byName[v.Name], v)
	}
	for name, kept := range byName {
		slices.SortFunc(kept, func(a, b versions.Version) int { return int(a.ID - b.ID) })
		v, err := r.pick(name, kept)
		// With no time, only a removal is undone: a file that was moved out is not wanted twice.
		wanted := !r.At.IsZero() || v.Why == versions.Removed || v.Why == versions.Disposed || v.Why == versions.Undone
		if err == nil && wanted && name != dir && r.maySee(v, dir) {
			chosen = append(chosen, v)
		}
	}
	if len(chosen) == 0 {
		return nil, r.noVersion(dir)
	}
	return chosen, nil
}

func (r *request) noVersion(name string) error {
	if !r.At.IsZero() {
		return refuse(unix.ENOENT, name, "has no version from "+r.At.Format(time.DateTime)+" that you may read: it has not changed since, or that content was not kept"+seeVersions)
	}
	return refuse(unix.ENOENT, name, "has no version that you may read; versions are kept under a rule, such as: dsfs rule add versions '*'")
}

// pick returns the one of a file's versions, which are oldest first, that the request means.
func (r *request) pick(name string, kept []versions.Version) (versions.Version, error) {
	if r.ID != "" {
		i := slices.IndexFunc(kept, func(v versions.Version) bool { return v.ID.String() == r.ID })
		if i < 0 || !r.Versions.MayRead(r.user, kept[i]) {
			return versions.Version{}, refuse(unix.ENOENT, name, "has no version "+ctl.Quote(r.ID)+" that you may read"+seeVersions)
		}
		return kept[i], nil
	}
	good := slices.DeleteFunc(slices.Clone(kept), func(v versions.Version) bool { return v.Why == versions.Failed })
	if len(good) == 0 && len(kept) > 0 && r.Versions.MayRead(r.user, kept[0]) {
		return versions.Version{}, refuse(unix.ENOENT, name, "has only the content of failed writes, which were undone already; --to ID puts one back"+seeVersions)
	}
	i := len(good) - 1
	if !r.At.IsZero() {
		// A version's ID is when it ended, so the first to end later was current then.
		i = slices.IndexFunc(good, func(v versions.Version) bool { return v.ID.Time().After(r.At) })
	}
	if i < 0 || !r.Versions.MayRead(r.user, good[i]) {
		return versions.Version{}, r.noVersion(name)
	}
	return good[i], r.checkBegan(good[i])
}

// checkBegan refuses a version that was written after the time that the request names.
func (r *request) checkBegan(v versions.Version) error {
	if r.At.IsZero() || v.Why == versions.Absent {
		return nil
	}
	st, err := r.Versions.Stat(v)
	if err != nil {
		return err
	}
	// People give times in whole seconds.
	if written := time.Unix(st.Mtim.Unix()).In(r.At.Location()); written.Truncate(time.Second).After(r.At) {
		return refuse(unix.ENOENT, v.Name, fmt.Sprintf("has no version from %s; the next was last written at %s, and --to %s puts that back",
			r.At.Format(time.DateTime), written.Format(time.DateTime), v.ID))
	}
	return nil
}
