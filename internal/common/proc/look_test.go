package proc

import (
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newLook() *Look { return (&Inspector{Device: func() uint64 { return 0 }}).Look() }

// asleep starts a script, and returns once it sleeps in the way that is wanted.
func asleep(t *testing.T, script string, wanted func(Sleep) bool) (pid int, input io.Writer) {
	t.Helper()
	cmd := exec.Command("bash", "-c", script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	pid = cmd.Process.Pid
	t.Cleanup(func() {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	awaitSleep(t, pid, wanted)
	return pid, input
}

func awaitSleep(t *testing.T, pid int, wanted func(Sleep) bool) {
	t.Helper()
	require.Eventually(t, func() bool {
		look := newLook()
		return wanted(look.Sleep(pid)) && look.StillAsleep(pid)
	}, 30*time.Second, time.Millisecond)
}

func readsAPipe(s Sleep) bool { return !s.MayWake && len(s.Channels) == 1 }

func TestSleepNamesWhatCouldEndIt(t *testing.T) {
	for script, wanted := range map[string]func(Sleep) bool{
		"read -r":        readsAPipe,
		"sleep 600; :":   func(s Sleep) bool { return !s.MayWake && s.AnyChild },
		"exec sleep 600": func(s Sleep) bool { return s.MayWake && s.Name == "sleep" },
	} {
		t.Run(script, func(t *testing.T) { asleep(t, script, wanted) })
	}
}

func TestLookNoticesAThreadThatHasRun(t *testing.T) {
	pid, input := asleep(t, "read -r; read -r", readsAPipe)
	look := newLook()
	before := look.Sleep(pid)
	_, err := io.WriteString(input, "\n")
	require.NoError(t, err)
	awaitSleep(t, pid, func(s Sleep) bool { return readsAPipe(s) && s.switches != before.switches })
	assert.False(t, look.StillAsleep(pid))
}

// A process that is found by its descriptors may fork before it is seen asleep.
func TestUsersAreSoughtAgainAfterALaterSleep(t *testing.T) {
	pid, _ := asleep(t, "read -r", readsAPipe)
	look := newLook()
	pipe := look.Sleep(pid).Channels[0]
	assert.Equal(t, []int{os.Getpid()}, look.Users(pipe))
	assert.False(t, look.Refresh())

	look.Sleep(os.Getpid())
	assert.True(t, look.Refresh())
	assert.Equal(t, []int{os.Getpid()}, look.Users(pipe))
	assert.False(t, look.Refresh())
}
