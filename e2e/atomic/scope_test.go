package atomic_test

import (
	"flag"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

var pastTheLimit = flag.Bool("atomic.limit", false, "also make a job pass the limit of 250,000 files, which takes minutes")

func TestWhatIsOutsideTheTransactionSurvivesARollback(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Sh(`dsfs rule add exempt '*.pid'; echo old >ledger; echo old >edited.log`).OK()
		m.Sh(`dsfs run --atomic --name POST --keep '*.log' -- bash -ec '
			echo new >>ledger; echo new >report; echo 7 >job.pid; echo fd3 >&3; echo reopened >>/dev/stdout
			mkdir logs; echo kept >logs/run.log; echo x >logs/other; sed -i s/old/edited/ edited.log; exit 1' >>out 3>three`).
			Exits(1, "job POST is rolled back: restored ledger; removed", "report", "job.pid is exempt", "logs is left as it is")
		assert.Equal(t, "edited.log job.pid ledger logs/run.log out three\nedited\n7\nold\nkept\nreopened\nfd3\n",
			m.Sh(`set -- edited.log job.pid ledger logs/* out three; echo "$@"; cat "$@"; test ! -e report`).OK())
	})
}

func TestWhatARollbackTakesAwayIsKept(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	outside := rig.NewShell(t)
	outside.Sh(`echo only >feed`).OK()
	m.Run(atomically(`mv ` + outside.Dir() + `/feed .; echo scratch >tmp; rm tmp; exit 1`)...).Exits(1)
	assert.Equal(t, "only\n", m.Sh(`cat .ctl/versions/feed/*; test ! -e .ctl/versions/tmp`).OK())
}

func TestAStepRollsBackAloneOrWithItsJob(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	const steps = `echo job >>f; dsfs run --atomic -- sh -c 'echo good >>f'
		dsfs run --atomic -- sh -c 'echo bad >>f; : >g; exit 1' || echo failed >>f
		dsfs run --dd F:old,keep,restore=f --dd G:new=g -- sh -c 'echo bad >f; exit 1' || dsfs run --dd H:new=h -- true`
	m.Run(atomically(steps + "; exit 2")...).Exits(2)
	assert.Empty(t, m.Run("ls").OK())
	m.Run(atomically(steps)...).OK()
	assert.Equal(t, "f h\njob\ngood\nfailed\n", m.Sh(`echo *; cat f`).OK())
}

func TestDDsShareTheVerdict(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`echo old >log; echo feed >in`).OK()
	dds := []string{"--dd", "IN:old,delete=in", "--dd", "LOG:mod=log", "--dd", "OUT:new=out"}
	const work = `cat $DD_IN >$DD_OUT; echo more >$DD_LOG; echo undeclared >other`
	m.Run(atomically(work+"; exit 1", dds...)...).Exits(1)
	assert.Equal(t, "in log\nfeed\nold\n", m.Sh(`echo *; cat *`).OK())
	m.Run(atomically(work, dds...)...).OK()
	assert.Equal(t, "log other out\nold\nmore\nundeclared\nfeed\n", m.Sh(`echo *; cat *`).OK())
}

func TestARestartRunsTheStepThatWasRolledBack(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	const night = `dsfs run --name NIGHT --restart -- sh -ec '
		dsfs run --atomic --name ONE -- sh -c "echo one >>first"
		dsfs run --atomic --name TWO -- sh -c "echo two >>second; test -e fixed"'`
	m.Sh(night).Exits(1)
	m.Sh(`: >fixed; `+night).Exits(0, "step ONE is skipped")
	assert.Equal(t, "one\ntwo\n", m.Sh(`cat first second`).OK())
}

func TestAnOrdinaryUsersDaemon(t *testing.T) {
	t.Parallel()
	m := rig.Options{UID: rig.Nobody}.Mount(t)
	const show = `find . -mindepth 1 -name .ctl -prune -o -printf '%p %m %s %T@\n' | sort`
	before := m.Sh(`mkdir -p d/sealed; echo old >d/f; echo old >readonly; echo old >secret; chmod 444 readonly; chmod 0 secret; chmod 555 d/sealed; ` + show).OK()
	const work = `echo new >d/f; rm -f readonly secret; rmdir d/sealed; mkdir new; echo new >new/g; chmod 555 new; mv d e`
	job := paused(m.Shell, work, `exit 1`)
	stat := m.Start("stat", "-c", "%s", "readonly")
	m.AwaitWaiters("readonly", 1)
	job.Proceed()
	job.Wait().Exits(1)
	assert.Equal(t, "4\n", stat.Wait().OK())
	assert.Equal(t, before, m.Sh(show).OK())
	m.Run(atomically(work)...).OK()
	assert.Equal(t, "e/f new/g\n", m.Sh(`echo */*; chmod 755 new`).OK())
}

func TestWhatCannotBeAtomicIsRefused(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Run("dsfs", "run", "--retries", "3", "--", "true").Exits(125, "need --atomic")
	m.Run(atomically(`: >f`, "--keep", "[")...).Exits(125, "not a valid glob")
	m.Run(atomically(`: >f; chattr +d f`)...).Exits(1, "not supported")
	m.Sh(`dsfs set --on-contention observe`).OK()
	m.Run(atomically(`: >f`)...).Exits(125, "only observes", "dsfs set --on-contention wait")
	assert.Empty(t, m.Sh(`ls; dsfs set --on-contention wait >/dev/null`).OK())
	m.Run(atomically(`: >f`)...).OK()
}

func TestAJobThatFillsTheDiskIsRolledBackThoughItIgnoresTheError(t *testing.T) {
	t.Parallel()
	m := rig.Options{Backing: rig.Tmpfs(t, "4m")}.Mount(t)
	m.AllowLog("history", "could not be kept")
	m.Write("ledger", "old\n")
	m.Run(atomically(`echo new >ledger; head -c 8M /dev/zero >big || true`)...).Exits(125, "no space left on device", "rolled back")
	assert.Equal(t, "ledger\nold\n", m.Sh(`ls; cat ledger; head -c 3M /dev/zero >big`).OK())
}

func TestAJobMayUseManyFilesUpToTheLimit(t *testing.T) {
	t.Parallel()
	m := rig.Options{Backing: rig.Tmpfs(t, "2g"), Deadline: time.Hour}.Mount(t)
	create := func(n int) rig.Result {
		return m.Within(time.Hour).Run(atomically(`for ((i = 0; i < ` + strconv.Itoa(n) + `; i++)); do : >$i; done`)...)
	}
	files := 500
	if *pastTheLimit {
		create(260_000).Exits(125, "250000 files, which is the limit", "rolled back")
		assert.Empty(t, m.Run("ls").OK())
		files = 200_000
	}
	create(files).OK()
	assert.Equal(t, strconv.Itoa(files)+"\n", m.Sh(`ls | wc -l`).OK())
}

func TestAFileThatIsMovedToAKeptNameStaysInTheTransaction(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`mkdir d scratch; for f in a b d/c; do echo $f >$f; done`).OK()
	m.Run(atomically(`mv a b d scratch; echo more >>scratch/a; rm -r scratch/{b,d}; exit 1`, "--keep", "scratch")...).Exits(1)
	assert.Equal(t, "a\nb\nd/c\n", m.Sh(`cat a b d/c; ls scratch`).OK())
}

func TestAJobThatRestoresADirectoryHoldsAllThatItsAtomicStepsChange(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`mkdir d; echo old >other`).OK()
	job := m.Start("dsfs", "run", "--dd", "D:old,keep,restore=d", "--", "sh", "-c",
		`dsfs run --atomic -- sh -c 'echo step >d/f; echo step >>other'; echo paused; read _; exit 1`)
	job.AwaitOutput("paused")
	outsider := m.QueueSh(`echo outsider >>other`)
	job.Proceed()
	job.Wait().Exits(1)
	outsider.Wait().OK()
	assert.Equal(t, "old\noutsider\n", m.Sh(`cat other; ls d`).OK())
}

func TestARollbackRestoresWhatChangesAsASideEffect(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	m.Sh(`mkdir -m 777 d; cd d; dsfs alloc master --recfm fb --lrecl 4; echo new >feed; echo old >program; chmod 4777 program`).OK()
	m.As(rig.Nobody).Run(atomically(`echo more >>d/program; exit 1`)...).Exits(1)
	m.Run(atomically(`mv d/feed d/master; exit 1`)...).Exits(1)
	assert.Equal(t, "4777\n", m.Sh(`stat -c %a d/program; getfattr -m recfm d/feed`).OK())
}

func TestLineageLeavesOutWhatWasRolledBack(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`dsfs run --name GOOD -- sh -c 'echo good >f'
		dsfs run --name OUTER -- sh -c 'dsfs run --atomic -- sh -c "echo bad >f; exit 1"; : >g'`).OK()
	m.Run(atomically(`dsfs run --name STEP -- sh -c 'echo bad >f'; exit 1`)...).Exits(1)
	assert.Contains(t, m.Run("dsfs", "lineage", "f").OK(), "made by job GOOD")
}

func TestVersionsGiveWayToAJobsNewFiles(t *testing.T) {
	t.Parallel()
	m := rig.Options{Backing: rig.Tmpfs(t, "16m,nr_inodes=150")}.Mount(t)
	m.Sh(`mkdir d; for i in {1..40}; do echo old >d/$i; done`).OK()
	m.Run(atomically(`rm d/*`)...).OK()
	m.Run(atomically(`for i in {1..100}; do : >d/new$i; done`)...).OK()
}
