package runner

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/registry/registrytest"
	"dsfs/internal/work/client"
	"dsfs/internal/work/worker"
)

func TestMain(m *testing.M) {
	registrytest.Main(m, map[string]func() error{worker.Command: worker.Serve})
}

// start starts a runner with one worker, and returns a client of it too.
func start(t *testing.T, config wire.Config) (*Runner, client.Queue) {
	t.Helper()
	m := registrytest.Mount(t)
	config.Mount, config.Workers = ctl.Text(m.Root), 1
	r, err := Start(config, nil)
	require.NoError(t, err)
	t.Cleanup(func() { r.Abandon("the test is over") })
	return r, client.Queue{Mount: m, Name: r.Name}
}

func add(t *testing.T, q client.Queue, script string) {
	t.Helper()
	recipe, err := client.NewRecipe([]string{"sh", "-c", script})
	require.NoError(t, err)
	require.NoError(t, q.Add(recipe, client.Holds{}, nil))
}

func collect(q client.Queue, timeout time.Duration) (string, error) {
	var b strings.Builder
	err := q.Collect(wire.Wait, &timeout, &client.Printer{Stdout: &b, Stderr: &b})
	return b.String(), err
}

func await(t *testing.T, done func() bool) {
	t.Helper()
	require.Eventually(t, done, time.Minute, time.Millisecond)
}

func TestClientsSteerAQueue(t *testing.T) {
	r, q := start(t, wire.Config{Category: "c"})
	require.NoError(t, q.Steer(wire.Pause, nil))
	add(t, q, "echo first")
	add(t, q, "exec sleep 600")
	status, err := q.Status()
	require.NoError(t, err)
	assert.Equal(t, wire.Paused, status.State)
	assert.Equal(t, wire.Counts{Queued: 2}, status.Counts)

	require.NoError(t, q.Steer(wire.Resume, nil))
	await(t, func() bool { s := r.Queue.Status(); return s.Succeeded == 1 && s.Running == 1 })
	require.NoError(t, q.Flush(2))
	require.ErrorContains(t, q.Steer(wire.Pause, new(time.Duration)), "1 item still running")
	printed, err := collect(q, 0)
	require.ErrorIs(t, err, syscall.EAGAIN)
	assert.Equal(t, "first\n", printed)

	require.NoError(t, q.Steer(wire.Clear, nil))
	require.NoError(t, q.Steer(wire.Close, nil))
	require.ErrorContains(t, q.Steer("dance", nil), "another version of dsfs")
	assert.Equal(t, wire.Summary{Items: 2, Exit: 1, Problem: "1 item did not finish"}, r.Summary())
}

func TestAMapsQueueIsCollectedOnlyByTheMap(t *testing.T) {
	_, q := start(t, wire.Config{Map: true, Foreground: true})
	_, err := collect(q, 0)
	assert.ErrorContains(t, err, "belongs to a dsfs map")
}

func TestAQueueEndsWithItsOwner(t *testing.T) {
	shell := exec.Command("sleep", "600")
	require.NoError(t, shell.Start())
	owner, err := client.Owner(shell.Process.Pid)
	require.NoError(t, err)
	r, q := start(t, wire.Config{Owner: owner})
	require.NoError(t, shell.Process.Kill())
	require.Error(t, shell.Wait())
	require.NoError(t, r.Wait())
	_, err = q.Status()
	assert.ErrorContains(t, err, "its owner")
}

func TestOnlyTheLatestTokenAttachesAndOnlyOnce(t *testing.T) {
	_, q := start(t, wire.Config{})
	attach := func(token string) error {
		_, err := client.Attach(q.Mount, token, proc.ID{})
		return err
	}
	first, err := q.Detach(time.Hour)
	require.NoError(t, err)
	second, err := q.Detach(time.Hour)
	require.NoError(t, err)
	require.ErrorContains(t, attach(first), "not the latest")
	require.NoError(t, attach(second))
	assert.ErrorContains(t, attach(second), "works only once")
}

func TestAnExpiredTokenLosesNeitherWorkNorOutput(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	r, q := start(t, wire.Config{})
	require.NoError(t, q.Steer(wire.Pause, nil))
	add(t, q, "echo out; echo err >&2")
	token, err := q.Detach(50 * time.Millisecond)
	require.NoError(t, err)
	require.NoError(t, r.Wait())
	_, err = client.Attach(q.Mount, token, proc.ID{})
	require.ErrorContains(t, err, "expired")
	_, path, _ := strings.Cut(err.Error(), "its output is in ")
	saved, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "out\nerr\n", string(saved))
}
