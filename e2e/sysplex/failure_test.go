package sysplex_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

// A fault takes a host out of the sysplex, and then lets it back.
type fault struct{ begin, end func(*host) }

var faults = map[string]fault{
	"frozen":  {func(h *host) { h.Daemon().Signal(unix.SIGSTOP) }, func(h *host) { h.Daemon().Signal(unix.SIGCONT) }},
	"cut off": {func(h *host) { h.Cut() }, func(h *host) { h.Mend() }},
	"killed":  {func(h *host) { h.KillDaemon() }, func(h *host) { h.Remount() }},
	// The successor inherits a lease that has ended, and work that another host has undone.
	"taken over late": {func(h *host) { h.Daemon().Signal(unix.SIGSTOP) }, func(h *host) {
		h.AllowLog("a job cannot go on under this daemon")
		h.Daemon().Signal(unix.SIGKILL)
		h.AwaitTakeover(0)
	}},
}

func eachFault(t *testing.T, test func(t *testing.T, f fault, a, b, c *host)) {
	t.Helper()
	for name, f := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b, c := newPlex(t, threeMembers).trio(shortLease)
			test(t, f, a, b, c)
		})
	}
}

func TestFailedHostIsFenced(t *testing.T) {
	t.Parallel()
	eachFault(t, func(t *testing.T, f fault, a, b, c *host) {
		t.Helper()
		const stale = `exec 9<>"$1"; echo held; read -r _; echo writing; printf STALE >&9`
		pending, later := a.StartSh(stale, "f"), a.StartSh(stale, "g")
		pending.AwaitOutput("held")
		later.AwaitOutput("held")
		heir := b.QueueSh("printf heir >f; printf heir >g")

		term := b.plex.term()
		f.begin(a)
		start := time.Now()
		heir.Wait().OK()
		// A new leader, which etcd elects after half a second's stall, renews every lease.
		if took := time.Since(start); b.plex.term() == term {
			assert.Less(t, took, 2*shortLease)
		}
		rig.Eventually(t, "c to hear of it", func() bool { return c.Status()["members"] == "b c" })

		pending.Proceed()
		pending.AwaitOutput("writing")
		f.end(a)
		pending.Wait().Exits(1, "write error")
		c.awaitStatus("members", "a b c")
		a.awaitStatus("lease", "held")
		later.Proceed()
		later.Wait().Exits(1, "write error")
		assert.Equal(t, "heirheir", a.Read("f")+a.Read("g"))
	})
}

func TestFailedHostsDispositionsComeBeforeTheNextGrant(t *testing.T) {
	t.Parallel()
	eachFault(t, func(t *testing.T, f fault, a, b, _ *host) {
		t.Helper()
		a.Write("ledger", "sound")
		job := a.Start("dsfs", "run", "--dd", "L:old,keep,restore=ledger", "--dd", "O:new=out", "--",
			"sh", "-c", `printf damaged >ledger; echo held; exec cat`)
		job.AwaitOutput("held")
		heir := b.QueueSh(`exec 9>>ledger; cat ledger; ls; printf ', then posted' >&9`)
		f.begin(a)
		assert.Equal(t, "soundledger\n", heir.Wait().OK())
		f.end(a)
		require.NotZero(t, job.Wait().Status)
		a.awaitStatus("lease", "held")
		assert.Equal(t, "sound, then posted", a.Read("ledger"))
		assert.Regexp(t, `^\{.*"system":"a".*"outcome":"abnormal".*"disposition":"restore".*\}\n$`,
			b.Run("dsfs", "history", "--failed", "--json").OK(), "the history has the job once")
	})
}

func TestLastHostCompletesWhatAllLeft(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a := p.join("a", shortLease)
	a.HoldJob("--dd", "O:new=out")
	a.KillDaemon()
	b := p.join("b", longLease)
	b.Run("cat", "out").Exits(1, "No such file")
}

func TestStartUpLeavesLiveHostsAlone(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a, b := p.join("a", longLease), p.join("b", shortLease)
	job := a.HoldJob("--dd", "O:new=out")
	temporary := filepath.Join(p.backing, ".dsfs/systems/a.d/tmp/under-way")
	a.Run("touch", temporary).OK()
	b.KillDaemon()
	b.Remount()
	p.join("c", longLease).Unmount()
	job.Release()
	assert.Empty(t, b.Read("out"))
	assert.FileExists(t, temporary)
}

func TestWithoutEtcdNothingGlobalIsGranted(t *testing.T) {
	t.Parallel()
	p := newPlex(t, threeMembers)
	a := p.join("a", shortLease)
	a.Write("n", "1")
	a.Write("free", "")
	bump := a.StartSh(`{ n=$(cat n); echo held; read -r _; echo $((n+1)) >n; } 9>>n`)
	bump.AwaitOutput("held")
	waiter := a.Queue("cat", "n")
	job := a.Start("dsfs", "enq", "--scope", "systems", "Q", "r", "--", "sh", "-c", "echo held; exec cat")
	job.AwaitOutput("held")

	p.Members[0].Kill()
	p.Members[1].Kill()
	a.Run("cat", "free").Exits(1, eio)
	waiter.Wait().Exits(1, eio)
	require.NotZero(t, job.Wait().Status)
	assert.Contains(t, job.Stderr(), "lease")
	a.Run("dsfs", "run", "--old", "free", "--", "true").Exits(125, "out of sysplex")
	a.Run("dsfs", "enq", "--test", "--scope", "systems", "Q", "r").Exits(125, "out of sysplex")
	a.Run("dsfs", "enq", "Q", "r", "--", "ls").OK()
	assert.Regexp(t, `^lost \(`, a.Status()["lease"])

	p.Members[0].Start()
	a.awaitRejoin()
	a.Write("n", "5")
	bump.Proceed() // inside a hold that is dead, though the host is back
	bump.Wait().Exits(1, eio)
	assert.Equal(t, "5", a.Read("n"))
}
