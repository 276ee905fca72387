package undo

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
)

func (r *request) undoJob() (reply ctl.UndoReply, err error) {
	job := string(r.Job)
	uid, err := r.runOwner(job)
	if err != nil {
		return reply, err
	}
	last, text, err := r.loadRun(uid, job)
	if err != nil {
		return reply, err
	}
	names := last.names()
	r.Files.SettleNames(names)
	reply = ctl.UndoReply{Ended: last.Ended, Changes: last.effects()}
	if r.DryRun || len(names) == 0 {
		return reply, r.checkRun(last)
	}
	for _, name := range names {
		if err := r.mayChange(name); err != nil && !leadsNowhere(err) {
			return reply, err
		}
	}
	hold, err := r.hold(outermost(names))
	if err != nil {
		return reply, err
	}
	defer hold.Release()
	if _, again, _ := r.loadRun(uid, job); !bytes.Equal(again, text) {
		return reply, refuse(unix.EAGAIN, job, "ran again, or was taken back, while this undo waited; nothing was changed")
	}
	if err := r.checkRun(last); err != nil {
		return reply, err
	}
	done := &success{Reply: jsonl.Line(reply), Job: job, Owner: uid}
	return reply, r.transact(hold, done, func(e *edit) error { return e.takeBack(last.Changes) })
}

// runOwner returns whose run of a job is meant: the user's own, or for root the only one.
func (r *request) runOwner(job string) (uint32, error) {
	if r.user.UID != 0 {
		return r.user.UID, nil
	}
	owners := r.Versions.RunOwners(job)
	switch {
	case len(owners) == 0 || slices.Contains(owners, 0):
		return 0, nil
	case len(owners) > 1:
		return 0, refuse(unix.EINVAL, job, fmt.Sprintf("is a job of each of the users %d; run this as the one whose job you mean", owners))
	}
	return owners[0], nil
}

func (r *request) loadRun(uid uint32, job string) (last *run, text []byte, err error) {
	text, err = r.Versions.LoadRun(uid, job)
	if missing(err) {
		return nil, nil, refuse(unix.ENOENT, job, "has no run to take back; that needs a successful 'dsfs run --atomic --name' of yours, within --keep-time, that has not been taken back already")
	} else if err != nil {
		return nil, nil, err
	}
	last = new(run)
	if json.Unmarshal(text, last) != nil || !last.valid() {
		return nil, nil, refuse(unix.EIO, job, "has a damaged record of its last run in .dsfs/runs; put its files back by name with 'dsfs undo PATH'")
	}
	return last, text, nil
}

func (last *run) valid() bool {
	for _, c := range last.Changes {
		for _, name := range []ctl.Text{c.Name, c.To} {
			if name != "" && name != "." && dataset.CheckName(string(name)) != nil {
				return false
			}
		}
		if c.Attrs == nil && (c.Op == txn.Appended || c.Op == txn.Attributed) {
			return false
		}
	}
	return !last.Ended.IsZero() && len(last.After) == len(follow(last.Changes))
}

// outermost leaves out the names that a hold on another of them covers.
func outermost(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		for name != "." {
			name = path.Dir(name)
			if _, listed := slices.BinarySearch(names, name); listed {
				return true
			}
		}
		return false
	})
}

// effects leaves out the run's temporary files.
func (last *run) effects() (changes []ctl.UndoChange) {
	fates := follow(last.Changes)
	for _, name := range last.names() {
		change := ctl.UndoChange{Path: name, PathEncoded: ctl.Exact(name), Effect: removed}
		if fates[name] != nil && fates[name].existed {
			change.Effect = restored
		} else if last.After[ctl.Text(name)] == (state{}) {
			continue
		}
		changes = append(changes, change)
	}
	return changes
}

// checkRun names all that keeps a run from being taken back.
func (r *request) checkRun(last *run) error {
	var causes []string
	fates := follow(last.Changes)
	for _, name := range last.names() {
		now, err := r.stateOf(name)
		switch err := cmp.Or(cannot(name, err), r.checkIdle(name), r.ctx.Err()); {
		case err != nil:
			return err
		case now != last.After[ctl.Text(name)]:
			causes = append(causes, ctl.Quote(name)+" has changed since")
		case fates[name] != nil && fates[name].made:
			causes = append(causes, r.newcomers(name, fates)...)
		}
	}
	for _, c := range last.Changes {
		if c.Name == "" && c.Op != txn.Attributed {
			causes = append(causes, "the job wrote a file that it had removed")
		} else if c.Linked {
			causes = append(causes, ctl.Quote(string(c.Name))+" was a hard link, which the job removed, to a file that it changed")
		} else if _, err := r.versionOf(&c); err != nil {
			causes = append(causes, err.Error())
		}
	}
	if len(causes) == 0 {
		return nil
	}
	return fault.New(unix.ESTALE, fmt.Sprintf("the run of %s that ended at %s cannot be taken back, so nothing was changed:\n  %s\n'dsfs undo PATH' puts back single files",
		ctl.Quote(string(r.Job)), last.Ended.Local().Format(time.DateTime), strings.Join(slices.Compact(causes), "\n  ")))
}

// newcomers names what others have put in a directory that the run made.
func (r *request) newcomers(dir string, fates map[string]*fate) (causes []string) {
	var fd int
	err := r.user.Do(func() (err error) {
		fd, err = r.Store.OpenAt(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
		return err
	})
	if err != nil {
		return nil // removing the directory will fail if it is not empty
	}
	listing := os.NewFile(uintptr(fd), dir)
	defer listing.Close()
	bases, _ := listing.Readdirnames(0) // likewise
	slices.Sort(bases)
	for _, base := range bases {
		if name := path.Join(dir, base); fates[name] == nil {
			causes = append(causes, ctl.Quote(name)+" has been created since")
		}
	}
	return causes
}

// versionOf returns the version that taking a change back needs, if it needs one.
func (r *request) versionOf(c *change) (v versions.Version, err error) {
	if !c.needsVersion() {
		return v, nil
	}
	v, err = r.Versions.Find(string(c.Name), c.Version)
	if missing(err) {
		return v, refuse(unix.ENOENT, string(c.Name), "no longer has the version that the run took from it")
	} else if err != nil {
		return v, err
	}
	return v, r.checkWhole(v)
}

// takeBack reverses changes, newest first.
func (e *edit) takeBack(changes []change) error {
	kept := make([]versions.Version, len(changes))
	for i := range changes {
		v, err := e.versionOf(&changes[i])
		if err != nil {
			return err
		}
		kept[i] = v
		if v.ID != 0 {
			defer e.Versions.Pin(v)()
		}
	}
	for i, c := range slices.Backward(changes) {
		if err := e.reverse(&c, kept[i]); err != nil {
			return cannot(string(c.Name), bare(err))
		}
	}
	return nil
}

// reverse takes back one change. A transaction does not record that it removed a file of
// its own, so a name may be missing.
func (e *edit) reverse(c *change, v versions.Version) error {
	name := string(c.Name)
	switch {
	case name == "":
		return nil
	case c.needsVersion():
		return e.putBack(name, v, 0o7777)
	case c.Op == txn.Created:
		return e.remove(name)
	case c.Op == txn.Removed:
		return e.remakeDir(name, c.Attrs)
	case c.Op == txn.Renamed && c.Own: // so that it is kept under the name that users know
		return e.remove(string(c.To))
	case c.Op == txn.Renamed:
		return e.renameBack(c)
	}
	st, err := e.Store.Stat(name)
	if missing(err) {
		return nil
	}
	if err == nil && c.Op == txn.Appended && st.Size > c.Size {
		err = e.overwrite(name, c.Size, func(*os.File) error { return nil })
	}
	if err != nil {
		return err
	}
	return e.restoreAttrs(name, c.Attrs)
}

func (e *edit) renameBack(c *change) error {
	from, to := string(c.To), string(c.Name)
	if _, err := e.Store.Stat(from); missing(err) {
		return nil
	}
	if err := cmp.Or(e.mayRename(from), e.mayRename(to)); err != nil {
		return err
	}
	rename := func() error { return e.txn.Rename(from, to, unix.RENAME_NOREPLACE) }
	return e.step(txn.Record{Op: txn.Renamed, Name: to, To: from, Dir: c.Dir}, func() error {
		if c.Dir {
			return e.Journal.RenameDirectory(e.txn, from, to, false, rename)
		}
		return rename()
	})
}

func (e *edit) remakeDir(name string, old *txn.Attrs) error {
	err := e.create(name, true, func(dir int, base string) error { return unix.Mkdirat(dir, base, 0o700) })
	if err != nil || old == nil {
		return err
	}
	return e.restoreAttrs(name, old)
}

// restoreAttrs gives a file its old attributes, if it is the user's. No one else
// could have changed them, except by a write, whose effects must stay.
func (e *edit) restoreAttrs(name string, old *txn.Attrs) error {
	fd, err := e.Store.OpenAt(name, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || !e.owns(&st) {
		return err
	}
	wanted := permitted(e.user, *old, &st)
	if e.renewed[txn.IDOf(&st)] {
		wanted.Modified[0], wanted.Modified[1] = st.Mtim.Unix()
	}
	if err := e.txn.Attrs(name, fd); err != nil {
		return err
	}
	return e.step(txn.Record{Op: txn.Attributed, Name: name, Dir: is(&st, unix.S_IFDIR)}, func() error { return wanted.ApplyTo(fd) })
}

// permitted returns as much of some attributes as the owner of a file could give it.
func permitted(owner store.User, old txn.Attrs, st *unix.Stat_t) txn.Attrs {
	if owner.UID == 0 {
		return old
	}
	if old.UID != st.Uid {
		old.UID = st.Uid
		old.Mode &^= unix.S_ISUID
	}
	if old.GID != owner.GID && old.GID != st.Gid && !slices.Contains(owner.Groups, int(old.GID)) {
		old.GID = st.Gid
		old.Mode &^= unix.S_ISGID | unix.S_IRWXG // those rights were another group's
	}
	delete(old.Xattrs, "security.capability")
	return old
}
