package jobs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// The next job must find the dataset still, though the killed one had writers
// that had left its process group, its session and its family.
func TestKillingTheWrapperLeavesNoUnprotectedWriter(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		p := held(m.Shell, job("--old f", `
			loop='echo $$ >>pids; while :; do echo x >>f; sleep 0.01; done'
			sh -c "$loop" & (setsid sh -c "$loop" &)
			echo $$ >>pids; until [ $(wc -l <pids) = 3 ]; do sleep 0.01; done; echo held; wait`)...)
		next := m.Queue(job("--old f", `for pid in $(cat pids); do grep -s '^State:.[^ZX]' /proc/$pid/status || :; done`)...)
		p.Kill()
		assert.Empty(t, next.Wait().OK())
		assert.Empty(t, m.Locks())
	})
}

func TestKillingTheCommandEndsTheJob(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		p := held(m.Shell, job("--old f", `exec 9>f; echo part >&9; echo $$ held; read -r`)...)
		next := m.Queue("cat", "f")
		require.NoError(t, unix.Kill(printedPID(t, p), unix.SIGKILL))
		p.Wait().Exits(137)
		next.Wait().Exits(1, "Owner died")
		assert.Empty(t, m.Locks())
	})
}

func TestOpenThatOutlivesTheJobStaysProtected(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Run("mkfifo", "go").OK()
		m.Run(job("--old f", `exec 9>f; { read -r <go; echo late >&9; } &`)...).OK()
		next := m.Queue(job("--old f", "cat f")...)
		m.Sh(`echo >go`).OK()
		assert.Equal(t, "late\n", next.Wait().OK())
	})
}

func TestKillingAWaiterLetsThoseBehindItGo(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Hold(rig.OLD, "a")
	waiter, behind := m.Queue(job("--old a --old b", ": >ran")...), m.Queue(job("--old b", ":")...)
	waiter.Kill()
	behind.Wait().OK()
	assert.Len(t, m.Locks(), 1)
	assert.NoFileExists(t, m.Path("ran"))
}

func TestKillingANestedWrapperSparesTheOuterJob(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	outer := held(m.Shell, job("--old f", `dsfs run --old g -- sh -c 'echo $PPID held; exec cat' || echo "inner $?"; read -r`)...)
	require.NoError(t, unix.Kill(printedPID(t, outer), unix.SIGKILL))
	outer.AwaitOutput("inner 137")
	m.AwaitHolders("g", 0)
	m.AwaitHolders("f", 1)
	outer.Proceed()
	outer.Wait().OK()
}

func TestKillingTheOuterWrapperEndsNestedJobs(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	outer := held(m.Shell, job("--old f", `dsfs run --old g -- sh -c '(setsid sh -c "echo \$\$ held; exec sleep 600" &); sleep 600'; :`)...)
	outer.Kill()
	m.AwaitIdle()
	assert.False(t, rig.Alive(printedPID(t, outer)))
}
