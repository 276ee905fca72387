package sysplex_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

// stallableDisk returns a directory, and the process to stop to stall it.
func stallableDisk(t *testing.T) (string, *rig.Process) {
	t.Helper()
	sh, dir := rig.NewShell(t), rig.TempDir(t)
	server := sh.Start("bindfs", "-f", sh.Dir(), dir)
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_FORCE|unix.MNT_DETACH) })
	rig.Eventually(t, "bindfs", func() bool {
		mounted, _ := mountinfo.Mounted(dir)
		return mounted
	})
	return dir, server
}

// Debian 12's etcd goes on renewing leases on a leader that has been replaced.
func TestLeaderWithAStalledDiskLetsNoTwoHostsWrite(t *testing.T) {
	t.Parallel()
	o, disks := etcdtest.Options{Size: 3, Program: "etcd"}, make([]*rig.Process, 3)
	for i := range disks {
		var dir string
		dir, disks[i] = stallableDisk(t)
		o.WALDirs = append(o.WALDirs, dir)
	}
	p := newPlex(t, o)
	leader := slices.Index(p.Members, p.Leader())
	join := func(system string, lease time.Duration, endpoints ...string) *rig.Mount {
		flags := []string{"--etcd", strings.Join(endpoints, ","), "--system", system, "--lease", lease.String()}
		return rig.Options{Backing: p.backing, Flags: flags}.Mount(t)
	}
	a := join("a", shortLease, p.Endpoints()[leader])
	a.AllowLog("lease lost", "cannot rejoin")
	b := join("b", 3*longLease, slices.Delete(p.Endpoints(), leader, leader+1)...)
	stale := a.StartSh(`exec 9<>f; echo held; read -r _; printf STALE >&9`)
	stale.AwaitOutput("held")
	next := b.QueueSh("printf next >f")

	disks[leader].Signal(unix.SIGSTOP)
	defer disks[leader].Signal(unix.SIGCONT)
	// The leader stalls at its next write.
	write := p.Context()
	go func() { _, _ = p.Client.Put(write, "any", "") }()
	b.Start("touch", "other")
	next.Wait().OK()
	stale.Proceed()
	stale.Wait().Exits(1, "write error")
	assert.Equal(t, "next", b.Stored("f"))
	disks[leader].Signal(unix.SIGCONT)
	rig.Eventually(t, "a to rejoin", func() bool { return strings.HasPrefix(a.Status()["lease"], "held") })
}

func TestMountSaysThatItWaitsForItsName(t *testing.T) {
	t.Parallel()
	p, sh := newPlex(t, etcdtest.Options{}), rig.NewShell(t)
	p.join("a", 2*shortLease).KillDaemon()
	p.mount(sh, p.flag(), "--system", "a").Exits(0, `waiting for the name of system "a"`, "lease ends in about")
	sh.In("/").Run("dsfs", "unmount", sh.Dir()).OK()
}

func TestDirectoryStaysCoveredWhileTheNextDaemonWaits(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a := p.joinWith("a", 3*shortLease, rig.Options{InPlace: true})
	a.Write("f", "data")
	a.KillDaemon()
	outside := a.In("/")
	mount := outside.Start("dsfs", "mount", p.flag(), "--system", "a", a.Root)
	mount.AwaitOutput("waiting for the name")
	outside.Run("cat", a.Path("f")).Exits(1, "not connected")
	mount.Wait().OK()
	assert.Equal(t, "data", a.Read("f"))
	outside.Run("dsfs", "unmount", a.Root).OK()
}

func TestStuckEtcdStallsOnlyTheCallsThatNeedIt(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a := p.join("a", 10*time.Minute) // so that no answer comes from losing the lease
	a.Sh("mkdir d; touch closed doomed moved free").OK()
	holder, closer := a.Hold(rig.OLD, "f"), a.Hold(rig.SHR, "closed")
	waiter := a.Queue("cat", "f")

	p.Members[0].Signal(unix.SIGSTOP)
	defer p.Members[0].Signal(unix.SIGCONT)
	closer.Release()
	stalled := []*rig.Process{a.Start("rm", "doomed"), a.Start("mv", "moved", "d/"), a.Start("cat", "free"), a.Start("touch", "d/new")}
	for range 3 {
		assert.Contains(t, a.Run("cat", ".ctl/status").OK(), "lease: held")
		assert.Contains(t, a.Run("cat", ".ctl/locks").OK(), "WAIT")
		assert.Contains(t, a.Run("dsfs", "why").Stdout, "cat f")
		a.Run("dsfs", "enq", "Q", "local", "--", "true").OK()
	}
	for _, call := range stalled {
		require.True(t, call.Running(), call.Stderr())
	}

	p.Members[0].Signal(unix.SIGCONT)
	holder.Release()
	for _, call := range append(stalled, waiter) {
		call.Wait().OK()
	}
}
