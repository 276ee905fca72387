package fs

import (
	"os/exec"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/mark"
	"dsfs/internal/daemon/locks"
)

var ownerDied = fuse.Status(unix.EOWNERDEAD)

// process starts a real process for a test to make requests as. It returns its thread, and a
// function that kills it. /proc then shows it as it would during the closes of its exit.
func (x *fixture) process() (thread int, kill func()) {
	sleeper := exec.Command("sleep", "600")
	require.NoError(x.t, sleeper.Start())
	x.t.Cleanup(func() { _, _ = sleeper.Process.Kill(), sleeper.Wait() })
	return sleeper.Process.Pid - firstTID, func() {
		require.NoError(x.t, sleeper.Process.Kill())
		for unix.Waitid(unix.P_PID, sleeper.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR {
			continue
		}
	}
}

// closeAs makes the two requests of a thread's last close.
func (x *fixture) closeAs(thread int, fh uint64) {
	x.Flush(nil, &fuse.FlushIn{InHeader: x.header(thread, 0), Fh: fh})
	x.close(fh)
}

// crash has a process open a file, write to it and die.
func (x *fixture) crash(node uint64, flags int) {
	writer, kill := x.process()
	fh := x.open(writer, node, flags)
	x.ok(x.write(writer, fh, appending, "half"))
	kill()
	x.closeAs(writer, fh)
}

func TestCrashedRewriteIsRefusedUntilTheNextOpenForWriting(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	node := x.file("f", "old")
	x.crash(node, unix.O_WRONLY|unix.O_TRUNC)
	assert.Equal(t, "half", x.stored("f"))
	assert.Contains(t, x.log.String(), "a file is incomplete")
	_, status := x.tryOpen(1, node, unix.O_RDONLY)
	assert.Equal(t, ownerDied, status)
	require.ErrorContains(t, x.server.CheckComplete("f"), "(sleep) was killed by SIGKILL")
	require.ErrorIs(t, x.server.CheckReadable("f", time.Now()), unix.EOWNERDEAD)
	size, status := x.GetXAttr(nil, new(x.header(1, node)), mark.Attr, nil)
	x.ok(status)
	assert.Positive(t, size)

	x.close(x.open(1, node, unix.O_WRONLY))
	x.close(x.open(1, node, unix.O_RDONLY))
	require.NoError(t, x.server.CheckComplete("f"))
	require.NoError(t, x.server.CheckComplete("absent"))
}

func TestCrashedAppendOrUpdateIsNotMarked(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	node := x.file("f", "old")
	for _, flags := range []int{unix.O_WRONLY, unix.O_WRONLY | unix.O_TRUNC | unix.O_APPEND, unix.O_RDWR | unix.O_TRUNC, unix.O_WRONLY | unix.O_TRUNC | unix.O_SYNC} {
		x.crash(node, flags)
		assert.NoError(t, x.server.CheckComplete("f"), "%o", flags)
	}
}
