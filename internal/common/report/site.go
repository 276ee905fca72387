package report

import (
	"fmt"
	"slices"
	"strconv"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
)

// A site is where a report is made.
type site struct {
	system string
	// stat describes a process. It is nil where the table's pids mean nothing,
	// as in a container.
	stat func(pid int) (proc.Stat, error)
	// root is the mount point.
	root string
}

func locate(m *ctl.Mount) (site, error) {
	status, err := m.Status()
	here := site{system: status["system"], root: m.Root}
	if m.Daemon().PID != 0 {
		here.stat = proc.ReadStat
	}
	return here, err
}

// where names a row's system, unless it is this one.
func (s site) where(row ctl.Lock) string {
	if row.System == s.system {
		return ""
	}
	return " on system " + ctl.Quote(row.System)
}

// process chooses the rows of a pid. It is taken for another system's only if
// this one has no such process.
func (s site) process(subject string, rows []ctl.Lock) (Filter, error) {
	pid, _ := strconv.Atoi(subject) // too large a number is no process either
	if s.stat != nil {
		if _, err := s.stat(pid); err == nil {
			return ofProcess(s.system, pid), nil
		}
	}
	anywhere := func(row ctl.Lock) bool { return row.PID == pid || row.TID == pid }
	switch {
	case pid > 0 && slices.ContainsFunc(rows, anywhere):
		return anywhere, nil
	case s.stat == nil:
		return nil, fmt.Errorf("pid %s has no enqueue, but the table has the pids of the daemon's pid namespace, "+
			"which cannot be seen from here; name the file, or nothing to explain every wait", subject)
	}
	return nil, fmt.Errorf("there is no process %s; for a file of that name, write ./%[1]s", subject)
}
