package batch

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestAStoreThatTheLastReleaseLeftBusyOpensWhole(t *testing.T) {
	t.Parallel()
	sh := rig.NewShell(t)
	sh.Run("tar", "--xattrs", "-xf", rig.Source("internal/daemon/migrate/testdata/busy1.tar.gz")).OK()
	m := rig.Options{Backing: sh.Dir()}.Mount(t)
	m.AwaitLog("unfinished job")
	assert.Equal(t, "old appended\nold linked\nold rewritten\nold undone\nold updated\nold master\n", m.Sh("cat sub/* master").OK())
	assert.Equal(t, "OLD1\nOLD2\n", m.Read(".ctl/text/cards"))
	assert.Equal(t, "640\n", m.Run("stat", "-c", "%a", "sub/rewritten.csv").OK())
	assert.Equal(t, []string{"G0001V00"}, list(t, m.Path("reports")))
	assert.Contains(t, m.Run("dsfs", "rule", "list").OK(), "*.csv")
	assert.Contains(t, m.Run("dsfs", "history", "--json").OK(), "recovery completed it")
	assert.Equal(t, "torn\n", m.Sh("cat .ctl/failed/*master").OK())
}

func TestSQLiteIsRestoredInEachJournalMode(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	// The job commits one transaction, and is killed in a second that has reached the file.
	const work = `sqlite3 "$DD_DB" "pragma journal_mode=$1" "insert into t select value from generate_series(1, 20000)" \
		"pragma cache_size=5" begin "update t set x = x + 1" '.system kill -9 $PPID' >/dev/null`
	for _, mode := range []string{"delete", "truncate", "persist", "wal", "memory", "off"} {
		db := mode + ".db"
		m.Run("sqlite3", db, "pragma journal_mode="+mode, "create table t(x); create index i on t(x); insert into t values(7)").OK()
		before := m.Read(db)
		m.Run(append(job(work+"; false", "--dd", "DB:old,keep,restore="+db), "sh", mode)...).Exits(137, "restored")
		same(t, before, m.Read(db), mode)
		assert.Equal(t, "ok\n7\n", m.Run("sqlite3", db, "pragma integrity_check", "select * from t").OK(), mode)
	}
}

func TestADirectoryIsRestored(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.AllowLog("unfinished job")
		m.Sh("mkdir -p d/sub; echo a >d/a; echo b >d/sub/b; ln -s a d/link").OK()
		const describe = `find d -printf '%p %y %m %s %T@\n' | sort; cat d/a d/sub/b`
		const damage = "echo x >>d/a; mv d/sub d/moved; rm d/link d/moved/b; mkdir d/new; echo y >d/new/f; chmod 700 d; echo ran >>outside"
		before := m.Sh(describe).OK()
		m.Run(job(damage+"; false", "--dd", "D:old,keep,restore=d")...).Exits(1, "restored")
		assert.Equal(t, before, m.Sh(describe).OK())

		p := midJob(m.Shell, damage, "--dd", "D:old,keep,restore=d")
		m.KillDaemon()
		p.Wait().Exits(125)
		m.Remount()
		assert.Equal(t, before, m.Sh(describe).OK())
		assert.Equal(t, "ran\nran\n", m.Read("outside"))
	})
}

func TestAnIndexedFileIsRestoredPastItsCache(t *testing.T) {
	t.Parallel()
	m, home := rig.New(t), rig.TempDir(t)
	program := filepath.Join(home, "indexed")
	m.Run("cobc", "-x", "-o", program, rig.Source("e2e/batch/testdata/indexed.cob")).OK()
	sh := m.Env("DB_HOME=" + home)
	sh.Run(job(program+" create 1aA", "--dd", "CARDS:new=cards")...).OK()
	sh.Run(job(program+" add 2bB; false", "--dd", "CARDS:old,keep,restore=cards")...).Exits(1, "restored")
	sh.Run(job(program+" add 2bB", "--dd", "CARDS:old,keep,restore=cards")...).OK()
	sh.Run(job(program+" add 1cC", "--dd", "CARDS:old=cards")...).Exits(1, "22")
}

func TestRestoreErasesNoOtherProgramsWrite(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("a disposition failed")
	m.Write("f", "old\n")
	m.Run("dsfs", "rule", "add", "exempt", "f").OK()
	m.Run(job("true", "--dd", "F:old,keep,restore=f")...).Exits(125, "exempt")
	m.Run("dsfs", "rule", "remove", "exempt", "f").OK()

	m.Run("dsfs", "set", "--on-contention", "observe").OK()
	p := midJob(m.Shell, "echo half >>f", "--dd", "F:old,keep,restore=f")
	m.Sh("echo good >>f").OK()
	p.Signal(syscall.SIGTERM)
	p.Wait().Exits(125, "another program has written it too")
	assert.Equal(t, "old\nhalf\ngood\n", m.Read("f"))
	assert.Equal(t, "old\n", m.Sh("cat .ctl/versions/f/*").OK())
}

func TestRestoreOfARedirectedOutputFailsItsWholeWrite(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("out", "yesterday\n")
	m.Run("dsfs", "rule", "add", "whole", "out").OK()
	m.Sh("dsfs run --dd OUT:old,keep,restore=out -- sh -c 'echo half; false' >out").Exits(1, "restored")
	assert.Equal(t, "yesterday\n", m.Read("out"))
	m.Sh("dsfs run --dd OUT:old,keep,restore=out -- echo today >out").OK()
	assert.Equal(t, "today\n", m.Read("out"))
}

func TestUnmountingADeadMountRecoversIt(t *testing.T) {
	t.Parallel()
	for _, inPlace := range []bool{false, true} {
		m := rig.Options{InPlace: inPlace}.Mount(t)
		m.AllowLog("unfinished job")
		m.Write("f", "old")
		p := midJob(m.Shell, "echo torn >f", "--dd", "F:old,keep,restore=f")
		m.KillDaemon()
		p.Wait().Exits(125)
		m.In("/").Run("dsfs", "unmount", m.Root).OK()
		data, err := os.ReadFile(filepath.Join(m.Backing, "f"))
		require.NoError(t, err)
		assert.Equal(t, "old", string(data))
		m.Remount()
	}
}

func TestRecoveryKeepsARepairAndHoldsWhatItCannotPutBack(t *testing.T) {
	t.Parallel()
	m := rig.Options{Backing: rig.Tmpfs(t, "8m")}.Mount(t)
	m.AllowLog("unfinished job", "left as it is", "a disposition failed", "stay held")
	m.Sh("mkdir locked; for f in repaired plain locked/f; do echo old >$f; done").OK()
	p := midJob(m.Shell, "for f in repaired plain; do echo torn >$f; done; rm locked/f",
		"--dd", "A:old,keep,restore=repaired", "--dd", "B:old,keep,restore=plain", "--dd", "C:old,keep,restore=locked/f")
	m.KillDaemon()
	p.Wait().Exits(125)
	time.Sleep(500 * time.Millisecond) // a change counts as later than the crash after a quarter of a second
	backing := m.In(m.Backing)
	backing.Sh("echo mended >repaired; chattr +i locked").OK()

	m.Remount()
	m.AwaitLog("stay held")
	assert.Equal(t, "mended\nold\n", m.Run("cat", "repaired", "plain").OK())
	m.AwaitHolders("locked/f", 1)
	backing.Run("chattr", "-i", "locked").OK()
	m.AwaitIdle()
	assert.Equal(t, "old\n", m.Read("locked/f"))
}

func TestStoppingTheDaemonUndoesAWriteThroughTheView(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("text cannot be written")
	m.Write("cards", "OLD1OLD2")
	m.Run("dsfs", "alloc", "cards", "--recfm", "fb", "--lrecl", "4").OK()
	p := m.StartSh("exec 3>.ctl/text/cards; echo HALF >&3; echo held; exec cat")
	p.AwaitOutput("held")
	m.Daemon().Signal(syscall.SIGTERM)
	m.Daemon().Wait().OK()
	assert.Equal(t, "OLD1OLD2", m.Stored("cards"))
	p.Kill()
}
