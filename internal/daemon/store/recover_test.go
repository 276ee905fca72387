package store

import (
	"os"
	"testing"

	"dsfs/dataset"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRecoveryStopsEveryJobAndThenUnwinds(t *testing.T) {
	b := newBed(t)
	b.write("f", "before the job")
	b.allocate(restored("f"), created("out"))
	b.write("f", "before the step")
	b.allocate(restored("f"))
	b.write("f", "damaged")
	b.write(journal+"/0/saved/0", "a copy that no intent came to name")
	b.opts.System = "renamed"
	b.restart()

	var stopped []Job
	require.NoError(t, b.Recover("renamed", func(j Job) {
		assert.Equal(t, "damaged", b.read("f"))
		stopped = append(stopped, j)
	}, nil))
	assert.Equal(t, []Job{job, job}, stopped)
	assert.Equal(t, "before the job", b.read("f"))
	assert.Equal(t, absent, b.read("out"))
	assert.Empty(t, b.list(journal))
}

func TestRecoveryResumesARestore(t *testing.T) {
	b := newBed(t)
	b.write("f", "old f")
	b.write("g", "old g")
	a := b.allocate(restored("f"), restored("g"))
	b.write("f", "damaged")
	b.write("g", "damaged")
	require.NoError(t, a.record(Abnormal))
	require.NoError(t, a.restore(0))
	b.restart()
	require.NoError(t, b.Recover("a", func(Job) {}, nil))
	assert.Equal(t, "old f", b.read("f"))
	assert.Equal(t, "old g", b.read("g"))
}

func TestADamagedJournalIsNotPassedOver(t *testing.T) {
	b := newBed(t)
	b.write(journal+"/1/running@", "{")
	err := b.Recover("a", func(Job) {}, nil)
	require.ErrorIs(t, err, ErrUnfinished)
	require.ErrorContains(t, err, journal+"/1")
}

func TestAnEndThatCannotBeJournalledCanBeTriedAgain(t *testing.T) {
	b := newBed(t)
	a := b.allocate(created("out"))
	obstacle := b.path(".dsfs/" + a.intentName(Abnormal, ""))
	require.NoError(t, os.Mkdir(obstacle, 0o700))
	require.ErrorIs(t, a.End(Abnormal), ErrUnfinished)
	require.NoError(t, os.Remove(obstacle))
	require.NoError(t, a.End(Abnormal))
	assert.Equal(t, absent, b.read("out"))
}

func sysplex(t *testing.T) (a, b, c *bed) {
	t.Helper()
	dir := t.TempDir()
	join := func(system string) *bed { return openBed(t, dir, Options{System: system, Sysplex: "east"}) }
	return join("a"), join("b"), join("c/..")
}

func TestRecoveryLeavesOtherSystemsAlone(t *testing.T) {
	a, b, c := sysplex(t)
	late := a.allocate(created("of a"))
	c.allocate(created("of c"))
	b.restart()
	require.NoError(t, b.Recover("b", func(Job) { t.Error("stopped a live job") }, nil))
	systems, err := b.Unfinished()
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "c/.."}, systems)

	require.NoError(t, b.Recover("a", func(Job) {}, nil))
	assert.Equal(t, []string{".dsfs", "of c"}, b.list("."))

	// A system that was only thought dead must not undo the next job's work.
	b.write("of a", "the next job's")
	require.ErrorIs(t, late.End(Abnormal), errTaken)
	assert.Equal(t, "the next job's", b.read("of a"))
}

func TestARecoveryPassesFromSystemToSystem(t *testing.T) {
	a, b, c := sysplex(t)
	a.allocate(created("out"))
	jobs, err := b.journalled()
	require.NoError(t, err)
	require.NoError(t, jobs[0].record(Abnormal))

	require.ErrorIs(t, c.Recover("a", func(Job) {}, nil), ErrUnfinished, "b is at work on it")
	require.NoError(t, c.Recover("b", func(Job) {}, nil))
	require.NoError(t, c.Recover("a", func(Job) {}, nil))
	assert.Equal(t, absent, c.read("out"))
}

func TestAFencedSystemLeavesItsJobsToAnother(t *testing.T) {
	a, b, _ := sysplex(t)
	a.write("f", "before the job")
	var lost error
	fenced := job
	fenced.Fence = func() error { return lost }
	running, err := Allocate(t.Context(), a.Store, fenced, []dataset.DD{restored("f")}, nil)
	require.NoError(t, err)
	a.write("f", "damaged")

	lost = os.ErrDeadlineExceeded
	require.ErrorIs(t, running.End(Abnormal), lost)
	require.ErrorIs(t, a.Recover("a", func(Job) {}, fenced.Fence), lost)
	_, err = Allocate(t.Context(), a.Store, fenced, []dataset.DD{created("out")}, nil)
	require.ErrorIs(t, err, lost)
	assert.Equal(t, "damaged", a.read("f"))
	assert.Equal(t, absent, a.read("out"))

	require.NoError(t, b.Recover("a", func(Job) {}, nil))
	assert.Equal(t, "before the job", b.read("f"))
}

func TestAStandInTriesAgainWhatItCouldNotFinish(t *testing.T) {
	a, b, _ := sysplex(t)
	a.write("f", "old")
	a.allocate(restored("f"))
	require.NoError(t, os.Remove(a.path("f")))
	a.write("f/now a directory", "")
	a.write(".dsfs/"+keptDir, "in the way")
	require.ErrorIs(t, b.Recover("a", func(Job) {}, nil), ErrUnfinished)

	require.NoError(t, os.Remove(a.path(".dsfs/"+keptDir)))
	require.NotErrorIs(t, b.Recover("a", func(Job) {}, nil), ErrUnfinished)
	assert.Len(t, b.list(".dsfs/"+keptDir), 1)
}

func TestALeaseLostWhileAStepAwaitsItsTurnStopsTheStep(t *testing.T) {
	a, b, _ := sysplex(t)
	var lost error
	fenced := job
	fenced.Fence = func() error { return lost }
	running, err := Allocate(t.Context(), a.Store, fenced, []dataset.DD{created("out")}, nil)
	require.NoError(t, err)
	a.OnChange(func(_ string, step func() error) error {
		lost = os.ErrDeadlineExceeded
		require.NoError(t, b.Recover("a", func(Job) {}, nil))
		b.write("out", "the next job's")
		return step()
	})
	require.ErrorIs(t, running.End(Abnormal), os.ErrDeadlineExceeded)
	assert.Equal(t, "the next job's", b.read("out"))
}

func TestAJobFencedAsItBeginsLeavesAStandInItsCopies(t *testing.T) {
	a, b, _ := sysplex(t)
	a.write("f", "old")
	var taken *Allocation
	fenced := job
	fenced.Fence = func() error {
		jobs, err := b.journalled()
		if len(jobs) == 0 {
			return err
		}
		taken = jobs[0]
		require.NoError(t, taken.record(Abnormal))
		return os.ErrDeadlineExceeded
	}
	_, err := Allocate(t.Context(), a.Store, fenced, []dataset.DD{restored("f")}, nil)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	b.write("f", "half copied back")
	require.NoError(t, taken.End(Abnormal))
	assert.Equal(t, "old", b.read("f"))
}
