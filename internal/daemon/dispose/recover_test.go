package dispose

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
)

func TestRecoveryUnwindsAJobAfterItsStep(t *testing.T) {
	b := newBed(t)
	b.write("f", "before the job")
	outer := b.allocate(restored("f"), created("out"))
	b.write("f", "before the step")
	inner := b.allocate(restored("f"))
	b.write("f", "damaged")
	b.crash(outer, inner)
	assert.Equal(t, "before the job", b.read("f"))
	assert.Equal(t, absent, b.read("out"))
	assert.Empty(t, b.list(journal))
	require.Len(t, b.recovered, 2)
	assert.Equal(t, map[string]dataset.Effect{"f": dataset.Restored, "out": dataset.Deleted}, b.recovered[1].Effects)
}

func TestRecoveryInstallsNoDamagedCopy(t *testing.T) {
	for want, damage := range map[string]func(saved string) error{
		"altered":      func(saved string) error { return os.Truncate(saved, 1) },
		"been altered": func(saved string) error { return os.WriteFile(saved, []byte("odd"), 0o600) },
		"missing":      os.Remove,
	} {
		b := newBed(t)
		b.write("f", "old")
		a := b.allocate(restored("f"), created("out"))
		b.write("f", "torn")
		require.NoError(t, damage(b.path(".dsfs/"+a.own.Dir()+"/0.old")))
		b.crash(a)
		require.Len(t, b.recovered, 1)
		require.ErrorContains(t, b.recovered[0].Err, want)
		assert.Equal(t, "torn", b.read("f"))
		assert.Equal(t, map[string]dataset.Effect{"f": dataset.Failed, "out": dataset.Deleted}, b.recovered[0].Effects)
	}
}

func TestCopiesOfAnySizePassTheirCheck(t *testing.T) {
	for _, size := range []int{0, 1, 64 << 10, 4 << 20, 4<<20 + 1, 9_000_001} {
		b := newBed(t)
		b.write("f", strings.Repeat("x", size))
		a := b.allocate(restored("f"))
		b.write("f", "torn")
		require.NoError(t, a.End(store.Abnormal))
		assert.Len(t, b.read("f"), size)
	}
}

func TestRecoveryNeitherRestoresNorDeletesWhatWasRepaired(t *testing.T) {
	b := newBed(t)
	b.write("f", "old")
	a := b.allocate(restored("f"), created("out"))
	a.Abandon()
	time.Sleep(400 * time.Millisecond)
	b.write("f", "repaired")
	b.write("out", "made by hand")
	time.Sleep(20 * time.Millisecond)
	b.crash()
	assert.Equal(t, "repaired", b.read("f"))
	assert.Equal(t, "made by hand", b.read("out"))
	assert.Equal(t, []string{"disposed: old"}, b.kept("f"))
	assert.Contains(t, b.log.String(), "changed since the crash")
}

func TestAnEndThatCannotBeJournalledCanBeTriedAgain(t *testing.T) {
	b := newBed(t)
	a := b.allocate(created("out"))
	obstacle := b.path(".dsfs/" + a.own.Dir() + "/undoing@")
	require.NoError(t, os.Mkdir(obstacle, 0o700))
	require.ErrorIs(t, a.End(store.Abnormal), txn.ErrUnfinished)
	require.NoError(t, os.Remove(obstacle))
	require.NoError(t, a.End(store.Abnormal))
	assert.Equal(t, absent, b.read("out"))
}

func sysplex(t *testing.T) (a, b, c *bed) {
	t.Helper()
	dir := t.TempDir()
	join := func(system string) *bed { return openBed(t, dir, store.Options{System: system, Sysplex: "east"}) }
	return join("a"), join("b"), join("c/..")
}

func TestRecoveryLeavesOtherSystemsAlone(t *testing.T) {
	a, b, c := sysplex(t)
	late := a.allocate(created("of a"))
	defer late.Abandon()
	defer c.allocate(created("of c")).Abandon()
	b.crash()
	systems, err := b.Journal.Unfinished()
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "c/.."}, systems)

	require.NoError(t, b.Journal.Recover("a", nil))
	assert.Equal(t, []string{".dsfs", "of c"}, b.list("."))

	// A system that was only thought dead must not undo the next job's work.
	b.write("of a", "the next job's")
	require.ErrorContains(t, late.End(store.Abnormal), "taken over")
	assert.Equal(t, "the next job's", b.read("of a"))
}

func TestARecoveryPassesFromSystemToSystem(t *testing.T) {
	a, b, c := sysplex(t)
	a.allocate(created("out")).Abandon()
	var lost error
	b.Store.OnChange(func(_ string, step func() error) error {
		lost = os.ErrDeadlineExceeded
		return step()
	})
	require.ErrorIs(t, b.Journal.Recover("a", func() error { return lost }), txn.ErrUnfinished)

	require.ErrorIs(t, c.Journal.Recover("a", nil), txn.ErrUnfinished, "b is at work on it")
	require.NoError(t, c.Journal.Recover("b", nil))
	require.NoError(t, c.Journal.Recover("a", nil))
	assert.Equal(t, absent, c.read("out"))
}

func TestAFencedSystemLeavesItsJobsToAnother(t *testing.T) {
	a, b, _ := sysplex(t)
	a.write("f", "before the job")
	var lost error
	fenced := job
	fenced.Fence = func() error { return lost }
	running, err := a.Allocate(t.Context(), fenced, []dataset.DD{restored("f")})
	require.NoError(t, err)
	a.write("f", "damaged")

	lost = os.ErrDeadlineExceeded
	require.ErrorIs(t, running.End(store.Abnormal), lost)
	require.ErrorIs(t, a.Journal.Recover("a", fenced.Fence), lost)
	_, err = a.Allocate(t.Context(), fenced, []dataset.DD{created("out")})
	require.ErrorIs(t, err, lost)
	assert.Equal(t, "damaged", a.read("f"))
	assert.Equal(t, absent, a.read("out"))

	require.NoError(t, b.Journal.Recover("a", nil))
	assert.Equal(t, "before the job", b.read("f"))
}

func TestALeaseLostWhileAStepAwaitsItsTurnStopsTheStep(t *testing.T) {
	a, b, _ := sysplex(t)
	var lost error
	fenced := job
	fenced.Fence = func() error { return lost }
	running, err := a.Allocate(t.Context(), fenced, []dataset.DD{created("out")})
	require.NoError(t, err)
	a.Store.OnChange(func(_ string, step func() error) error {
		lost = os.ErrDeadlineExceeded
		require.NoError(t, b.Journal.Recover("a", nil))
		b.write("out", "the next job's")
		return step()
	})
	require.ErrorIs(t, running.End(store.Abnormal), os.ErrDeadlineExceeded)
	assert.Equal(t, "the next job's", b.read("out"))
}
