package job

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/activity"
)

func TestAnAbnormalEndAppliesTheDispositionsAndNamesThem(t *testing.T) {
	x := newFixture(t)
	x.write("master", "old")
	x.write("in", "payments")
	j := x.job(ctl.JobSpec{}, "M:old,keep,restore=master", "I:old,delete=in", "O:new=out")
	x.write("master", "half")
	assert.ElementsMatch(t, []ctl.Undone{{Dataset: "master", Effect: dataset.Restored}, {Dataset: "out", Effect: dataset.Deleted}}, j.end(8).Undone)
	assert.Equal(t, []string{"old", "payments", "(absent)"}, []string{x.read("master"), x.read("in"), x.read("out")})
}

func TestAJobWaitsOrIsRefused(t *testing.T) {
	x := newFixture(t)
	old := ctl.JobSpec{OLD: []ctl.Text{"f"}}
	first := x.submit(x.child, old, nil)
	x.job(ctl.JobSpec{SHR: []ctl.Text{"f"}, NoWait: true}).refused("busy")
	second := x.job(old).is(ctl.Waiting)
	first.end(0)
	second.receive().end(0)

	x.job(ctl.JobSpec{}, "I:shr=missing").refused("DD I")
	x.job(ctl.JobSpec{OLD: []ctl.Text{"../f"}}).refused("not a clean path")
	x.job(ctl.JobSpec{Enqueue: &ctl.Named{Scope: "system", QName: "Q", RName: "r"}}).end(0)
}

func TestARestartSkipsWhatIsDoneAndTakesBackWhatIsNot(t *testing.T) {
	x := newFixture(t)
	x.write("log", "old")
	night := x.night()
	load := x.step("LOAD", "O:new=loaded")
	x.use(activity.Replace, "loaded", "data")
	load.end(0)
	post := x.step("POST", "L:mod=log", "R:new,keep,keep=rejects")
	x.use(activity.Append, "log", "old half")
	post.end(8)
	night.end(8)

	night = x.night()
	x.step("LOAD", "O:new=loaded").is(ctl.Skipped)
	post = x.step("POST", "L:mod=log", "R:new,keep,keep=rejects").is(ctl.Granted)
	assert.Len(t, post.Notes, 2)
	assert.Equal(t, "old", x.read("log"))
	kept, err := x.Versions.List("log")
	require.NoError(t, err)
	assert.Len(t, kept, 1)
	post.end(0)
	night.end(0)
	assert.NoFileExists(t, filepath.Join(x.dir, dataset.StateDir, recordFile(uint32(os.Getuid()), "NIGHT")))
}

func TestARefusedRestartFailsItsJobAndEveryLaterStep(t *testing.T) {
	x := newFixture(t)
	x.write("books/ledger", "opening")
	night := x.night("B:old=books")
	post := x.step("POST")
	x.use(activity.Update, "books/ledger", "posted")
	x.use(activity.Create, "books/new", "made")
	post.end(8)
	night.end(8)

	night = x.night("B:old=books")
	x.step("POST").refused("may have changed books/ledger")
	x.step("REPORT").refused("--restart-at POST")
	require.ErrorContains(t, night.end(0).Error, "the restart was refused")
	assert.Equal(t, "made", x.read("books/new"))

	night = x.job(ctl.JobSpec{Name: "NIGHT", Restartable: true, Restart: true, RestartAt: "POST"}, "B:old=books")
	x.step("POST").end(0)
	assert.Equal(t, "(absent)", x.read("books/new"))
	require.Nil(t, night.end(0).Error)
	x.job(ctl.JobSpec{Name: "NIGHT", Restartable: true, Restart: true, RestartAt: "POST"}).refused("has no failed run")
}

func TestAStepThatSucceededAtItsSecondTryIsSkipped(t *testing.T) {
	x := newFixture(t)
	x.write("ledger", "opening")
	night := x.night()
	x.step("POST", "L:old,keep,restore=ledger").end(75)
	post := x.step("POST", "L:old,keep,restore=ledger")
	x.use(activity.Update, "ledger", "posted")
	post.end(0)
	night.end(8)

	night = x.night()
	x.step("POST", "L:old,keep,restore=ledger").is(ctl.Skipped)
	night.end(0)
}

func TestARestartHeedsFilesThatNobodyDeclared(t *testing.T) {
	x := newFixture(t)
	night := x.night()
	post := x.step("POST", "M:new=master")
	x.use(activity.Update, "master.1", "keys")
	x.use(activity.Update, "ledger", "half")
	x.use(activity.Append, "log", "began")
	post.end(8)
	night.end(8)

	night = x.night()
	post = x.step("POST", "M:new=master")
	assert.NotContains(t, post.Error.Error(), "master")
	post.refused("step POST may have changed ledger")
	night.end(8)

	night = x.job(ctl.JobSpec{Name: "NIGHT", Restartable: true, Restart: true, RestartAt: "POST"})
	post = x.step("POST", "M:new=master")
	require.Len(t, post.Notes, 1)
	assert.Contains(t, post.Notes[0], "added to log in the failed run stays")
	post.end(0)
	night.end(0)
}

func TestAStepsStandardInputIsAPartOfItsCommand(t *testing.T) {
	for name, c := range map[string]struct {
		before, after, day ctl.Text
		want               ctl.State
	}{
		"the same file":          {"/in", "/in", "tuesday", ctl.Skipped},
		"another file":           {"/monday", "/tuesday", "monday", ctl.Granted},
		"a pipe":                 {"pipe:[1]", "pipe:[2]", "monday", ctl.Skipped},
		"a pipe, on another day": {"pipe:[1]", "pipe:[2]", "tuesday", ctl.Granted},
		"the job's, on any day":  {"pipe:[7]", "pipe:[7]", "tuesday", ctl.Skipped},
	} {
		t.Run(name, func(t *testing.T) {
			x := newFixture(t)
			run := func(day, input ctl.Text) (night, step *client) {
				night = x.job(ctl.JobSpec{Name: "NIGHT", Command: day, Restartable: true, Restart: true, Identity: &ctl.StepIdentity{Input: "pipe:[7]"}})
				return night, x.submit(x.child, ctl.JobSpec{Name: "LOAD", Restartable: true, Identity: &ctl.StepIdentity{Input: input}}, nil)
			}
			night, step := run("monday", c.before)
			step.end(0)
			night.end(8)
			_, step = run(c.day, c.after)
			step.is(c.want)
		})
	}
}

func TestSealingTellsADeadStepsWorkFromLaterChanges(t *testing.T) {
	x := newFixture(t)
	x.write("log", "old")
	night := x.night()
	post := x.step("POST", "L:mod=log")
	x.write("log", "old half")
	SealSteps(x.Store, x.Log)
	record, err := loadRecord(x.Store, recordFile(uint32(os.Getuid()), "NIGHT"))
	require.NoError(t, err)
	size, _, _ := record.Steps[0].Uses["log"].After.File()
	assert.EqualValues(t, len("old half"), size)
	post.end(0)
	night.end(0)
}

func TestGenerationsKeepTheirMeaningThroughAJobAndItsRestart(t *testing.T) {
	x := newFixture(t)
	x.write("g/G0001V00", "yesterday")
	require.NoError(t, unix.Setxattr(filepath.Join(x.dir, "g"), dataset.LimitAttr, []byte("5"), 0))
	both := []ctl.Text{"g/G0001V00", "g/G0002V00"}

	night := x.night()
	x.step("WRITE", "O:new=g(+1)").end(0)
	compare := x.step("COMPARE", "A:shr=g(0)", "B:shr=g(+1)")
	assert.Equal(t, both, compare.Datasets)
	compare.end(8)
	x.step("AGAIN", "I:shr=g(0)", "O:new=g(+1)").refused("g/G0002V00 has rolled in")
	night.end(8)

	x.job(ctl.JobSpec{}, "O:new=g(+1)").end(0)
	night = x.night()
	x.step("WRITE", "O:new=g(+1)").is(ctl.Skipped)
	compare = x.step("COMPARE", "A:shr=g(0)", "B:shr=g(+1)")
	assert.Equal(t, both, compare.Datasets)
	compare.end(0)
	night.end(0)
}
