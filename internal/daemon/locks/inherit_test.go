package locks

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/daemon/handover/handovertest"
)

func TestASuccessorKeepsTheHoldsThatHaveOwnersAndNoOthers(t *testing.T) {
	memory := handovertest.New(t)
	first := newFixtureIn(t, nil, memory)
	defer first.Stop()
	read, written := first.open(first.request("read", shr)), first.open(first.request("written", old))
	first.open(first.request("unowned", old))
	closed := first.open(first.request("closed", old))
	closed.Release()

	next := newFixtureIn(t, nil, handovertest.Successor(t, memory))
	defer next.Stop()
	require.NoError(t, next.Inherit())
	assert.True(t, next.busy(next.request("unowned", shr)), "its owner may yet be found")
	assert.Nil(t, next.Resume(closed.Token()))
	require.NotNil(t, next.Resume(read.Token()))
	resumed := next.Resume(written.Token())
	require.NotNil(t, resumed)
	next.DropUnowned(nil)

	assert.False(t, next.busy(next.request("unowned", old)))
	assert.False(t, next.busy(next.request("read", shr)))
	assert.True(t, next.busy(next.request("read", old)))
	assert.True(t, next.busy(next.request("written", shr)))
	resumed.Release()
	assert.False(t, next.busy(next.request("written", old)))
}
