package locks

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
)

func keptIn(t *testing.T, memory *handover.Memory) *fixture {
	t.Helper()
	f := &fixture{t: t, Service: New(Options{Log: slog.New(slog.DiscardHandler), Memory: memory})}
	f.Attach(f)
	t.Cleanup(f.Stop)
	return f
}

func TestASuccessorKeepsTheHoldsThatHaveOwnersAndNoOthers(t *testing.T) {
	memory := handovertest.New(t)
	first := keptIn(t, memory)
	read, written := first.open(first.request("read", shr)), first.open(first.request("written", old))
	first.open(first.request("unowned", old))
	closed := first.open(first.request("closed", old))
	closed.Release()

	next := keptIn(t, handovertest.Successor(t, memory))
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
