package verdict

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/mark"
	"dsfs/internal/common/proc"
)

// These tests use real processes, and report their closes as the filesystem would.

// A shell waits until it is told how to end. It is reaped only when the test has ended.
type shell struct {
	*exec.Cmd
	pid   int
	input io.Writer
}

func startShell(t *testing.T, output *os.File) shell {
	t.Helper()
	cmd := exec.Command("sh")
	if output != nil {
		cmd.Stdout = output
	}
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	require.Eventually(t, func() bool { return !proc.ReadCloser(cmd.Process.Pid).Execs }, time.Minute, time.Millisecond)
	return shell{cmd, cmd.Process.Pid, input}
}

func (s shell) endsWith(t *testing.T, command string) {
	t.Helper()
	_, err := io.WriteString(s.input, command+"\n")
	require.NoError(t, err)
	for unix.Waitid(unix.P_PID, s.pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR {
		continue
	}
}

func (s shell) id(t *testing.T) proc.ID {
	t.Helper()
	st, err := proc.ReadStat(s.pid)
	require.NoError(t, err)
	return st.ID
}

func newFile(t *testing.T) (*os.File, proc.Inode) {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "f"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file, proc.Descriptor(os.Getpid(), int(file.Fd()))
}

// closedBy returns a write that a process has opened, written and closed.
func closedBy(t *testing.T, watcher *Watcher, pid int) *Write {
	t.Helper()
	_, file := newFile(t)
	w := watcher.Begin(pid, false)
	w.Wrote(pid)
	w.Changed()
	require.False(t, w.Closed(Close{TID: pid, File: file}))
	return w
}

func TestWriterThatFailsJustAfterItsClose(t *testing.T) {
	var watcher Watcher
	writer := startShell(t, nil)
	first, second := closedBy(t, &watcher, writer.pid), closedBy(t, &watcher, writer.pid)
	writer.endsWith(t, "exit 3")
	for _, w := range []*Write{first, second} {
		w.Await()
		assert.Contains(t, w.Failure(), "(sh) exited with status 3")
	}
	assert.False(t, watcher.Watching())
}

// failedAfterAMove returns a mapped write whose writer moved on after a release, and then failed.
func failedAfterAMove(t *testing.T) *Write {
	t.Helper()
	var watcher Watcher
	writer := startShell(t, nil)
	w := closedBy(t, &watcher, writer.pid)
	on := w.watches[writer.pid]
	on.mapped = true
	w.Releasing()
	watcher.MovedOn(writer.id(t))
	writer.endsWith(t, "exit 3")
	<-on.exit.Done
	return w
}

func TestAFurtherCloseShowsThatTheMappingHadNotGone(t *testing.T) {
	w := failedAfterAMove(t)
	defer w.Dismiss()
	w.Closed(Close{TID: os.Getpid()})
	assert.Contains(t, w.Failure(), "exited with status 3")
}

func TestAMoveCountsOnlyOnceTheMappingHasGone(t *testing.T) {
	for name, stands := range map[string]bool{"after": true, "before": false} {
		t.Run(name, func(t *testing.T) {
			w := failedAfterAMove(t)
			w.Awaits(os.Getpid()) // a reader comes before the verdict
			if !stands {
				w.Releasing()
			}
			w.Await()
			assert.Equal(t, stands, w.Failure() == "", w.Failure())
		})
	}
}

func TestWriterThatLivesOnIsWaitedForOnlyBriefly(t *testing.T) {
	var watcher Watcher
	start, w := time.Now(), closedBy(t, &watcher, startShell(t, nil).pid)
	w.Await()
	assert.GreaterOrEqual(t, time.Since(start), Grace)
	assert.Empty(t, w.Failure())
	assert.False(t, watcher.Watching())
}

func TestWriterThatHasMovedOnCannotFailTheWrite(t *testing.T) {
	var watcher Watcher
	writer := startShell(t, nil)
	w := closedBy(t, &watcher, writer.pid)
	watcher.MovedOn(writer.id(t))
	assert.False(t, w.Awaits(writer.pid))
	writer.endsWith(t, "exit 3")
	w.Await()
	assert.Empty(t, w.Failure())
}

func TestOnlyAChildThatBeganAfterTheCloseShowsThatItsParentMovedOn(t *testing.T) {
	var watcher Watcher
	older := startShell(t, nil).id(t)
	require.Eventually(t, func() bool { return proc.Ticks() > older.Start }, time.Minute, time.Millisecond)
	closedBy(t, &watcher, os.Getpid())
	watcher.MovedOn(older)
	assert.True(t, watcher.Watching())
	watcher.MovedOn(startShell(t, nil).id(t))
	assert.False(t, watcher.Watching())
}

func TestSyncAndCloseIsFinalOnceTheOpenerHasLetGo(t *testing.T) {
	var watcher Watcher
	file, inode := newFile(t)
	writer := startShell(t, nil)
	syncAndClose := func(opener int, later func(*Write)) bool {
		w := watcher.Begin(opener, false)
		defer w.Dismiss()
		w.Wrote(writer.pid)
		w.Changed()
		require.NoError(t, w.Sync(func() error { return nil }))
		later(w)
		return w.Closed(Close{TID: writer.pid, File: inode})
	}
	nothing := func(*Write) {}
	assert.False(t, syncAndClose(os.Getpid(), nothing), "the opener may write more")
	require.NoError(t, file.Close())
	assert.True(t, syncAndClose(os.Getpid(), nothing))
	assert.False(t, syncAndClose(writer.pid, (*Write).Changed))
	assert.False(t, syncAndClose(writer.pid, func(w *Write) { w.Fail("stopped") }))
	assert.False(t, syncAndClose(writer.pid, func(w *Write) {
		require.Error(t, w.Sync(func() error { return syscall.ENOSPC }))
		assert.Equal(t, syscall.ENOSPC, w.Lost())
	}))
}

func TestCrashOfACommandWithNoRule(t *testing.T) {
	for ending, signal := range map[string]string{"kill -KILL $$": "SIGKILL", "kill -TERM $$": "", "exit 1": ""} {
		file, inode := newFile(t)
		u, writer := NewUnruled(os.Getpid(), int(file.Fd())), startShell(t, file)
		u.Emptied(true)
		u.Closed(writer.pid, inode) // as when it closes the descriptor that it has copied to its output
		require.NoError(t, u.Sync(func() error { return nil }))
		writer.endsWith(t, "echo half; "+ending)
		u.Closed(writer.pid, inode)
		m := u.Mark()
		if signal == "" {
			assert.Nil(t, m, ending)
			continue
		}
		require.NotNil(t, m)
		assert.Equal(t, mark.Mark{
			Kind: mark.Incomplete, Content: mark.Content{Size: 5, Modified: m.Modified}, Time: m.Time,
			Emptied: true, PID: writer.pid, Program: "sh", Signal: signal,
		}, *m)
	}
}
