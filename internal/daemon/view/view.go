// Package view serves the files under .ctl/ that show datasets in another shape:
// text/, where records are lines; csv/ and json/, where they are rows of fields; and
// concat/, where several datasets are one file. An open of a view takes the
// datasets' own enqueues, and has only the caller's rights to them.
//
// Locks: an open file's mutex, or its draft's, comes before its tree's. A tree's
// is never held across a call to the disk.
package view

import (
	"log/slog"
	"os"
	"slices"
	"syscall"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/whole"
)

// Files is the mount whose datasets are shown.
type Files interface {
	// File returns what must be claimed to hold a dataset.
	File(name string) locks.File
	// Change runs a step that changes a dataset, and makes the mount show the result.
	Change(name string, step func() error) error
	// JoinJob returns the transaction that a change of a dataset is to be a step of, or nil.
	JoinJob(name string) (*txn.Txn, error)
	// QueueSurvivor reports whether a process that an earlier daemon let in still
	// has a dataset. The caller must then give up its hold, and queue afresh.
	QueueSurvivor(name string, mode enq.Mode) (bool, error)
	// CheckReadable fails if a crashed writer has left a dataset incomplete, for a reader
	// that asked for it at a time.
	CheckReadable(name string, asked time.Time) error
	// Settle returns once every close(2) that has returned has been handled.
	Settle()
	Verdicts
}

// Options say what the views show.
type Options struct {
	Store *store.Store
	Locks *locks.Service
	Files Files
	// Writes makes a write through the text view all or nothing.
	Writes *whole.Journal
	// Activity, which may be nil, hears of the datasets that views are opened on.
	Activity *activity.Tracker
	Log      *slog.Logger
	// Mountpoint is the absolute path of the mount.
	Mountpoint string
}

// These can happen to a dataset that is exempt, or through a program that is inside its hold.
var (
	errMoved  = fault.New(syscall.ESTALE, "it was removed, renamed or replaced while the view was open")
	errShrank = fault.New(syscall.EIO, "it was cut short while the view was open")
)

// identity is the Inode of every view. A view stays the same file however its
// datasets are replaced, so that a hold can be matched to a descriptor by its number.
const identity = 1

func writes(flags int) bool { return flags&(syscall.O_ACCMODE|syscall.O_TRUNC) != syscall.O_RDONLY }

// hold waits for the enqueues of an open of the view at a path below .ctl/.
// The hold is nil if all the datasets are exempt.
func (o Options) hold(call vfile.Call, path, names []string, flags int) (*locks.Hold, error) {
	mode, user := enq.Shared, call.Caller().User()
	if writes(flags) {
		mode = enq.Exclusive
	}
	// One who may not open a dataset must not get a place in its queue.
	for _, name := range names {
		if err := o.Store.MayHold(user, name, writes(flags)); err != nil {
			return nil, err
		}
	}
	party := o.Locks.Describe(call.Caller())
	for _, name := range names {
		o.Activity.Note(party.Actor(), activity.UseOf(flags), name)
	}
	names = slices.DeleteFunc(names, o.Locks.Exempt)
	if len(names) == 0 {
		return nil, nil
	}
	r := locks.Request{Kind: locks.Open, Party: party, Writes: writes(flags), Flags: flags}
	for _, name := range names {
		r.Claims = o.Locks.Claims(r.Claims, o.Files.File(name), mode)
	}
	asked := time.Now()
	for {
		hold, err := o.Locks.Obtain(call, r)
		if err != nil {
			return nil, err
		}
		found, err := o.queueSurvivor(names, mode)
		if err == nil && mode == enq.Shared {
			err = o.checkReadable(names, asked)
		}
		if err == nil && !found {
			hold.Opened(vfile.Info{Inode: identity}.Number(path), flags)
			return hold, nil
		}
		hold.Release()
		if err != nil {
			return nil, err
		}
	}
}

func (o Options) queueSurvivor(names []string, mode enq.Mode) (found bool, err error) {
	for _, name := range names {
		found, err = o.Files.QueueSurvivor(name, mode)
		if found || err != nil {
			break
		}
	}
	return found, err
}

func (o Options) checkReadable(names []string, asked time.Time) error {
	for _, name := range names {
		if err := o.Files.CheckReadable(name, asked); err != nil {
			return err
		}
	}
	return nil
}

func release(hold *locks.Hold) {
	if hold != nil {
		hold.Release()
	}
}

// open opens a dataset as the user, and returns its size. It must be a regular file.
func (o Options) open(u store.User, name string, access int) (_ *os.File, size int64, err error) {
	var fd int
	err = u.Do(func() (err error) {
		// O_NONBLOCK keeps a FIFO that has been swapped in from hanging the open.
		fd, err = o.Store.OpenAt(name, access|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	var st syscall.Stat_t
	err = syscall.Fstat(fd, &st)
	if err == nil && st.Mode&syscall.S_IFMT != syscall.S_IFREG {
		err = syscall.EINVAL
	}
	if err != nil {
		_ = syscall.Close(fd)
		return nil, 0, err
	}
	return os.NewFile(uintptr(fd), name), st.Size, nil
}
