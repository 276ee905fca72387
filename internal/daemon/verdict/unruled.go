package verdict

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/mark"
	"dsfs/internal/common/proc"
)

// An Unruled gathers the evidence on one open, for writing only, of a file with no rule.
// Nearly every file is written so, and an ordinary close costs one read of /proc.
type Unruled struct {
	opener int
	// fd has the backing file open.
	fd   int
	seen sightings

	mu      sync.Mutex
	crashes crashes
	// closed is the time of the latest close.
	closed time.Time
}

// NewUnruled follows a process's open, for which fd has the backing file open.
func NewUnruled(opener, fd int) *Unruled {
	return &Unruled{opener: opener, fd: fd, crashes: crashes{opener: opener}}
}

// Emptied notes that the open has created or emptied the file, and whether that has
// destroyed any content.
func (u *Unruled) Emptied(destroyed bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.crashes.emptied = true
	u.crashes.destroyed = u.crashes.destroyed || destroyed
}

// Sync calls sync, which puts the content so far on the disk.
func (u *Unruled) Sync(sync func() error) error {
	before, statErr := u.content()
	err := sync()
	if err == nil && statErr == nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.crashes.synced = &before
	}
	return err
}

func (u *Unruled) content() (mark.Content, error) {
	var st unix.Stat_t
	err := unix.Fstat(u.fd, &st)
	return mark.ContentOf(&st), err
}

// Closed notes a thread's close of one descriptor, which the thread waits for.
func (u *Unruled) Closed(tid int, file proc.Inode) {
	switch thread := proc.ReadCloser(tid); {
	case (closer{Ending: thread.Ending}).crashed():
		u.crashed(u.seen.describe(thread, file, u.opener))
	case thread.Exiting:
	case proc.IsThreadOf(tid, u.opener):
		u.closedByOpener(thread, file)
	default:
		u.seen.describe(thread, file, u.opener)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.closed = time.Now()
}

// closedByOpener notes whether the file is the opener's standard error. The opener is a
// writer whatever its standard output is.
func (u *Unruled) closedByOpener(thread proc.Closer, file proc.Inode) {
	// A redirection closes its first descriptor before anything is written. A later close is
	// nearly always the last, and not worth a look. If it is not, the answer is unknown.
	if now, err := u.content(); err == nil && now.Size == 0 {
		u.seen.note(u.opener, streams{stderr: thread.Descriptor(2) == file}, u.opener)
	} else if !u.seen.knows(u.opener) {
		u.seen.note(u.opener, streams{stderr: true}, u.opener)
	}
}

func (u *Unruled) crashed(c closer) {
	if left, err := u.content(); err == nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.crashes.crashed(c, left)
	}
}

// Mark follows the last close. It returns the mark that the file needs, or nil.
func (u *Unruled) Mark() *mark.Mark {
	u.mu.Lock()
	defer u.mu.Unlock()
	var st unix.Stat_t
	if len(u.crashes.dead) == 0 || unix.Fstat(u.fd, &st) != nil || st.Nlink == 0 {
		return nil
	}
	c := u.crashes.culprit(mark.ContentOf(&st))
	if c == nil {
		return nil
	}
	return &mark.Mark{
		Kind: mark.Incomplete, Content: mark.ContentOf(&st), Time: u.closed.UTC(), Emptied: u.crashes.destroyed,
		PID: c.pid, Program: ctl.Text(c.name), Signal: unix.SignalName(c.Status.Signal()),
	}
}
