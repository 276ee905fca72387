package proc

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// startSleeper returns a process for the test to kill and reap.
func startSleeper(t *testing.T) *exec.Cmd {
	t.Helper()
	sleeper := exec.Command("sleep", "600")
	require.NoError(t, sleeper.Start())
	t.Cleanup(func() { _, _ = sleeper.Process.Kill(), sleeper.Wait() })
	return sleeper
}

var killedEnding = Ending{Exiting: true, Status: syscall.WaitStatus(syscall.SIGKILL)}

func TestExitOfAProcessThatIsNotYetReaped(t *testing.T) {
	sleeper := startSleeper(t)
	assert.Zero(t, ReadEnding(sleeper.Process.Pid))
	exit, err := WatchExit(sleeper.Process.Pid)
	require.NoError(t, err)
	defer exit.Stop()
	require.NoError(t, sleeper.Process.Kill())
	select {
	case <-exit.Done:
	case <-time.After(time.Minute):
		require.Fail(t, "the exit was not seen")
	}
	assert.Equal(t, killedEnding, exit.Ending)
	assert.Equal(t, killedEnding, ReadEnding(sleeper.Process.Pid))
}

func TestExitOfAProcessThatHasBeenReaped(t *testing.T) {
	sleeper, other := startSleeper(t), startSleeper(t)
	pid := sleeper.Process.Pid
	pidfd, err := unix.PidfdOpen(pid, 0)
	require.NoError(t, err)
	defer unix.Close(pidfd)
	events, noConnector := listenForExit(pid)
	defer events.close()
	require.NoError(t, other.Process.Signal(syscall.SIGTERM))
	require.Error(t, other.Wait())
	require.NoError(t, sleeper.Process.Kill())
	require.Error(t, sleeper.Wait())

	t.Log("connector:", noConnector)
	// Each source gives the status if this kernel has it, and otherwise gives nothing.
	ifKnown := map[bool]Ending{true: killedEnding}
	assert.Equal(t, ifKnown[pidfdKeepsStatus], statusOf(pid, pidfd))
	assert.Equal(t, ifKnown[noConnector == nil], events.read(), noConnector)
}

func TestAnUnreadEndingIsNoSuccess(t *testing.T) {
	assert.True(t, unreadCloser(1, unix.ETIMEDOUT).Failed())
	assert.True(t, unreadCloser(1, unix.EMFILE).Failed())
	assert.False(t, ReadCloser(0).Exiting, "a thread of another PID namespace")
	assert.Equal(t, Closer{TID: os.Getpid()}, ReadCloser(os.Getpid()))
}
