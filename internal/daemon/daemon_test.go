package daemon

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/vfile"
)

var errJoined = errors.New("joined")

// mountCommand runs 'dsfs mount' as far as joining a sysplex, and returns what it would join.
func mountCommand(t *testing.T, args ...string) (joined Sysplex, err error) {
	t.Helper()
	var c Config
	flags := pflag.NewFlagSet("mount", pflag.ContinueOnError)
	c.declare(flags)
	require.NoError(t, flags.Parse(args))
	if err := cmp.Or(c.check(flags.Args()), c.Sysplex.check(flags, c.System)); err != nil {
		return joined, err
	}
	err = run(t.Context(), c, func(_ context.Context, _ string, c Sysplex) (Member, error) {
		joined = c
		return nil, errJoined
	}, 0)
	return joined, err
}

func TestABadCommandLineIsRefusedBeforeAnythingIsMade(t *testing.T) {
	t.Setenv(userEnv, "")
	t.Setenv(passwordEnv, "")
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "in"), 0o755))
	for line, want := range map[string]string{
		"":                                    "name a directory",
		"DIR/absent":                          "mount point: ",
		"DIR/absent DIR":                      "backing directory: ",
		"DIR DIR/in":                          "keep them apart",
		"--exempt [ DIR":                      "--exempt",
		"-o frobnicate DIR":                   "frobnicate",
		"--lease 5 DIR":                       "--lease needs --etcd",
		"--etcd host DIR":                     "HOST:2379",
		"--etcd host:1 --lease 1.5 DIR":       "whole seconds",
		"--etcd host:1 --system a\\b DIR":     "--system takes a name",
		"--etcd host:1 --password secret DIR": "a password needs --user",
	} {
		_, err := mountCommand(t, strings.Fields(strings.ReplaceAll(line, "DIR", dir))...)
		require.ErrorContains(t, err, want, line)
	}
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 1)
	require.ErrorContains(t, Unmount(dir, false), "is not the mount point of a dsfs")
}

func TestTheSysplexsSettingsComeFromFlagsAndTheEnvironment(t *testing.T) {
	t.Setenv(userEnv, "ann:secret")
	t.Setenv(passwordEnv, "")
	t.Setenv("ETCDCTL_CACERT", "ca.pem")
	joined, err := mountCommand(t, "--etcd", "a:1, b:2", t.TempDir())
	require.ErrorIs(t, err, errJoined)
	assert.Equal(t, []string{"a:1", "b:2"}, joined.Endpoints)
	assert.Equal(t, []string{"ann", "secret"}, []string{joined.User, joined.Password})
	assert.True(t, filepath.IsAbs(joined.CACert), "the daemon leaves its working directory")
}

// unmounted returns a daemon that has all its parts but a connection to the kernel.
func unmounted(t *testing.T, dir string) *daemon {
	t.Helper()
	d := &daemon{Config: Config{Backing: dir, Mountpoint: dir, System: "here", Log: filepath.Join(t.TempDir(), "log"), Passthrough: "off", Exempt: []string{"*.log"}}}
	var err error
	d.point, err = d.resolve()
	require.NoError(t, err)
	t.Cleanup(d.close)
	require.NoError(t, d.open(t.Context(), nil))
	require.NoError(t, d.recover(t.Context()))
	require.NoError(t, d.mount())
	return d
}

func TestThePartsAreWiredTogether(t *testing.T) {
	d := unmounted(t, t.TempDir())
	assert.True(t, d.locks.Exempt("app.log"))
	for _, name := range []string{"status", "failed", "work"} {
		_, err := d.controlTree().Stat(vfile.Caller{}, []string{name})
		require.NoError(t, err, name)
	}
	status := map[string]string{}
	for _, line := range d.status() {
		status[line[0]] = line[1]
	}
	assert.Equal(t, strconv.Itoa(os.Getpid()), status["pid"])
	assert.Equal(t, "wait", status["on_contention"])
	second := &daemon{Config: d.Config, point: d.point}
	defer second.close()
	require.Error(t, second.open(t.Context(), nil), "one daemon serves a directory")
	require.NoError(t, d.abandon())
}

func TestAWaitGoesIntoTheHistoryWithItsRemedy(t *testing.T) {
	d := unmounted(t, t.TempDir())
	waiter := ctl.Lock{QName: "SYSDSN", RName: "server.out", Mode: "SHR", PID: 1, Command: "grep x", State: ctl.StateWait}
	holder := ctl.Lock{QName: "SYSDSN", RName: "server.out", Mode: "OLD", PID: 2, Command: "server", Append: true, Since: time.Now().Add(-time.Hour)}
	d.observe(locks.Report{Event: locks.EventObserved, Waiter: waiter, Blockers: []ctl.Lock{holder}})
	d.observe(locks.Report{Event: locks.EventWait, Waiter: ctl.Lock{Scope: "system", QName: "Q", RName: "r"}, Waited: time.Minute})
	var got []string
	for e, err := range d.history.Entries(history.Query{}) {
		require.NoError(t, err)
		got = append(got, string(e.Kind)+" "+e.Path+e.Enqueue+" "+strconv.Itoa(len(e.BlockedBy)))
	}
	assert.Equal(t, []string{"observed server.out 1", "wait system/Q/r 0"}, got)
	assert.Contains(t, d.advise(waiter, holder), "dsfs rule add exempt")
}

func TestAProcessThatWasInTheDirectoryBeforeTheMountIsNamed(t *testing.T) {
	d := unmounted(t, t.TempDir())
	sleeper := exec.CommandContext(t.Context(), "sleep", "60")
	sleeper.Dir = d.Backing
	require.NoError(t, sleeper.Start())
	t.Cleanup(func() { _ = sleeper.Wait() })
	root, err := d.store.Stat(".")
	require.NoError(t, err)
	assert.NotEmpty(t, users(&ctl.Mount{Root: d.Backing}, root.Dev), "it would also keep an unmount waiting")
	d.warnOfHazards()
	d.logQueue.flush()
	log, err := os.ReadFile(d.Log)
	require.NoError(t, err)
	assert.Regexp(t, "bypassing dsfs: pid "+strconv.Itoa(sleeper.Process.Pid)+" .* has its working directory in", string(log))
}

func TestPathsAvoidADeadMount(t *testing.T) {
	p := &mountpoint{path: "/srv/data", covered: "/proc/self/fd/7"}
	assert.Equal(t, "/proc/self/fd/7/log", p.reach("/srv/data/log"))
	assert.Equal(t, "/srv/database", p.reach("/srv/database"))
	assert.EqualError(t, p.explain(errors.New("open /proc/self/fd/7/log")), "open /srv/data/log")
}
