//go:build guest

package guest_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// mapper changes f through a shared mapping that outlives its descriptor.
const mapper = `import mmap, os
m = mmap.mmap(os.open("f", os.O_RDWR), 0)
os.closerange(3, 99)
print("mapped", flush=True)
input()
m[:] = b"new"`

func TestNFSHoldsLastAsLongAsTheirUsers(t *testing.T) {
	eachVersion(t, func(t *testing.T, s share) {
		m := s.serve()
		assert.Contains(t, m.Status()["passthrough"], "network filesystem")
		m.Sh(`printf old >f; : <>f`).OK()
		m.AwaitIdle()

		mapping := m.Start("python3", "-c", mapper)
		mapping.AwaitOutput("mapped")
		reader := m.Queue("cat", "f")
		mapping.Proceed()
		assert.Equal(t, "new", reader.Wait().OK())

		writer := m.StartSh(`exec 9>f; printf first >&9; echo held; read -r; printf second >&9`)
		writer.AwaitOutput("held")
		m.KillDaemon()
		m.Remount()
		writer.Proceed()
		writer.Wait().Exits(1, "not connected")
		assert.Equal(t, "first", m.Read("f"))
	})
}

func TestNFSJudgesEachCaller(t *testing.T) {
	eachVersion(t, func(t *testing.T, s share) {
		server := rig.NewShell(t).In(s.dir)
		server.Sh(`mkdir closed; for f in denied allowed closed/f; do echo secret >$f; done; chmod 600 allowed
			setfacl -m u:$1:- denied closed; setfacl -m u:$1:rw allowed`, fmt.Sprint(rig.Alice)).OK()
		m := s.serve("--allow-other")
		alice, bob := m.As(rig.Alice), m.As(rig.Bob)
		// Each follows the other at once, while the kernel's caches are warm.
		for range 2 {
			bob.Run("cat", "denied", "closed/f").OK()
			alice.Sh(`! cat denied && ! cat closed/f && ! stat closed/f && ! ls closed && ! cat .ctl/peek/denied`).OK()
			alice.Sh(`cat allowed; echo more >>allowed`).OK()
			bob.Run("cat", "allowed").Exits(1, "Permission denied")
		}
		if s.version != "3" {
			grant := []string{"nfs4_setfacl", "-a", fmt.Sprintf("A::%d:RW", rig.Bob), "allowed"}
			assert.NotZero(t, bob.Run(grant...).Status)
			bob.Run("cat", "allowed").Exits(1, "Permission denied")
			m.Run(grant...).OK()
			bob.Run("cat", "allowed").OK()
		}
	})
}

func TestNFSLeftoversAreHidden(t *testing.T) {
	eachVersion(t, func(_ *testing.T, s share) {
		m := s.serve()
		m.Within(slowly).Run("python3", "-c", `import os
for _ in range(30):
    os.mkdir("d")
    fd = os.open("d/f", os.O_CREAT | os.O_WRONLY)
    os.unlink("d/f")
    assert os.listdir("d") == []
    os.close(fd)
    os.rmdir("d")`).OK()

		holder := m.StartSh(`mkdir d; exec 9>d/f; rm d/f; echo held; read -r _ || :`)
		holder.AwaitOutput("held")
		m.Run("rmdir", "d").Exits(1, "busy")
		holder.Release()
		m.Run("touch", filepath.Join(m.Backing, "d/.nfs000000000000000100000001")).OK() // as a crashed client leaves
		m.Run("rmdir", "d").OK()
	})
}

func TestNFSSquashedRootGetsAdviceThatWorks(t *testing.T) {
	s := newShare(t, "/srv/squashed", "4.2")
	dir := s.mountOn("1")
	sh := rig.NewShell(t)
	sh.Run("dsfs", "mount", dir).Exits(1, "no_root_squash")
	assert.NoDirExists(t, filepath.Join(s.dir, ".dsfs"))
	rig.Options{Backing: dir, UID: rig.Nobody}.Mount(t).Write("f", "as an ordinary user")
}

func TestNFSTwoHostsThroughAnOutage(t *testing.T) {
	eachVersion(t, func(t *testing.T, s share) {
		a, b := s.join("1"), s.join("2")
		a.Write("f", "old")
		assert.Equal(t, "old", b.Read("f"))
		mapping := a.Start("python3", "-c", mapper)
		mapping.AwaitOutput("mapped")
		reader := b.Queue("cat", "f")
		mapping.Proceed()
		assert.Equal(t, "new", reader.Wait().OK())
		a.Sh(`echo replaced >g; mv g f; echo 0 >n`).OK()
		assert.Equal(t, "replaced\n", b.Read("f"))

		// Each host counts to five before the outage, and to ten through it.
		const count = `for i in {1..10}; do
			{ read -r n <n; echo $((n+1)) >n; } 9>>n
			((i != 5)) || { echo halfway; read -r; }
		done`
		counters := []*rig.Process{a.Within(slowly).StartSh(count), b.Within(slowly).StartSh(count)}
		for _, counter := range counters {
			counter.AwaitOutput("halfway")
		}
		writer := a.Within(slowly).StartSh(`exec 9>f; printf before >&9; echo held; read -r; printf ', during' >&9`)
		writer.AwaitOutput("held")
		reader = b.Within(slowly).Start("cat", "f")
		b.AwaitWaiters("f", 1)

		server := rig.NewShell(t).Within(slowly)
		server.Run("systemctl", "stop", "nfs-server").OK()
		for _, p := range append(counters, writer) {
			p.Proceed()
		}
		for _, m := range []*rig.Mount{a, b} {
			assert.Contains(t, m.Run("cat", ".ctl/status").OK(), "lease: held")
			assert.Contains(t, m.Run("dsfs", "why").Stdout, "The root blocker is")
		}
		assert.True(t, counters[0].Running() && counters[1].Running() && reader.Running())
		server.Run("systemctl", "start", "nfs-server").OK()

		for _, p := range append(counters, writer) {
			p.Wait().OK()
		}
		assert.Equal(t, "before, during", reader.Wait().OK())
		assert.Equal(t, "20\n20\n", a.Read("n")+b.Read("n"))
	})
}

// The survivor has looked at everything before, so its NFS caches are stale.
func TestNFSSurvivorUndoesADeadHostsWork(t *testing.T) {
	eachVersion(t, func(t *testing.T, s share) {
		a, b := s.join("1"), s.join("2")
		b.AllowLog("completing the dispositions")
		b.Sh(`echo old >ledger; echo old >rewritten.csv; echo old >appended.csv; ! cat created.csv; dsfs history
			dsfs rule add whole '*.csv'`).OK()
		rig.Eventually(t, "the rule on host 1", func() bool { return a.Read(".ctl/rules") == b.Read(".ctl/rules") })
		job := a.Start("dsfs", "run", "--name", "POST", "--dd", "L:old,keep,restore=ledger", "--", "sh", "-c", "echo damaged >ledger; echo held; exec cat")
		writer := a.StartSh(`exec 7>rewritten.csv 8>>appended.csv 9>created.csv; for fd in 7 8 9; do echo half >&$fd; done; echo held; read -r`)
		job.AwaitOutput("held")
		writer.AwaitOutput("held")
		reader := b.Within(slowly).Start("cat", "ledger", "rewritten.csv", "appended.csv")
		b.AwaitWaiting(reader)

		a.KillDaemon()
		endLease(t, s, "1")
		assert.Equal(t, "old\nold\nold\n", reader.Wait().OK())
		b.Run("cat", "created.csv").Exits(1, "No such file")
		a.Remount()
		a.Sh(`echo new >rewritten.csv`).OK()
		assert.Equal(t, "new\n", b.Read("rewritten.csv"))
		failed := a.Run("dsfs", "history", "--failed", "--json").OK()
		assert.Equal(t, []int{3, 1}, []int{strings.Count(failed, `"kind":"undone"`), strings.Count(failed, `"name":"POST"`)}, failed)
	})
}
