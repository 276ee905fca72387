package undo

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
)

// program is what the lock table and the versions call an undo.
const program = "dsfs undo"

// hold returns once the request has OLD on some names.
func (r *request) hold(names []string) (*locks.Hold, error) {
	if r.Locks.AtomicOf(r.party) != nil {
		return nil, refuse(unix.EINVAL, program, "cannot run inside a job that may be rolled back; run it before or after the job")
	}
	var claims []enq.Claim
	for _, name := range names {
		claims = r.Locks.Claims(claims, r.Files.File(name), enq.Exclusive)
	}
	if hold := r.held; hold != nil && hold.Covers(claims) {
		r.held = nil
		return hold, nil
	}
	r.releaseInherited()
	return r.Locks.Obtain(r, locks.Request{Kind: locks.Job, Party: r.party, Claims: claims, Command: program, Writes: true})
}

// checkIdle refuses a file that is being written in spite of the hold.
func (r *request) checkIdle(name string) error {
	unguarded := r.Locks.Exempt(name) || r.Locks.Settings().OnContention == rules.ContentionObserve
	if unguarded && r.Files.InUse(name) {
		return refuse(unix.EBUSY, name, "is open for writing, and no enqueue keeps that writer out; stop it first")
	}
	return nil
}

// An edit is the transaction of one undo.
type edit struct {
	*request
	txn *txn.Txn
	// renewed has the files whose content it has changed.
	renewed map[txn.FileID]bool
}

// transact makes all the changes that work makes, or none.
func (r *request) transact(hold *locks.Hold, done *success, work func(*edit) error) error {
	t, err := r.Journal.Begin(txn.Options{
		Kind: txn.Undo, User: r.user, Program: program, Keep: true, Why: versions.Undone, Tree: true, Fence: hold.Check,
	})
	if err != nil {
		return unchanged(err)
	}
	r.note(func(kept *sessionRecord) { kept.Token, kept.Txn, kept.Success = hold.Token(), t.Ref(), nil })
	err = work(&edit{request: r, txn: t, renewed: map[txn.FileID]bool{}})
	if err == nil {
		r.note(func(kept *sessionRecord) { kept.Success = done })
	}
	if err := r.end(t, hold, err); err != nil {
		return err
	}
	r.conclude(done)
	return nil
}

// end commits a transaction, unless err is set or that fails. It returns nil if the changes stand.
func (r *request) end(t *txn.Txn, hold *locks.Hold, err error) error {
	var result txn.Result
	if err == nil {
		result, err = t.Commit()
	}
	if err != nil {
		r.settle(t, hold, func() (err error) {
			result, err = t.Rollback(r.Around)
			return err
		})
	}
	if !result.Committed {
		r.note(func(kept *sessionRecord) { kept.Success = nil })
	}
	r.settle(t, hold, t.End)
	if result.Committed {
		return nil
	}
	return unchanged(err)
}

// settle repeats a step until the transaction needs its hold no more. If the hold is lost
// or the daemon stops first, recovery takes the transaction over.
func (r *request) settle(t *txn.Txn, hold *locks.Hold, step func() error) {
	for warned := false; ; warned = true {
		err := step()
		if !errors.Is(err, txn.ErrUnfinished) {
			return
		}
		if hold.Check() != nil || r.stopping() {
			t.Abandon()
			return
		}
		if !warned {
			r.Log.Error("an undo can be neither completed nor taken back, so its files stay held", "error", err)
		}
		time.Sleep(time.Second)
	}
}

func unchanged(err error) error {
	if store.Full(err) {
		return fmt.Errorf("%w; nothing was changed, so free some room and try again", err)
	}
	return fmt.Errorf("%w; nothing was changed", err)
}

// step runs one change. The mount is told of it as of the rollback of undone.
func (e *edit) step(undone txn.Record, change func() error) error {
	if err := e.ctx.Err(); err != nil {
		return err
	}
	return e.Around(undone, change)
}

// remove takes away a file or an empty directory, if it is there.
func (e *edit) remove(name string) error {
	st, err := e.Store.Stat(name)
	if missing(err) {
		return nil
	}
	if err := cmp.Or(err, e.mayRename(name)); err != nil {
		return err
	}
	return e.step(txn.Record{Op: txn.Created, Name: name, Dir: is(&st, unix.S_IFDIR)}, func() error { return e.txn.Remove(name) })
}

func is(st *unix.Stat_t, kind uint32) bool { return st.Mode&unix.S_IFMT == kind }

// create has the user make something, other than a regular file, at a free name.
func (e *edit) create(name string, isDir bool, build func(dir int, base string) error) error {
	dir, err := e.Store.OpenAt(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return e.step(txn.Record{Op: txn.Removed, Name: name, Dir: isDir}, func() error {
		return e.txn.Create(name, func() error {
			return e.user.Do(func() error { return build(dir, path.Base(name)) })
		})
	})
}

// makeDirs makes a directory and those above it, as far as they are missing.
func (e *edit) makeDirs(name string, mode uint32) error {
	if _, err := e.Store.Stat(name); err != unix.ENOENT {
		return err
	}
	if err := e.makeDirs(path.Dir(name), mode); err != nil {
		return err
	}
	return e.create(name, true, func(dir int, base string) error {
		return unix.Mkdirat(dir, base, store.ApplyUmask(dir, mode, e.Umask))
	})
}

// putBack gives a name the content of a version. limit has the bits of the version's mode
// that the file may get.
func (e *edit) putBack(name string, v versions.Version, limit uint32) error {
	kept, err := e.Versions.Stat(v)
	if err != nil {
		return err
	}
	if is(&kept, unix.S_IFLNK) {
		return e.putLinkBack(name, v)
	}
	from, err := e.Versions.OpenContent(v, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer from.Close()
	now, err := e.Store.Stat(name)
	refusal := e.mayRename(name)
	isFile := err == nil && is(&now, unix.S_IFREG)
	switch {
	case isFile && (v.Offset > 0 || now.Nlink > 1 || !e.owns(&now) || refusal != nil):
		return e.overwrite(name, v.Offset, func(to *os.File) error { return e.copy(to, from, v.Offset) })
	case refusal != nil:
		return refusal
	}
	return e.replace(name, from, kept.Mode&limit)
}

func (e *edit) putLinkBack(name string, v versions.Version) error {
	link, err := e.Versions.OpenContent(v, unix.O_PATH)
	if err != nil {
		return err
	}
	defer link.Close()
	target, err := versions.ReadLink(int(link.Fd()))
	if err != nil {
		return err
	}
	if err := e.remove(name); err != nil {
		return err
	}
	return e.create(name, false, func(dir int, base string) error { return unix.Symlinkat(target, dir, base) })
}

// copy makes a file hold a version's content from an offset on.
func (e *edit) copy(to, from *os.File, offset int64) error {
	var st unix.Stat_t
	if err := unix.Fstat(int(from.Fd()), &st); err != nil {
		return err
	}
	need := st.Size
	if offset == 0 { // holes are then not copied
		need = min(need, st.Blocks*512)
	}
	write := func() error {
		if offset == 0 {
			return store.CopyContent(to, from, e.ctx.Err)
		}
		_, err := io.Copy(io.NewOffsetWriter(to, offset), io.NewSectionReader(from, 0, st.Size))
		if store.Full(err) {
			_ = to.Truncate(offset)
		}
		return err
	}
	return e.Versions.WithRoomFor(e.user.UID, need, func() error { return store.Spend(e.user.UID, write) })
}

// overwrite changes a file in place, from an offset on.
func (e *edit) overwrite(name string, offset int64, change func(*os.File) error) error {
	var fd int
	err := e.user.Do(func() (err error) {
		fd, err = e.Store.OpenAt(name, unix.O_RDWR|unix.O_NONBLOCK, 0)
		return err
	})
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	if err := e.txn.Write(name, fd, offset); err != nil {
		return err
	}
	return e.step(txn.Record{Op: txn.Updated, Name: name, InPlace: true}, func() error {
		// As the user, so that the file loses its set-id bits as it would by any write.
		if err := e.user.Do(func() error { return file.Truncate(offset) }); err != nil {
			return err
		}
		if err := change(file); err != nil {
			return err
		}
		return e.renew(fd)
	})
}

// replace gives a name to a copy of a version.
func (e *edit) replace(name string, from *os.File, mode uint32) error {
	dir, err := e.Store.OpenAt(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	temp, err := e.Store.CreateTemp(store.User{}, dir, 0o600)
	if err != nil {
		return err
	}
	defer temp.Discard()
	to, err := os.OpenFile(store.FDPath(temp.FD), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer to.Close()
	if err := e.copy(to, from, 0); err != nil {
		return err
	}
	if e.user.UID != 0 {
		mode &^= unix.S_ISUID | unix.S_ISGID
	}
	// An ordinary user's daemon cannot give the copy another's owner. It then stays private.
	if store.CopyMetadata(e.user, temp.FD, int(from.Fd())) != nil {
		mode &= 0o700
	}
	if err := cmp.Or(unix.Fchmod(temp.FD, mode&0o7777), e.renew(temp.FD), to.Sync()); err != nil {
		return err
	}
	return e.step(txn.Record{Op: txn.Replaced, Name: name}, func() error { return e.txn.Replace(name, temp.FD) })
}

// renew gives a file the present as its modification time, which a reflink may not have done.
func (e *edit) renew(fd int) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	e.renewed[txn.IDOf(&st)] = true
	return unix.UtimesNano(store.FDPath(fd), nil)
}
