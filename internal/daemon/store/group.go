package store

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Many small commits at once would each wait for the disk several times. So callers that
// find others flushing form a group, for which one syncfs does the work of all their fsyncs.
const (
	// crowd is how many others must be flushing for a caller to join a group.
	crowd = 2
	// groupTime is how long a group takes in members.
	groupTime = 5 * time.Millisecond
	// slowFlush is how long a shared flush may take before newcomers stop waiting for it.
	slowFlush = 250 * time.Millisecond
	// maxUnwritten is the most that the host may have waiting for its disks, in KiB. syncfs
	// waits for everyone's writes, and a small commit must not wait for a large copy.
	maxUnwritten = 32 << 10
)

// Flush makes durable what alone would: changes that have already been made, all in the
// filesystem of the file that fd has open. It calls alone unless a shared flush has done that.
// With moreComing, the caller waits a moment for others even if it has found none.
func (s *Store) Flush(fd int, moreComing bool, alone func() error) error {
	others := s.flushing.Add(1) - 1
	defer s.flushing.Add(-1)
	if (others >= crowd || moreComing) && s.volume.has(fd) && s.groups.join(s.volume) {
		return nil
	}
	return alone()
}

// A disk is what a group flushes.
type disk interface {
	// isQuiet reports whether flush would be quick.
	isQuiet() bool
	flush() error
}

// flushGroups has the callers that share flushes.
type flushGroups struct {
	// failed is set once a shared flush has failed. That does not say whose data was lost,
	// and the next would not fail again, so from then on each caller flushes its own.
	failed atomic.Bool
	// running is when the shared flush that is under way began, or nil.
	running atomic.Pointer[time.Time]

	mu sync.Mutex
	// latest is the newest group, or nil.
	latest *flushGroup
}

type flushGroup struct {
	// begun is guarded by mu. A flush that has begun may miss a later change.
	begun bool
	// flushed is valid once done is closed.
	flushed bool
	done    chan struct{}
}

// join reports whether a flush of the disk has begun since the call, and has succeeded.
func (all *flushGroups) join(d disk) (flushed bool) {
	if since := all.running.Load(); since != nil && time.Since(*since) > slowFlush {
		return false
	}
	all.mu.Lock()
	previous := all.latest
	if previous != nil && !previous.begun {
		all.mu.Unlock()
		<-previous.done
		return previous.flushed
	}
	g := &flushGroup{done: make(chan struct{})}
	all.latest = g
	all.mu.Unlock()

	defer close(g.done)
	quiet := !all.failed.Load() && d.isQuiet()
	if quiet {
		time.Sleep(groupTime)
	}
	if previous != nil { // it may be about to take the error of one of this group's files
		<-previous.done
	}
	all.mu.Lock()
	g.begun = true
	all.mu.Unlock()
	if quiet && !all.failed.Load() {
		all.running.Store(new(time.Now()))
		g.flushed = d.flush() == nil
		all.running.Store(nil)
		all.failed.Store(!g.flushed)
	}
	return g.flushed
}

// A volume is the store's filesystem, if syncfs is known to be sound and cheap there.
type volume struct {
	// dir is nil if it is not. It serves nothing else, since syncfs reports an error
	// only once to each open file.
	dir    *os.File
	device uint64
}

func openVolume(private *os.Root) volume {
	dir, err := private.Open(".")
	if err != nil {
		return volume{}
	}
	var fs unix.Statfs_t
	var st unix.Stat_t
	known := unix.Fstatfs(int(dir.Fd()), &fs) == nil && unix.Fstat(int(dir.Fd()), &st) == nil
	if !known || fs.Type != unix.EXT4_SUPER_MAGIC && fs.Type != unix.XFS_SUPER_MAGIC {
		_ = dir.Close()
		return volume{}
	}
	return volume{dir, st.Dev}
}

func (v volume) close() {
	if v.dir != nil {
		_ = v.dir.Close()
	}
}

func (v volume) has(fd int) bool {
	var st unix.Stat_t
	return v.dir != nil && unix.Fstat(fd, &st) == nil && st.Dev == v.device
}

func (volume) isQuiet() bool {
	meminfo, _ := os.ReadFile("/proc/meminfo") // then nothing is found in it
	_, rest, _ := bytes.Cut(meminfo, []byte("\nDirty:"))
	var dirty, writeback int64
	_, err := fmt.Sscanf(string(rest), "%d kB\nWriteback: %d", &dirty, &writeback)
	return err == nil && dirty+writeback <= maxUnwritten
}

func (v volume) flush() error {
	if err := unix.Syncfs(int(v.dir.Fd())); err != nil {
		return err
	}
	// Before Linux 5.17, syncfs hides a failure of the filesystem's own journal. And ext4
	// with no journal writes its last blocks after syncfs has flushed the disk's cache.
	return v.dir.Sync()
}
