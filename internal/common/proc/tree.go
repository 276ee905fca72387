package proc

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Children returns the pids of a process's children, in order.
func Children(pid int) (children []int) {
	for _, tid := range numbered(path(pid, "task"), 0) {
		list, _ := read(pid, "task/"+strconv.Itoa(tid)+"/children", nil) // a thread that has gone has none
		for _, field := range bytes.Fields(list) {
			children = append(children, int(number(field, 10)))
		}
	}
	slices.Sort(children)
	return children
}

// Children returns the process's children, or none if it has gone.
func (id ID) Children() (children []ID) {
	for _, pid := range Children(id.PID) {
		if st, err := ReadStat(pid); err == nil && st.Parent == id.PID {
			children = append(children, st.ID)
		}
	}
	if !id.Alive() { // its pid may be a stranger's
		return nil
	}
	return children
}

// KillDescendants kills every descendant of a process, but for the children in spare
// and theirs, and returns when none that it may signal is running. The process must
// be an anchor, or orphans escape.
func KillDescendants(pid int, spare ...ID) {
	killAll(true, func(all []Stat) []Stat {
		return descendants(all, func(st Stat) bool { return st.Parent == pid && !slices.Contains(spare, st.ID) })
	})
}

// Members says how to find the processes of a job, even if its anchor is dead.
type Members struct {
	// Marks are those of the job, and of the jobs nested in it.
	Marks []uint64
	// Known are members that may bear no mark.
	Known []ID
	// UID is the job's user. A process that they could not signal is spared.
	UID uint32
}

// Kill kills the members with their descendants, except those in spare, and
// returns when none is running.
func (m Members) Kill(spare ...ID) { m.kill(true, spare) }

// Strike is Kill, but returns once each has been sent the signal. It is for a
// caller that owes one of them an answer, without which that one cannot die.
func (m Members) Strike(spare ...ID) { m.kill(false, spare) }

func (m Members) kill(wait bool, spare []ID) {
	if !Usable() {
		return
	}
	killAll(wait, func(all []Stat) []Stat {
		found := descendants(all, func(st Stat) bool {
			return slices.Contains(m.Known, st.ID) || bears(st.PID, m.Marks)
		})
		return slices.DeleteFunc(found, func(st Stat) bool {
			status, err := ReadStatus(st.PID)
			return err != nil || m.UID != 0 && status.UID != m.UID || slices.Contains(spare, st.ID)
		})
	})
}

// KillMarked kills the members of a job of which only the mark is known.
func KillMarked(mark uint64, uid uint32) { Members{Marks: []uint64{mark}, UID: uid}.Kill() }

// descendants returns the roots and all beneath them, parents first.
func descendants(all []Stat, root func(Stat) bool) []Stat {
	var found []Stat
	children := map[int][]Stat{}
	for _, st := range all {
		if root(st) {
			found = append(found, st)
		} else {
			children[st.Parent] = append(children[st.Parent], st)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return found
}

// killAll stops victims until a look finds no new one, and only then kills them.
// So no script sees its child die and goes on to its next line, and a child that
// is forked meanwhile is still found through its parent.
func killAll(wait bool, victims func(all []Stat) []Stat) {
	stopped := map[ID]bool{}
	for pause := time.Millisecond; ; {
		var all []Stat
		for _, pid := range All() {
			if st, err := ReadStat(pid); err == nil {
				all = append(all, st)
			}
		}
		before := len(stopped)
		for _, st := range victims(all) {
			if st.PID != os.Getpid() && !stopped[st.ID] && st.signal(unix.SIGSTOP) {
				stopped[st.ID] = true
			}
		}
		if len(stopped) == 0 {
			return
		} else if len(stopped) > before {
			continue
		}
		maps.DeleteFunc(stopped, func(id ID, _ bool) bool { return !id.signal(unix.SIGKILL) })
		if !wait {
			return
		}
		time.Sleep(pause)
		pause = min(2*pause, 100*time.Millisecond)
		maps.DeleteFunc(stopped, func(id ID, _ bool) bool { return !id.Alive() })
	}
}

// signal reports whether the process is running and was sent the signal.
// FindProcess holds a pidfd, so a stranger that reuses the pid is never hit.
func (id ID) signal(sig unix.Signal) bool {
	p, err := os.FindProcess(id.PID)
	if err != nil {
		return false
	}
	defer func() { _ = p.Release() }()
	return id.Alive() && p.Signal(sig) == nil
}
