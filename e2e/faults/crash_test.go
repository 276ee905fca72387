package faults_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func mountsAt(t *testing.T, dir string) int {
	t.Helper()
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != dir, false })
	require.NoError(t, err)
	return len(mounts)
}

func TestMountRecoversAStaleMount(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]rig.Options{
		"root": {}, "in place": {InPlace: true}, "unprivileged": {UID: rig.Nobody}, "unprivileged in place": {UID: rig.Nobody, InPlace: true},
	} {
		t.Run(name, func(t *testing.T) {
			m := options.Mount(t)
			m.Write("f", "data")
			for range 2 {
				resident := m.Start("cat") // whose working directory keeps the stale mount busy
				m.KillDaemon()
				m.In("/").Run("dsfs", "locks").Exits(1, "dsfs mount")
				m.Remount()
				assert.Equal(t, "data", m.Read("f"))
				assert.Equal(t, 1, mountsAt(t, m.Root))
				resident.Release()
			}
			m.KillDaemon()
			m.In("/").Run("dsfs", "unmount", m.Root).OK()
			assert.Zero(t, mountsAt(t, m.Root))
		})
	}
}

func TestWaitersFailWhenTheDaemonIsKilled(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "data")
		m.Hold(rig.SHR, "f")
		waiters := []*rig.Process{m.QueueSh(`: >f`), m.Queue("rm", "f"), m.Queue("dsfs", "run", "--old", "f", "--", "true")}
		m.KillDaemon()
		for i, status := range []int{1, 1, 125} {
			assert.NotEmpty(t, waiters[i].Wait().Exits(status).Stderr)
		}
		assert.Equal(t, "data", m.Stored("f"))
	})
}

const slowWriter = `exec 9>f; echo first >&9; echo held; read -r; echo second >&9`

func TestPassthroughSurvivorsStillExclude(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("read", "data")
	writer, reader := m.StartSh(slowWriter), m.Hold(rig.SHR, "read")
	writer.AwaitOutput("held")
	m.Start("cat") // its working directory keeps the dead mount, and all its flocks
	for range 2 {
		m.KillDaemon()
		m.Remount()
	}
	m.Run("dsfs", "run", "--nowait", "--old", "f", "--", "cat", "f").Exits(1, "temporarily unavailable")
	assert.Equal(t, "data", m.Sh(`: >neighbour; cat read`).OK())

	waiters := []*rig.Process{m.Queue("cat", "f"), m.Queue("mv", "f", "g"), m.QueueSh(`: >read`)}
	m.Queue("cat", "f").Kill()
	writer.Proceed()
	assert.Equal(t, "first\nsecond\n", waiters[0].Wait().OK())
	waiters[1].Wait().OK()
	assert.Equal(t, "data", m.Stored("read"))
	reader.Release()
	waiters[2].Wait().OK()
	m.Sh(`echo again >g; echo again >read; rm g read`).OK()
}

func TestWithoutPassthroughAWriterDiesWithTheDaemon(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--passthrough", "off")
	writer := m.StartSh(slowWriter)
	writer.AwaitOutput("held")
	m.KillDaemon()
	m.Remount()
	assert.Equal(t, "first\n", m.Read("f"), "a write that had returned is kept")
	writer.Proceed()
	writer.Wait().Exits(1, "not connected")
	assert.Equal(t, "first\n", m.Read("f"))
}

func TestJobIsStoppedWhenItsDaemonDies(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		job := m.Start("dsfs", "run", "--old", "f", "--", "bash", "-c",
			`trap '' TERM; (setsid sleep 600 & echo $!); echo $$ held; exec cat`)
		job.AwaitOutput("held")
		m.KillDaemon()
		job.Wait().Exits(125, "daemon")
		for _, word := range strings.Fields(job.Stdout())[:2] {
			pid, err := strconv.Atoi(word)
			require.NoError(t, err)
			assert.False(t, rig.Alive(pid))
		}
	})
}
