package rig

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
)

// The modes of an enqueue, as the tables spell them.
const (
	SHR = "SHR"
	OLD = "OLD"
)

// Status returns .ctl/status by key.
func (m *Mount) Status() map[string]string {
	m.tb.Helper()
	status, err := asUser(m.opts.UID, m.Ctl.Status)
	require.NoError(m.tb, err)
	return status
}

// Count returns a number from .ctl/status, such as goroutines or descriptors.
func (m *Mount) Count(key string) int {
	m.tb.Helper()
	n, err := strconv.Atoi(m.Status()[key])
	require.NoError(m.tb, err, key)
	return n
}

// Locks returns the lock table.
func (m *Mount) Locks() []ctl.Lock {
	m.tb.Helper()
	rows, err := asUser(m.opts.UID, m.Ctl.Locks)
	require.NoError(m.tb, err)
	return rows
}

// Await polls the lock table until done accepts it.
func (m *Mount) Await(what string, done func([]ctl.Lock) bool) {
	m.tb.Helper()
	var rows []ctl.Lock
	if poll(Patience, func() bool { rows = m.Locks(); return done(rows) }) {
		return
	}
	var table strings.Builder
	for _, row := range rows[:min(len(rows), 50)] {
		fmt.Fprintln(&table, row.Token, row.Resource(), row.Mode, row.State, row.Party(), row.BlockedBy)
	}
	m.tb.Fatalf("gave up waiting for %s; the table has %d rows:\n%s", what, len(rows), &table)
}

// AwaitHolders waits until an rname has exactly n holds, and returns them.
func (m *Mount) AwaitHolders(rname string, n int) []ctl.Lock {
	m.tb.Helper()
	return m.awaitRows(rname, ctl.StateOwn, n)
}

// AwaitWaiters waits until an rname has exactly n waiters, and returns them.
func (m *Mount) AwaitWaiters(rname string, n int) []ctl.Lock {
	m.tb.Helper()
	return m.awaitRows(rname, ctl.StateWait, n)
}

func (m *Mount) awaitRows(rname, state string, n int) (found []ctl.Lock) {
	m.tb.Helper()
	m.Await(fmt.Sprintf("%d %s rows for %q", n, state, rname), func(rows []ctl.Lock) bool {
		found = slices.DeleteFunc(slices.Clone(rows), func(row ctl.Lock) bool { return row.Name() != rname || row.State != state })
		return len(found) == n
	})
	return found
}

// AwaitIdle waits until the lock table is empty.
func (m *Mount) AwaitIdle() {
	m.tb.Helper()
	m.Await("an empty table", func(rows []ctl.Lock) bool { return len(rows) == 0 })
}

// Open starts a single-threaded process that opens a file to read (SHR) or to
// append (OLD), prints "held", and keeps it open until Release.
func (s Shell) Open(mode, path string) *Process {
	s.tb.Helper()
	redirect := map[string]string{SHR: "<", OLD: ">>"}[mode]
	return s.StartSh(`exec 9`+redirect+`"$1"; echo held; read -r _ || :`, path)
}

// Hold is Open, but returns only once the file is open.
func (s Shell) Hold(mode, path string) *Process {
	s.tb.Helper()
	p := s.Open(mode, path)
	p.AwaitOutput("held")
	return p
}

// AwaitWaiting waits until a process is in a queue, and returns its row.
func (m *Mount) AwaitWaiting(p *Process) (found ctl.Lock) {
	m.tb.Helper()
	m.Await(fmt.Sprintf("%q to wait", p.cmd.Args), func(rows []ctl.Lock) bool {
		if !p.Running() {
			m.tb.Fatalf("did not wait: %v", p.Wait())
		}
		i := slices.IndexFunc(rows, func(row ctl.Lock) bool { return row.PID == p.PID && row.State == ctl.StateWait })
		if i >= 0 {
			found = rows[i]
		}
		return i >= 0
	})
	return found
}

// Queue starts a command that must wait, and returns once it does.
func (m *Mount) Queue(argv ...string) *Process {
	m.tb.Helper()
	p := m.Start(argv...)
	m.AwaitWaiting(p)
	return p
}

// QueueSh is Queue for a script whose own shell must wait.
func (m *Mount) QueueSh(script string, args ...string) *Process {
	m.tb.Helper()
	return m.Queue(bash(script, args)...)
}

// Contention returns the table of contended resources.
func (m *Mount) Contention() []ctl.Contention {
	m.tb.Helper()
	rows, err := asUser(m.opts.UID, m.Ctl.Contention)
	require.NoError(m.tb, err)
	return rows
}

// Job starts dsfs run with flags, on a command that prints "held" and lasts
// until Release.
func (s Shell) Job(flags ...string) *Process {
	s.tb.Helper()
	return s.Start(slices.Concat([]string{"dsfs", "run"}, flags, []string{"--", "sh", "-c", "echo held; exec cat"})...)
}

// HoldJob is Job, but returns only once the job is granted.
func (s Shell) HoldJob(flags ...string) *Process {
	s.tb.Helper()
	p := s.Job(flags...)
	p.AwaitOutput("held")
	return p
}
