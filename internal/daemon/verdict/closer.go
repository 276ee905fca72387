// Package verdict decides how the writer of a file has ended. It saves no content
// and changes no file.
//
// The kernel reports the last close of a file without saying who made it. But it also
// reports each close(2), and each descriptor that an exit closes, and the thread waits
// for the answer. /proc then shows whether it is exiting, and how.
//
//	Write     a write under a whole or upload rule: does it stand, or must it be undone?
//	Watcher   the processes that have just closed such a file, and may be about to fail
//	Unruled   a write with no rule: has a crash left the file incomplete?
//
// The rules themselves are in tally.go and crashes.go, and make no system call.
//
// Locks are taken in this order: a Write's or an Unruled's mutex, the Watcher's. None is
// held while /proc is read.
package verdict

import (
	"fmt"
	"sync"
	"syscall"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
)

// A closer is a process that has closed a descriptor of the file.
type closer struct {
	pid  int
	name string
	proc.Ending
	// forked is set if it is a copy of its parent, such as a worker or a failed spawn.
	forked bool
	streams
}

// streams says which standard streams of a process the file is.
type streams struct{ stdout, stderr bool }

// String says who the closer is and how it has ended.
func (c closer) String() string {
	return fmt.Sprintf("pid %d (%s) %s", c.pid, ctl.Escape(c.name), c.Ending)
}

// crashed reports whether the closer dies of SIGKILL, or of a signal that dumps core.
func (c closer) crashed() bool {
	switch c.Status.Signal() {
	case syscall.SIGKILL, syscall.SIGQUIT, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGABRT, syscall.SIGBUS,
		syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGXCPU, syscall.SIGXFSZ, syscall.SIGSYS:
		return true
	}
	return false
}

// maxRemembered bounds what is kept about the processes of one write. A script may run
// any number of commands with the file as their output.
const maxRemembered = 256

// sightings remembers the streams that processes had at their latest close. A process
// that is exiting has no descriptors left in /proc.
type sightings struct {
	mu    sync.Mutex
	byPID map[int]streams
}

// describe completes what is known of a thread that is closing a file.
func (s *sightings) describe(thread proc.Closer, file proc.Inode, opener int) closer {
	pid := opener
	if !proc.IsThreadOf(thread.TID, opener) {
		pid, _ = proc.Kin(thread.TID)
	}
	c := closer{pid: pid, name: proc.Comm(pid), Ending: thread.Ending, forked: thread.Forked}
	if thread.Exiting {
		c.streams = s.last(pid, file)
		return c
	}
	output := thread.Descriptor(1)
	now := streams{stdout: output == file, stderr: thread.Descriptor(2) == file}
	c.streams = now
	if output == (proc.Inode{}) { // it may have just closed its output, as coreutils do before they exit
		c.stdout = s.last(pid, file).stdout
	}
	s.note(pid, now, opener)
	return c
}

// last returns the streams that a process was last seen with, or else those that it
// will have inherited.
func (s *sightings) last(pid int, file proc.Inode) streams {
	s.mu.Lock()
	seen, known := s.byPID[pid]
	s.mu.Unlock()
	if known {
		return seen
	}
	_, parent := proc.Kin(pid)
	return streams{stdout: proc.Descriptor(parent, 1) == file, stderr: proc.Descriptor(parent, 2) == file}
}

func (s *sightings) knows(pid int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, known := s.byPID[pid]
	return known
}

func (s *sightings) note(pid int, seen streams, opener int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byPID == nil {
		s.byPID = map[int]streams{}
	}
	if len(s.byPID) >= maxRemembered {
		s.byPID = map[int]streams{opener: s.byPID[opener]}
	}
	s.byPID[pid] = seen
}

// maxDepth is how many ancestors of a process are followed.
const maxDepth = 16

// lineOf returns a thread's process and its ancestors, up to the file's opener.
func lineOf(tid, opener int) []int {
	if proc.IsThreadOf(tid, opener) {
		return []int{opener}
	}
	pid, parent := proc.Kin(tid)
	line := []int{pid}
	for pid != opener && parent > 1 && len(line) < maxDepth {
		pid = parent
		line = append(line, pid)
		_, parent = proc.Kin(pid)
	}
	return line
}
