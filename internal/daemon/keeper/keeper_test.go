package keeper

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
)

const patience = time.Minute

// TestMain also plays the daemon and its successor, which prints what the daemon left in a pipe.
func TestMain(m *testing.M) {
	switch {
	case Summoned():
		if s, err := Succeed(); err != nil {
			fmt.Println(err)
		} else if s != nil {
			left := make([]byte, 9)
			n, _ := unix.Read(int(s.Memory.Shared().LastOpen.Load()), left)
			fmt.Println(string(left[:max(n, 0)]), s.Crashed, s.Upgraded, s.Refusal)
			s.Keeper.Dismiss()
		}
	case os.Getenv("PLAY_DAEMON") != "":
		playDaemon(os.Getenv("PLAY_DAEMON"))
	default:
		os.Exit(m.Run())
	}
}

func playDaemon(end string) {
	memory, _ := handover.Create()
	k, _ := Start(memory)
	var pipe [2]int
	_ = unix.Pipe2(pipe[:], unix.O_CLOEXEC) // after the keeper has started
	_, _ = unix.Write(pipe[1], []byte("left"))
	memory.Shared().LastOpen.Store(uint64(pipe[0]))
	if program, err := unix.Open(end, unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
		k.HandOver(program)
	}
	_ = unix.Kill(os.Getpid(), unix.SIGKILL)
}

func TestTheSuccessorHasTheDaemonsDescriptors(t *testing.T) {
	for end, want := range map[string]string{
		"crash":          "left true false <nil>\n",
		"/proc/self/exe": "left false true <nil>\n",
		"/bin/false":     "left false false it ended at its start (exit status 1)\n",
	} {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, "/proc/self/exe")
		cmd.Env, cmd.WaitDelay = append(os.Environ(), "PLAY_DAEMON="+end), patience
		output, _ := cmd.Output() // it ends when the successor does
		assert.Equal(t, want, string(output))
	}
}

func TestAKeeperIsReplacedUntilItIsDismissed(t *testing.T) {
	m := handovertest.New(t)
	k, err := Start(m)
	require.NoError(t, err)
	k.SetLog(slog.New(slog.DiscardHandler))
	first := k.PID()
	require.NoError(t, unix.Kill(first, unix.SIGKILL))
	require.Eventually(t, func() bool { return k.PID() != 0 && k.PID() != first }, patience, time.Millisecond)
	second := k.PID()
	assert.EqualValues(t, second, m.Shared().Keeper.Load())
	assert.True(t, isAtWork(proc.ID{PID: os.Getpid(), Start: m.Shared().DaemonStart.Load()}, m.Shared(), 0))
	k.Dismiss()
	assert.Equal(t, unix.ESRCH, unix.Kill(second, 0))
	k.HandOver(0) // which returns, since there is no keeper
}

func open(t *testing.T, path string) int {
	t.Helper()
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return fd
}

func TestATrialTellsWhetherABinaryCanTakeOver(t *testing.T) {
	m := handovertest.New(t)
	require.NoError(t, Try(m, open(t, "/proc/self/exe")))
	require.ErrorContains(t, Try(m, open(t, "/bin/true")), "not a dsfs")
	require.ErrorContains(t, Try(m, open(t, "/dev/null")), "fails at its start")
	require.ErrorContains(t, Try(nil, 0), "no records")
}

func TestASuccessorGoesOnItselfIfTheNewBinaryFailsButNotForEver(t *testing.T) {
	m := handovertest.New(t)
	shared := m.Shared()
	succeed := func() (*Succession, error) {
		t.Setenv(memoryEnv, strconv.Itoa(m.FD()))
		shared.Daemon.Store(1 << 23) // no process has this id
		shared.Keeper.Store(int64(os.Getpid()))
		return Succeed()
	}
	shared.Wanted.Store(int64(open(t, "/bin/false")))
	s, err := succeed()
	require.NoError(t, err)
	s.Keeper.Dismiss()
	require.ErrorContains(t, s.Refusal, "ended at its start")
	require.NoError(t, s.Complete())
	assert.Equal(t, []int64{1, 0}, []int64{shared.Takeovers.Load(), shared.Upgrades.Load()})

	for range maxFailures {
		s, err = succeed()
		require.NoError(t, err)
		s.Keeper.Dismiss()
	}
	_, err = succeed()
	require.ErrorContains(t, err, "5 daemons in a row")
}
