package takeover_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
)

func TestAKeeperThatDiesIsReplaced(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "data")
	first := m.Keeper()
	assert.Equal(t, "dsfs-keeper", proc.Comm(first))
	require.NoError(t, unix.Kill(first, unix.SIGKILL))
	m.AwaitLog("the keeper died")
	m.Crash()
	assert.Equal(t, "data", m.Read("f"))
	assert.Equal(t, "dsfs", proc.Comm(m.Daemon().PID))
}

func TestSIGTERMToEitherStopsTheMount(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"pid", "keeper_pid"} {
		m := rig.New(t)
		m.Crash()
		keeper := m.Keeper()
		require.NoError(t, unix.Kill(m.Count(key), unix.SIGTERM))
		m.Daemon().Wait().OK()
		assert.False(t, rig.Alive(keeper))
		assert.NoFileExists(t, m.Path(".ctl/status"))
	}
}

func TestKillingBothIsACrash(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Upgrade()
	keeper := m.Keeper()
	require.NoError(t, unix.Kill(keeper, unix.SIGSTOP)) // or a slow test could let it act
	m.Daemon().Signal(unix.SIGKILL)
	require.NoError(t, unix.Kill(keeper, unix.SIGKILL))
	m.Daemon().Wait().Exits(1, "mount it again")
	_, err := os.Stat(m.Path("f"))
	require.ErrorIs(t, err, unix.ENOTCONN)
	m.Remount()
	m.Write("f", "data")
}

func TestTheKeeperGivesUpOnDaemonsThatCannotStart(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("cannot take over")
	require.NoError(t, os.WriteFile(m.Backing+"/.dsfs/format", []byte("999\n"), 0o600))
	m.Daemon().Signal(unix.SIGKILL)
	m.Daemon().Wait().Exits(1, "5 daemons in a row")
	_, err := os.Stat(m.Path("f"))
	require.ErrorIs(t, err, unix.ENOTCONN)
}

func TestABinaryThatCannotTakeOverLeavesTheDaemonServing(t *testing.T) {
	t.Parallel()
	m, dir := rig.New(t), rig.TempDir(t)
	m.Write("f", "")
	holder := m.Hold(rig.OLD, "f")
	waiter := m.Queue("cat", "f")
	script := func(name, body string) string {
		// If this process wrote it, a parallel test's fork could keep it open, and so busy.
		m.Sh(`printf '#!/bin/bash\n%s\n' "$2" >"$1"; chmod 755 "$1"`, dir+"/"+name, body).OK()
		return dir + "/" + name
	}
	m.Run("cp", rig.Binary("dsfs"), "dsfs").OK()
	// This one is shown records whose version, after the magic number, is 99.
	later := script("later", `f=`+dir+`/records; printf 'dsfsc\0\0\0' >$f; truncate -s 8G $f; exec dsfs 3<>$f`)
	for program, want := range map[string]string{
		dir + "/absent":                "cannot open",
		m.Path("dsfs"):                 "on the mount itself",
		script("fails", "exit 3"):      "fails at its start",
		script("old", "echo dsfs 0.1"): "not a dsfs that can take over",
		later:                          "have version 99",
	} {
		require.ErrorContains(t, m.Ctl.Upgrade(program), want)
		assert.Zero(t, m.Takeovers())
	}

	// This one passes its trial, so the old binary has to take over again.
	require.ErrorContains(t, m.Ctl.Upgrade(script("late", `[ "$1" = --version ] && exec dsfs; exit 4`)), "ended at its start (exit status 4)")
	m.AwaitTakeover(0)
	holder.Release()
	waiter.Wait().OK()
	m.Upgrade()
}

func TestAnUpgradeRunsTheNewBinaryFromThenOn(t *testing.T) {
	t.Parallel()
	dir := rig.TempDir(t)
	sh := rig.NewShell(t)
	sh.Sh(`mkdir "$1/m"; cp "$2" "$1/dsfs"; dsfs mount "$1/m"`, dir, rig.Binary("dsfs")).OK() // in the background
	t.Cleanup(func() { sh.Run("dsfs", "unmount", dir+"/m").OK() })
	m := &ctl.Mount{Root: dir + "/m"}
	binary := func() string {
		path, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", m.Daemon().PID))
		require.NoError(t, err)
		return path
	}
	assert.Contains(t, sh.Run(dir+"/dsfs", "upgrade", m.Root).OK(), "is now served by")
	assert.Equal(t, dir+"/dsfs", binary())
	require.NoError(t, os.Remove(dir+"/dsfs"))
	old := m.Daemon()
	require.NoError(t, unix.Kill(old.PID, unix.SIGKILL))
	rig.Eventually(t, "a takeover", func() bool { return m.Daemon() != old })
	assert.Equal(t, dir+"/dsfs (deleted)", binary())
	sh.Run("dsfs", "upgrade", dir).Exits(1, "not the mount point")
}
