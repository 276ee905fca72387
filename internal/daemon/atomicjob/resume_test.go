package atomicjob

import (
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/handover/handovertest"
	"dsfs/internal/daemon/txn"
)

func TestASuccessorKnowsWhatAJobHadLearned(t *testing.T) {
	opts := Options{ID: "A", Memory: handovertest.New(t), Keep: []string{"*.log"}, Strike: func() {}}
	j, wanted := New(opts), []enq.Claim{{Resource: enq.Resource{QName: "Q", RName: "r"}, Mode: enq.Exclusive}}
	j.Include("in.log")
	j.NoteExempt("cache")
	j.Doom(fault.New(syscall.EDEADLK, "it lost"), wanted)

	var estate Estate
	opts.Memory = handovertest.Successor(t, opts.Memory)
	require.NoError(t, estate.Inherit(opts.Memory))
	j = estate.Resume(opts)
	assert.False(t, j.Outside("in.log"))
	assert.Equal(t, []string{"cache"}, j.Exempt())
	require.ErrorIs(t, j.Doomed().Cause, syscall.EDEADLK)
	assert.Equal(t, wanted, j.Doomed().Wanted)
	assert.False(t, j.Close(true))

	// A file that is still open must not be written once the job has been rolled back.
	j.End()
	require.NoError(t, estate.Inherit(handovertest.Successor(t, opts.Memory)))
	runtime.KeepAlive(j)
	err := estate.Find([]string{"committed step", "A"}).Do(func(*txn.Txn) error { return nil }, func() error { return nil })
	assert.ErrorIs(t, err, syscall.EIO)
}
