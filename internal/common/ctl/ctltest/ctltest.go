// Package ctltest plays the daemon's part of .ctl/job, for tests that have no mount.
package ctltest

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
)

// Mount returns a plain directory whose job file gives each message to answer, and
// reads as the replies that it returns. A terminal is the one kind of file that can
// be opened by name and talks both ways, so the job file is a link to one.
func Mount(t *testing.T, answer func(ctl.Message) []ctl.Reply) *ctl.Mount {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	m := &ctl.Mount{Root: root}
	daemon, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	require.NoError(t, unix.IoctlSetPointerInt(int(daemon.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(daemon.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	// While this stays open, a client's close does not hang the terminal up.
	client, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = client.Close(), daemon.Close() })
	_, err = term.MakeRaw(int(client.Fd()))
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(m.Control(""), 0o755))
	require.NoError(t, os.Symlink(client.Name(), m.Control(ctl.JobFile)))

	go func() {
		for lines := bufio.NewReader(daemon); ; {
			message, err := jsonl.Read[ctl.Message](lines)
			if err != nil {
				return
			}
			for _, reply := range answer(message) {
				_, _ = daemon.Write(jsonl.Line(reply)) // the test has ended
			}
		}
	}()
	return m
}
