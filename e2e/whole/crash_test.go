package whole_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

// The writer outlives the daemon, and goes on writing after the next has started.
func TestDaemonDiesOrStops(t *testing.T) {
	modes(t, rig.Options{}, func(t *testing.T, m *rig.Mount) {
		for _, end := range []func(){m.KillDaemon, func() { m.Daemon().Signal(unix.SIGTERM); m.Daemon().Wait().OK() }} {
			var writers []*rig.Process
			for i, w := range writes {
				m.Write(fmt.Sprint(i, "/f.csv"), "old content")
				writers = append(writers, pausedWriter(m.In(m.Path(fmt.Sprint(i))), w.opening, "echo late >&9"))
			}
			writers = append(writers, pausedWriter(m.Shell, `exec 9>new.csv; echo half >&9`, "echo late >&9"))
			end()
			m.Remount()
			for _, writer := range writers {
				writer.Proceed()
				writer.Wait().Exits(1)
			}
			for i, w := range writes {
				assert.Equal(t, "old content", content(m, fmt.Sprint(i, "/f.csv")), w.name)
			}
			assert.Equal(t, absent, content(m, "new.csv"))
		}
	})
}

func TestUnmountRightAfterAWriteKeepsIt(t *testing.T) {
	modes(t, rig.Options{}, func(t *testing.T, m *rig.Mount) {
		m.In("/").Sh(`head -c 50M /dev/zero >"$1/f.csv"; dsfs unmount "$1"`, m.Root).OK()
		m.Daemon().Wait().OK()
		m.Remount()
		assert.Equal(t, fmt.Sprintln(50<<20), m.Run("stat", "-c", "%s", "f.csv").OK())
	})
}

func TestUploadWhoseClientDies(t *testing.T) {
	modes(t, rig.Options{}, func(t *testing.T, m *rig.Mount) {
		m.Run("dsfs", "rule", "add", "upload", "inbox").OK()
		m.Write("inbox/f", "yesterday")
		source, today := rig.TempDir(t)+"/f", strings.Repeat("a line of today's\n", 200_000)
		require.NoError(t, os.WriteFile(source, []byte(today), 0o644))
		upload := func(flags string) *rig.Process {
			return m.StartSh(`exec sftp -q `+flags+` -b - -D /usr/lib/openssh/sftp-server <<<"put $1 $2"`, source, m.Path("inbox/f"))
		}
		client := upload("-l 800")
		rig.Eventually(t, "a part to arrive", func() bool { return strings.HasPrefix(m.Stored("inbox/f"), "a line") })
		reader := m.Queue("cat", "inbox/f")
		client.Kill()
		assert.Equal(t, "yesterday", reader.Wait().OK())

		resume := m.Sh(`exec sftp -q -b - -D /usr/lib/openssh/sftp-server <<<"reput $1 $2"`, source, m.Path("inbox/f"))
		assert.NotZero(t, resume.Status)
		assert.Equal(t, "yesterday", content(m, "inbox/f"))
		m.AwaitLog("cannot be resumed")

		upload("").Wait().OK()
		assert.Equal(t, len(today), len(content(m, "inbox/f"))) //nolint:testifylint // Len would print it all
	})
}

func TestSysplex(t *testing.T) {
	etcd, backing := etcdtest.Options{}.Start(t), rig.TempDir(t)
	join := func(system, lease string) *rig.Mount {
		endpoints := strings.Join(etcd.Link().Endpoints, ",")
		return rig.Options{Backing: backing, Flags: []string{"--etcd", endpoints, "--system", system, "--lease", lease}}.Mount(t)
	}
	b := join("b", "20s")
	b.Run("dsfs", "rule", "add", "whole", "*.csv").OK()
	a := join("a", "6s")
	for _, c := range []struct {
		end  func(*rig.Process)
		want string
	}{
		{func(p *rig.Process) { p.Kill() }, "old"},
		{func(p *rig.Process) { p.Proceed() }, "new"},
		{func(*rig.Process) { a.KillDaemon() }, "old"},
	} {
		b.Write("f.csv", "old")
		writer := pausedWriter(a.Shell, `exec 9>f.csv; printf new >&9`, ":")
		reader := b.Queue("cat", "f.csv")
		c.end(writer)
		assert.Equal(t, c.want, reader.Wait().OK())
	}
	a.Remount()
	assertNothingLeft(t, b)
}

// The first writer keeps its dead descriptor, so the daemon still knows its write.
func TestWriteAfterALostLeaseIsWholeToo(t *testing.T) {
	link := etcdtest.Options{}.Start(t).Link()
	m := rig.New(t, "--etcd", strings.Join(link.Endpoints, ","), "--system", "a", "--lease", "6s")
	m.AllowLog("lease", "etcd", "undone")
	m.Run("dsfs", "rule", "add", "whole", "*.csv").OK()
	m.Write("f.csv", "old\n")
	first := pausedWriter(m.Shell, `exec 9>>f.csv; echo first >&9`, ":")
	link.Cut()
	rig.Eventually(t, "the lease to be lost", func() bool { return m.Count("leases_lost") > 0 })
	link.Mend()
	rig.Eventually(t, "a new lease", func() bool { return strings.HasPrefix(m.Status()["lease"], "held") })

	pausedWriter(m.Shell, `exec 9>>f.csv; echo half >&9`, ":").Kill()
	assert.Equal(t, "old\n", content(m, "f.csv"))
	m.Sh(`echo last >>f.csv`).OK()
	first.Kill()
	assertNothingLeft(t, m)
	assert.Equal(t, "old\nlast\n", content(m, "f.csv"))
}
