package atomicjob

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/txn"
)

// marks is a Hold.
type marks map[string]locks.Before

func (m marks) IsProvisional(name string) bool {
	_, marked := m[name]
	return marked
}

func (m marks) MarkProvisional(name string, before locks.Before) error {
	if name == "one too many" {
		return syscall.ENOLCK
	}
	m[name] = before
	return nil
}

type testJob struct {
	*Job
	marks   marks
	strikes int
}

func newJob(opts Options) *testJob {
	j := &testJob{marks: marks{}}
	opts.Hold, opts.Log, opts.Strike = j.marks, new(txn.Txn), func() { j.strikes++ }
	j.Job = New(opts)
	return j
}

// change returns the transaction that a change reaches, or nil if it is made without one.
func change(j *Job) (reached *txn.Txn, err error) {
	err = j.Do(func(log *txn.Txn) error {
		reached = log
		return nil
	}, func() error { return nil })
	return reached, err
}

func TestWhichJobTakesAChange(t *testing.T) {
	outer := newJob(Options{Keep: []string{"*.log"}, Logs: []string{"out"}})
	step := newJob(Options{Parent: outer.Job, Keep: []string{"scratch"}})
	scoped := newJob(Options{Parent: outer.Job, Scope: []string{"db"}})

	assert.Same(t, step.Job, step.For("d/out"))
	assert.Same(t, outer.Job, step.For("scratch/x"))
	assert.Nil(t, step.For("d/run.log"))
	assert.Nil(t, step.For("out"))
	assert.Same(t, scoped.Job, scoped.For("db/table"))
	assert.Same(t, outer.Job, scoped.For("db2"))
	assert.Nil(t, (*Job)(nil).For("f"))
}

func TestAMarkReachesEachJobOnceAndKeepsWhatThatJobFound(t *testing.T) {
	outer := newJob(Options{})
	step := newJob(Options{Parent: outer.Job})
	file := locks.BeforeOf(syscall.S_IFREG|0o644, 7)
	for _, c := range []struct {
		job    *testJob
		before locks.Before
		first  bool
	}{{outer, locks.Before{}, true}, {step, file, true}, {step, locks.Before{}, false}} {
		first, err := c.job.Mark("f", c.before)
		require.NoError(t, err)
		assert.Equal(t, c.first, first)
	}
	assert.Equal(t, marks{"f": {}}, outer.marks)
	assert.Equal(t, marks{"f": file}, step.marks)
	assert.True(t, step.HasMarked("f"))

	_, err := step.Mark("one too many", file)
	require.ErrorIs(t, err, syscall.ENOLCK)
	assert.False(t, step.Close(true))
}

func TestAProcessThatOutlivesItsJob(t *testing.T) {
	outer := newJob(Options{})
	good, bad := newJob(Options{Parent: outer.Job}), newJob(Options{Parent: outer.Job})
	reaches := func(want *txn.Txn) {
		reached, err := change(good.Job)
		require.NoError(t, err)
		assert.Same(t, want, reached)
	}
	reaches(good.Log())
	require.True(t, good.Close(true))
	reaches(outer.Log())
	require.False(t, bad.Close(false))
	_, err := change(bad.Job)
	require.ErrorIs(t, err, syscall.EIO)
	require.True(t, outer.Close(true))
	reaches(nil)
}

func TestAFullDiskDoomsTheJobAndOtherErrorsDoNot(t *testing.T) {
	j := newJob(Options{})
	fail := func(errno syscall.Errno) { require.ErrorIs(t, j.Do(func(*txn.Txn) error { return errno }, nil), errno) }
	fail(syscall.ENOTEMPTY)
	assert.Nil(t, j.Doomed())
	fail(syscall.EDQUOT)
	fail(syscall.ENOSPC)
	require.ErrorIs(t, j.Doomed().Cause, syscall.EDQUOT)
	assert.Equal(t, 1, j.strikes)
	assert.False(t, j.Close(true))
}

func TestALostConflictEndsTheOutermostAtomicJob(t *testing.T) {
	scoped := newJob(Options{Scope: []string{"db"}})
	outer := newJob(Options{Parent: scoped.Job})
	step := newJob(Options{Parent: outer.Job})
	assert.False(t, scoped.Lose(errors.ErrUnsupported, nil))
	assert.True(t, step.Lose(syscall.EDEADLK, nil))
	assert.Equal(t, []int{0, 1, 0}, []int{scoped.strikes, outer.strikes, step.strikes})
}

func TestExemptFilesAreNotedOutwards(t *testing.T) {
	outer := newJob(Options{Keep: []string{"*.log"}})
	step := newJob(Options{Parent: outer.Job})
	for _, name := range []string{"b", "a", "kept.log", "b"} {
		step.NoteExempt(name)
	}
	assert.Equal(t, []string{"a", "b"}, outer.Exempt())
}

func TestASummaryLeavesOutTemporaryFiles(t *testing.T) {
	c := ChangesOf([]txn.Record{
		{Op: txn.Listed, Name: "."},
		{Op: txn.Created, Name: "done", Dir: true},
		{Op: txn.Renamed, Name: "feed", To: "done/feed"},
		{Op: txn.Created, Name: "sedXYZ"},
		{Op: txn.Removed, Name: "my conf"},
		{Op: txn.Renamed, Name: "sedXYZ", To: "my conf"},
		{Op: txn.Created, Name: "scratch"},
		{Op: txn.Appended, Name: "ledger"},
	}, func(name string) bool { return name != "scratch" })
	assert.Equal(t, `restored feed, ledger, `+ctl.Quote("my conf")+`; removed done, done/feed`, c.Undone())
	assert.Equal(t, []string{"feed", "ledger", "my conf", "done/feed"}, c.Files())
	assert.Equal(t, "a, b, c, d, e, f, g, h, i, j and 2 more", someOf([]string{"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"}))
}

func TestTooManyWantsBecomeTheirDirectories(t *testing.T) {
	claim := func(qname, name string, mode enq.Mode) enq.Claim {
		return enq.Claim{Resource: enq.Resource{QName: qname, RName: name}, Mode: mode}
	}
	claims := []enq.Claim{
		claim(enq.DatasetQName, "in/1", enq.Shared), claim(enq.DatasetQName, "in/2", enq.Shared), claim("OTHER", "x", enq.Exclusive),
		claim(enq.DatasetQName, "f", enq.Exclusive), claim(enq.DatasetQName, "f", enq.Shared),
	}
	assert.Equal(t, ctl.Wants{SHR: []ctl.Text{"in/1", "in/2"}, OLD: []ctl.Text{"f"}}, WantsOf(claims, 3))
	assert.Equal(t, ctl.Wants{SHR: []ctl.Text{"in"}, OLD: []ctl.Text{"f"}}, WantsOf(claims, 2))
	assert.Equal(t, ctl.Wants{OLD: []ctl.Text{"."}}, WantsOf(claims, 1))
}

func TestAnIncludedNameIsInsideWithAllBeneathIt(t *testing.T) {
	j := newJob(Options{Keep: []string{"scratch"}})
	j.Include("scratch/d")
	assert.False(t, j.Outside("scratch/d/f"))
	assert.True(t, j.Outside("scratch/other"))
}

func TestTooManyChangesDoomTheJobWithTheirOwnRemedy(t *testing.T) {
	j := newJob(Options{})
	require.Error(t, j.Do(func(*txn.Txn) error { return txn.ErrTooMany }, nil))
	require.ErrorContains(t, j.Doomed().Cause, "split the work")
}
