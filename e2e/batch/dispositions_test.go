package batch

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// A combination is one DD of the matrix, on a dataset of its own.
type combination struct{ status, normal, abnormal, before string }

func combinations() (all []combination) {
	for _, start := range [][2]string{{"shr", "old"}, {"old", "old"}, {"new", absent}, {"mod", "old"}, {"MOD", absent}} {
		for _, normal := range []string{"", "delete"} {
			for _, abnormal := range []string{"", "keep", "delete", "RESTORE"} {
				all = append(all, combination{start[0], normal, abnormal, start[1]})
			}
		}
	}
	return all
}

func (c combination) String() string {
	return strings.TrimRight(c.status+","+c.normal+","+c.abnormal, ",")
}

// after returns the content once a job that wrote "new" has ended.
func (c combination) after(normal bool) string {
	disposition := c.normal
	if !normal && c.status == "new" {
		disposition = cmp.Or(c.abnormal, "delete")
	} else if !normal {
		disposition = c.abnormal
	}
	switch {
	case disposition == "delete":
		return absent
	case disposition == "RESTORE":
		return c.before
	case c.status == "mod":
		return c.before + "new"
	}
	return "new"
}

func TestEachStatusWithEachDisposition(t *testing.T) {
	t.Parallel()
	ends := []struct {
		name   string
		normal bool
		run    func(m *rig.Mount, script string, flags []string)
	}{
		{"exit 0", true, func(m *rig.Mount, script string, flags []string) {
			m.Run(job(script, flags...)...).OK()
		}},
		{"wrapper killed", false, func(m *rig.Mount, script string, flags []string) {
			midJob(m.Shell, script, flags...).Kill()
		}},
		{"daemon killed", false, func(m *rig.Mount, script string, flags []string) {
			p := midJob(m.Shell, script, flags...)
			m.KillDaemon()
			p.Wait()
			m.AllowLog("unfinished job")
			m.Remount()
		}},
	}
	m := rig.New(t)
	for _, end := range ends {
		m.Run("mkdir", end.name).OK()
		var script string
		var flags []string
		for i, c := range combinations() {
			name := fmt.Sprint(end.name, "/", i)
			if c.before != absent {
				m.Write(name, c.before)
			}
			flags = append(flags, "--dd", fmt.Sprintf("F%d:%s=%s", i, c, name))
			script += fmt.Sprintf("printf new >\"$DD_F%d\"\n", i)
		}
		end.run(m, script, flags)
		for i, c := range combinations() {
			assert.Equal(t, c.after(end.normal), content(t, m, fmt.Sprint(end.name, "/", i)), "%s on %s, %s", c, c.before, end.name)
		}
		m.AwaitIdle()
		assert.Empty(t, journal(t, m))
	}
}

func TestNoWaiterSeesTheDamage(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for _, damage := range []string{"printf 'much longer damage' >f", ": >f", "echo damage >g; mv g f", "rm f"} {
			m.Write("f", "the old content")
			p := midJob(m.Shell, damage+"; cat f >/dev/null || :; : >out", "--dd", "F:old,keep,restore=f", "--dd", "OUT:new=out")
			reader := m.Queue("cat", "out")
			// A name that leads nowhere has no waiters but jobs.
			next := m.Queue(job("cat f", "--dd", "F:shr=f")...)
			var direct *rig.Process
			if damage != "rm f" {
				direct = m.Queue("cat", "f")
			}
			p.Kill()
			assert.Equal(t, "the old content", next.Wait().OK(), damage)
			if direct != nil {
				assert.Equal(t, "the old content", direct.Wait().OK(), damage)
			}
			reader.Wait().Exits(1, "No such file")
		}
	})
}

func TestRestoreOutlastsTheCommandsDescendants(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "old")
		m.Run("ln", "f", "link").OK() // so that the restore is into the inode that the straggler has open
		result := m.Run(job(`setsid sh -c 'exec >>f 2>&-; while echo damage; do :; done' &
			echo $!; until [ "$(stat -c %s f)" -gt 3 ]; do :; done; exit 1`, "--dd", "F:old,keep,restore=f")...).Exits(1)
		var straggler int
		_, err := fmt.Sscan(result.Stdout, &straggler)
		require.NoError(t, err)
		assert.False(t, rig.Alive(straggler))
		assert.Equal(t, "old", m.Read("f"))
		assert.Equal(t, "old", m.Read("link"))
	})
}

func TestRecoveryKillsAWriterThatOutlivedTheDaemon(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("unfinished job")
	m.Write("f", "old")
	p := m.Start(job(`exec 3>>f; echo damage >&3; echo $$ held; while sleep 0.01; do echo damage >&3 || :; done`, "--dd", "F:old,keep,restore=f")...)
	p.AwaitOutput("held")
	var writer int
	_, err := fmt.Sscan(p.Stdout(), &writer)
	require.NoError(t, err)
	freeze(t, p) // or it would end the writer itself
	m.KillDaemon()
	require.True(t, rig.Alive(writer))
	m.Remount()
	assert.False(t, rig.Alive(writer))
	assert.Equal(t, "old", m.Read("f"))
}

func TestModAppendsEveryWrite(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("log", "0")
		m.Run(job(`printf 1 >log; printf 2 1<>log; printf 3 | dd of=log conv=notrunc status=none
			dsfs run --old log -- sh -c 'printf 4 >log'
			printf 5 >five; cp five log; cat five >log; echo 6 | sort -o log
			! truncate -s 1 log`, "--dd", "LOG:mod=log")...).OK()
		assert.Equal(t, "01234556\n", m.Read("log"))
		m.Sh("printf 5 >log").OK()
		assert.Equal(t, "5", m.Read("log"), "outside the job")
	})
}

func TestModFailsAJobThatWouldLoseWhatWasThere(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("log", "0123456789")
	for _, script := range []string{
		`exec 3<>log; head -c 1 <&3; printf x >&3`,
		`printf x | dd of=log bs=1 seek=3 conv=notrunc`,
		`fallocate --punch-hole --length 4 log`,
		`echo new >new; mv new log`,
		`sed -i s/0/x/ log`,
		`rm log`,
	} {
		m.Run(job("("+script+") || :", "--dd", "LOG:mod=log")...).Exits(125, "give the DD status old")
		assert.Equal(t, "0123456789", m.Read("log"), script)
	}
	m.Run(job(`python3 -c "f = open('made', 'wb', 0); f.write(b'abc'); f.seek(0); f.write(b'X')"`, "--dd", "F:mod=made")...).OK()
	assert.Equal(t, "Xbc", m.Read("made"), "a file that was empty has nothing to lose")
}

func TestModRefusesAnExemptDataset(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--exempt", "*.log")
	m.Run(job(": >a.log", "--dd", "LOG:mod=a.log")...).Exits(125, "DD LOG", "exempt")
}

func TestAJobThatMayRestoreCannotBeDowngraded(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "old")
	m.Run(job(`! /bin/echo change "$DSFS_TOKEN" shr >.ctl/command`, "--dd", "F:old,keep,restore=f")...).Exits(0, "Invalid argument")
}

func TestStoppingTheDaemonEndsAJobAbnormally(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "old")
	midJob(m.Shell, "printf new >f", "--dd", "F:old,keep,restore=f")
	m.Daemon().Signal(syscall.SIGTERM)
	m.Daemon().Wait().OK()
	assert.Equal(t, "old", m.Stored("f"))
	assert.Empty(t, journal(t, m))
}

func TestAJobStuckInTheJournalKeepsItsDatasets(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("a disposition failed")
	m.Write("f", "old")
	p := midJob(m.Shell, "printf new >f", "--dd", "F:old,keep,restore=f")
	// The intent cannot be renamed over a directory.
	obstacle := filepath.Join(m.Backing, ".dsfs/local/txn", journal(t, m)[0], "undoing@")
	m.Run("mkdir", obstacle).OK()
	p.Signal(syscall.SIGTERM)
	p.Wait().Exits(125, "stay held")
	reader := m.Queue("cat", "f")
	m.Run("rmdir", obstacle).OK()
	assert.Equal(t, "old", reader.Wait().OK())
}

func TestAJobThatCannotAllocateNeverStarts(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "old")
	m.Write("scratch", "old")
	m.Run("dsfs", "alloc", "g", "--gdg", "--limit", "2").OK()
	for _, c := range []struct {
		dd, want string
	}{
		{"BAD:new=f", "already exists"},
		{"BAD:old=missing", "does not exist"},
		{"BAD:shr=missing", "does not exist"},
		{"BAD:new=missing/f", "directory"},
		{"BAD:shr=g(0)", "generation (0)"},
		{"BAD:old=g(-1)", "generation (-1)"},
		{"BAD:shr=g(+2)", "does not exist"},
		{"BAD:new=g(1)", "(+1)"},
		{"BAD:new=f(+1)", "not a generation data group"},
		{"BAD:old,delete=g", "not a regular file"},
		{"BAD:shr=/etc/passwd", "outside"},
		{"BAD:shr=.ctl/locks", "reserved"},
		{"BAD:olde=f", `"olde"`},
		{"BAD:old,restore=f", `"restore"`},
		{"BAD:old,keep,pass=f", `"pass"`},
		{"BAD=f", "NAME:STATUS"},
	} {
		result := m.Run(job("echo started", "--dd", "OUT:new,keep,keep=out", "--dd", "GEN:new=g(+1)",
			"--dd", "IN:old,delete=scratch", "--dd", c.dd)...).Exits(125, "BAD", c.want)
		assert.Empty(t, result.Stdout)
	}
	m.Run(job(":", "--dd", "A:shr=f", "--dd", "A:new=scratch")...).Exits(125, "DD A", "twice")
	m.Run("dsfs", "run", "--dd", "OUT:new,keep,keep=out", "--dd", "IN:old,delete=scratch", "--", "no-such-command").Exits(127)
	holder := m.Hold(rig.SHR, "f")
	m.Run(job(":", "--nowait", "--dd", "OUT:new=out", "--dd", "F:old=f")...).Exits(75, "busy")
	holder.Release()

	assert.Equal(t, []string{"f", "g", "scratch"}, list(t, m.Root))
	assert.Empty(t, list(t, m.Path("g")))
	assert.Empty(t, journal(t, m))
}

func TestDDNamesLeadToTheDataset(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	for _, name := range []string{"a b=c:d,e", "-\xff\n$(x)", "photo(1)", "literal(0)"} {
		m.Write("dir/"+name, name)
		out := m.In(m.Path("dir")).Run(job(`cd /; printf %s "$DD_in"; cat "$DD_in"`, "--dd", "in:shr="+name)...).OK()
		assert.Equal(t, m.Path("dir/"+name)+name, out)
	}
}

func TestStatusIsJudgedAtTheGrant(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	first := m.HoldJob("--dd", "F:new=f")
	second := m.Queue(job(":", "--dd", "F:new=f")...)
	third := m.Queue(job("umask 077; dsfs run --dd G:new=g -- true", "--dd", "F:old,delete=f")...)
	first.Release()
	second.Wait().Exits(125, "DD F", "already exists")
	third.Wait().OK()
	assert.Equal(t, "600 g\n", m.Sh("stat -c '%a %n' *").OK())
}

func TestStepsNest(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "0")
	out := m.Run(job(`printf 1 >f
		dsfs run --dd F:old,keep,restore=f -- sh -c 'printf 2 >f; exit 1' || cat f
		dsfs run --dd F:old,keep,restore=f -- sh -c 'printf 3 >f'; cat f
		dsfs run --dd F:old,keep,restore=f -- sh -c 'printf 4 >f; kill -KILL $0; exec sleep 30' $$`,
		"--dd", "F:old,keep,restore=f")...).Exits(137).Stdout
	assert.Equal(t, "13", out)
	assert.Equal(t, "0", m.Read("f"))
}

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	m := mountOver(t, "tmpfs", "size=1m")
	m.AllowLog("the history is losing entries")
	old := strings.Repeat("x", 300<<10)
	m.Write("f", old)
	m.Run(job("cat /dev/zero >f", "--dd", "F:old,keep,restore=f")...).Exits(1, "No space")
	assert.Equal(t, old, m.Read("f"))

	m.Write("f", old+old)
	m.Run(job(":", "--dd", "OUT:new=out", "--dd", "F:old,keep,restore=f")...).Exits(125, "DD F", "save a copy", "no space")
	assert.Equal(t, []string{"f"}, list(t, m.Root))
	assert.Empty(t, journal(t, m))
}

func TestDispositionsHaveOnlyTheUsersRights(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	m.Sh(`mkdir -m 1777 shared; mkdir closed; printf old | tee shared/roots closed/f shared/secret >/dev/null
		chmod 666 shared/roots closed/f; chmod 600 shared/secret`).OK()
	alice := m.As(rig.Alice)
	for _, dd := range []string{"F:old,delete=shared/roots", "F:old,delete=closed/f", "F:new=closed/new", "F:shr=shared/secret", "F:old,keep,restore=shared/secret"} {
		alice.Run(job(":", "--dd", dd)...).Exits(125, "DD F")
	}
	for _, name := range []string{"shared/roots", "closed/f"} {
		alice.Run(job(`printf new >"$DD_F"; exit 9`, "--dd", "F:old,keep,restore="+name)...).Exits(9)
		assert.Equal(t, "old0 666\n", m.Sh(`cat "$1"; stat -c '%u %a' "$1"`, name).OK())
	}
	alice.Run(job("printf old >shared/hers", "--dd", "F:new=shared/hers")...).OK()
	alice.Run(job("rm shared/hers; exit 9", "--dd", "F:old,keep,restore=shared/hers")...).Exits(9)
	assert.Equal(t, fmt.Sprintln("old", rig.Alice), m.Sh("cat shared/hers; stat -c ' %u' shared/hers").OK())
}

func TestRestoreOnAnUnprivilegedMount(t *testing.T) {
	t.Parallel()
	m := rig.Options{UID: rig.Nobody}.Mount(t)
	m.Write("f", "old")
	m.Run(job("printf new >f; exit 9", "--dd", "F:old,keep,restore=f")...).Exits(9)
	assert.Equal(t, "old", m.Read("f"))
}
