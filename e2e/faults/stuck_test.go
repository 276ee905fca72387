package faults_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// storage is a filesystem that can be made to stop answering.
type storage struct {
	t       *testing.T
	server  *rig.Process
	unmount func()
}

func mountStorage(t *testing.T, dir string) *storage {
	t.Helper()
	s := &storage{t: t, server: rig.NewShell(t).Start("bindfs", "-f", "-o", "attr_timeout=0,entry_timeout=0,direct_io", rig.TempDir(t), dir)}
	s.unmount = sync.OnceFunc(func() {
		s.server.TrySignal(unix.SIGCONT)
		assert.NoError(t, unix.Unmount(dir, unix.MNT_DETACH))
	})
	rig.Eventually(t, "bindfs to mount", func() bool {
		mounted, _ := mountinfo.Mounted(dir)
		return mounted
	})
	t.Cleanup(s.unmount)
	return s
}

func (s *storage) stop() {
	s.t.Cleanup(s.resume)
	s.server.Signal(unix.SIGSTOP)
	rig.Eventually(s.t, "bindfs to stop", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.server.PID))
		return strings.Contains(string(stat), ") T ")
	})
}

func (s *storage) resume() { s.server.TrySignal(unix.SIGCONT) }

// awaitStalls returns once n of the daemon's threads wait for the storage.
func awaitStalls(t *testing.T, m *rig.Mount, n int) {
	t.Helper()
	rig.Eventually(t, "calls to reach the stuck storage", func() bool {
		channels := m.In("/").Sh(`grep -s . /proc/$1/task/*/wchan || :`, fmt.Sprint(m.Daemon().PID)).OK()
		return strings.Count(channels, "request_wait_answer")+strings.Count(channels, "fuse_") >= n
	})
}

func TestStuckStorageStallsOnlyItsCallers(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.In(m.Backing).Sh(`mkdir -p d/slow d/healthy; echo y >d/healthy/f`).OK()
		slow := mountStorage(t, m.Backing+"/d/slow")
		m.Sh(`cd d/slow; mkdir sub; touch sub/gone; head -c 1M /dev/zero >read`).OK()
		var stalled []*rig.Process
		for _, script := range []string{
			`cd d/slow; echo ready; read -r; exec stat none`,
			`cd d/slow/sub; echo ready; read -r; exec rm gone`,
			`exec 9<d/slow/read; echo ready; read -r; exec cat <&9 >/dev/null`,
		} {
			stalled = append(stalled, m.StartSh(script))
			stalled[len(stalled)-1].AwaitOutput("ready")
		}
		slow.stop()
		for _, p := range stalled {
			p.Proceed()
		}
		awaitStalls(t, m, len(stalled))

		assert.Equal(t, "y\n", m.Sh(`cd d/healthy; cp f g; mv g h; rm h; ls >/dev/null; cat f`).OK())
		holder := m.Hold(rig.OLD, "d/healthy/f")
		reader := m.Queue("cat", "d/healthy/f")
		assert.Contains(t, m.Run("dsfs", "why").OK(), "d/healthy/f")
		m.Sh(`cat .ctl/status .ctl/metrics .ctl/locks .ctl/contention`).OK()
		m.Run("dsfs", "run", "--nowait", "--old", "d/healthy/other", "--", "true").OK()
		holder.Release()
		reader.Wait().OK()

		assert.True(t, stalled[0].Running())
		slow.resume()
		for _, p := range stalled {
			p.Wait()
		}
		assert.NoFileExists(t, m.Path("d/slow/sub/gone"))
	})
}

func TestControlFilesAnswerWhenAllTheStorageIsStuck(t *testing.T) {
	t.Parallel()
	for _, passthrough := range []string{"auto", "off"} {
		t.Run(passthrough, func(t *testing.T) {
			backing := rig.TempDir(t)
			slow := mountStorage(t, backing)
			m := rig.Options{Backing: backing, Flags: []string{"--allow-other", "--passthrough", passthrough}}.Mount(t)
			m.Sh(`mkdir d; touch d/other`).OK()
			holder := m.Hold(rig.OLD, "f")
			reader := m.Queue("cat", "f")
			slow.stop()
			remover := m.Start("rm", "d/other")
			awaitStalls(t, m, 1)
			// By then the kernel has forgotten the root's attributes.
			m.In("/").Sh(`sleep 1.1; cat "$1"/.ctl/status`, m.Root).OK()
			for _, user := range []uint32{0, rig.Alice} {
				assert.Contains(t, m.In("/").As(user).Run("dsfs", "why", "--mount", m.Root).OK(), fmt.Sprint(holder.PID))
			}
			require.True(t, remover.Running())
			slow.resume()
			holder.Release()
			reader.Wait().OK()
			remover.Wait().OK()
		})
	}
}
