package fs

import (
	"cmp"
	"os"
	"path"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
	"dsfs/internal/common/stuck"
	"dsfs/internal/daemon/handover"
)

// announcePatience is how long a change waits for its announcement.
const announcePatience = 100 * time.Millisecond

// An announcer tells those who watch the mount with inotify of the changes that
// the daemon makes itself: a published file, a disposition, an undone write.
//
// The kernel sends events only for calls that are made through the mount. So one
// thread makes such a call, a create or an unlink, and the filesystem recognizes
// that thread and only pretends to obey.
type announcer struct {
	mountpoint string
	device     uint64
	memory     *handover.Memory
	// news is nil if there is no such thread.
	news chan announcement
	// tid is that thread, and current what it is announcing.
	tid     atomic.Int64
	current atomic.Pointer[announcement]
}

type announcement struct {
	name    string
	removed bool
	made    chan struct{}
}

// start starts the thread, unless its requests could not be told from others.
func (a *announcer) start(mountpoint string, device uint64) {
	if mountpoint == "" || !proc.Usable() {
		return
	}
	a.mountpoint, a.device = mountpoint, device
	news, started := make(chan announcement, 1024), make(chan bool)
	go a.run(news, started)
	if <-started {
		a.news = news
	}
}

func (a *announcer) run(news <-chan announcement, started chan<- bool) {
	runtime.LockOSThread()
	if unix.Gettid() == os.Getpid() { // /proc/self/fd must go on showing the daemon's files
		defer runtime.UnlockOSThread()
		moved := make(chan bool)
		go a.run(news, moved)
		started <- <-moved
		return
	}
	if dropFiles() != nil {
		started <- false
		return
	}
	a.tid.Store(int64(unix.Gettid()))
	started <- true
	for change := range news {
		a.memory.CallMount(func() { a.pretend(&change) })
		close(change.made)
	}
}

// dropFiles gives this thread a table of descriptors of its own, with only the Go
// runtime's in it. If it had /dev/fuse open and the daemon were killed during one
// of its calls, it would wait for an answer for ever, and keep the mount hanging. Its
// copy of standard error would keep 'dsfs mount 2>&1 | cat' from ending.
func dropFiles() error {
	time.Sleep(time.Nanosecond) // the runtime opens its descriptors for the first timer
	if err := unix.Unshare(unix.CLONE_FILES); err != nil {
		return err
	}
	// The runtime's have anonymous inodes, which share a device. To list the table in /proc
	// would add a tenth of a second to a takeover with 10,000 files open.
	sample, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return err
	}
	anonymous, sampleErr := deviceOf(sample)
	_ = unix.Close(sample)
	thread, err := proc.ReadStatus(unix.Gettid())
	for fd := range thread.TableSize {
		if device, err := deviceOf(fd); err != unix.EBADF && device != anonymous {
			_ = unix.Close(fd)
		}
	}
	return cmp.Or(sampleErr, err)
}

// deviceOf returns the device of an open file. It asks no server.
func deviceOf(fd int) (uint64, error) {
	var st unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st)
	return unix.Mkdev(st.Dev_major, st.Dev_minor), err
}

// announce tells watchers that a dataset has new content, or has been removed. A
// failure costs only the event.
func (a *announcer) announce(name string, removed bool) {
	change := announcement{name: name, removed: removed, made: make(chan struct{})}
	select {
	case a.news <- change:
	default:
		return
	}
	stuck.Wait(change.made, announcePatience)
}

func (a *announcer) pretend(change *announcement) {
	dir, err := unix.Openat2(unix.AT_FDCWD, path.Join(a.mountpoint, path.Dir(change.name)),
		&unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return
	}
	defer unix.Close(dir)
	// On any other filesystem, such as the bare directory after an unmount, the call would be real.
	if device, err := deviceOf(dir); err != nil || device != a.device {
		return
	}
	a.current.Store(change)
	defer a.current.Store(nil)
	if base := path.Base(change.name); change.removed {
		_ = unix.Unlinkat(dir, base, 0)
	} else if fd, err := unix.Openat(dir, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600); err == nil {
		_ = unix.Close(fd)
	}
}

func (a *announcer) isThread(tid int) bool {
	return tid != 0 && int64(tid) == a.tid.Load() || a.memory.IsFormerCaller(tid)
}

// madeBy returns the announcement that a thread is making, or nil.
func (a *announcer) madeBy(tid uint32) *announcement {
	if a.memory.IsFormerCaller(int(tid)) { // a dead daemon's last call must not be obeyed either
		return new(announcement)
	}
	if !a.isThread(int(tid)) {
		return nil
	}
	return a.current.Load()
}
