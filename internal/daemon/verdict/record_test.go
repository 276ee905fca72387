package verdict

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
)

// replaced has the watchers whose descriptors are now a successor's. They are never stopped,
// and must not be collected either: a finalizer would close a number that has been reused.
var replaced []*Watcher

func successor(t *testing.T, left *handover.Memory) *Watcher {
	t.Helper()
	next := &Watcher{Memory: left}
	require.NoError(t, next.Inherit())
	return next
}

func TestEvidenceIsKeptAllOrNothingAtEachStep(t *testing.T) {
	watcher := &Watcher{Memory: handovertest.New(t)}
	w := watcher.Begin(7, true)
	id := w.Keep()
	for _, event := range []func(){func() { w.Wrote(7) }, func() { w.Fail("it was told to") }, func() { w.Erred(syscall.ENOSPC) }} {
		var found []string
		watcher.Memory.OnStep = func() {
			found = append(found, successor(t, handovertest.Successor(t, watcher.Memory)).Resume(id).Failure())
		}
		before := w.Failure()
		event()
		assert.Equal(t, []string{before, w.Failure()}, found)
	}
	watcher.Memory.OnStep = nil
	w.Forget()
	assert.Nil(t, successor(t, handovertest.Successor(t, watcher.Memory)).Resume(id))
}

func TestAWriterThatEndsAfterItsCloseIsJudgedByTheSuccessor(t *testing.T) {
	for command, failure := range map[string]string{"exit 3": "exited with status 3", "exit 0": ""} {
		watcher, writer := &Watcher{Memory: handovertest.New(t)}, startShell(t, nil)
		_, file := newFile(t)
		w := watcher.Begin(writer.pid, false)
		id := w.Keep()
		w.Wrote(writer.pid)
		w.Closed(Close{TID: writer.pid, File: file})
		left := handovertest.Successor(t, watcher.Memory)
		writer.endsWith(t, command)
		replaced = append(replaced, watcher)
		<-w.watches[writer.pid].exit.Done
		resumed := successor(t, left).Resume(id)
		resumed.Await()
		assert.Contains(t, resumed.Failure(), failure)
		assert.Equal(t, failure == "", resumed.Failure() == "")
	}
}
