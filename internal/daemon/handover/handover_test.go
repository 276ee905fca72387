package handover_test

import (
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
)

type entry struct {
	Key  int
	Text string
}

func (entry) RecordKind() handover.Kind { return "test" }

func load(t *testing.T, m *handover.Memory) (map[int]string, map[int]*handover.Record) {
	t.Helper()
	all, err := handover.Load[entry](m)
	require.NoError(t, err)
	texts, records := map[int]string{}, map[int]*handover.Record{}
	for _, e := range all {
		texts[e.Value.Key], records[e.Value.Key] = e.Value.Text, &e.Record
	}
	require.Len(t, texts, len(all))
	return texts, records
}

// Each round's successor goes on from a crash in the middle of the last one's commit.
func TestACommitIsAllOrNothingWhereverTheDaemonDies(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	m, model, records := handovertest.New(t), map[int]string{}, map[int]*handover.Record{}
	for range 150 {
		next := maps.Clone(model)
		var changes []handover.Change
		for _, key := range random.Perm(12)[:1+random.IntN(4)] {
			if records[key] == nil {
				records[key] = new(handover.Record)
			}
			next[key] = strings.Repeat("\xff", random.IntN(1<<random.IntN(18)))
			change := handover.Put(records[key], entry{key, next[key]})
			if random.IntN(3) == 0 {
				change = handover.Remove(records[key])
				delete(next, key)
			}
			changes = append(changes, change)
		}
		var successors []*handover.Memory
		m.OnStep = func() { successors = append(successors, handovertest.Successor(t, m)) }
		m.Commit(changes...)
		died := random.IntN(2)
		m = successors[died]
		want := []map[int]string{model, next}[died]
		model, records = load(t, m)
		require.True(t, maps.Equal(want, model))
	}
}

func TestADeletedRecordStaysDeleted(t *testing.T) {
	m, r := handovertest.New(t), new(handover.Record)
	m.Save(r, entry{1, "a"})
	m.Delete(r)
	m.Save(r, entry{1, "late"})
	texts, _ := load(t, handovertest.Successor(t, m))
	assert.Empty(t, texts)
}

func TestABufferIsChangedInPlace(t *testing.T) {
	m := handovertest.New(t)
	copy(m.Buffer(new(handover.Record), "buff", 4), "ab")
	next := handovertest.Successor(t, m)
	assert.Equal(t, []handover.Kind{"buff"}, next.Unloaded())
	assert.Equal(t, []byte("ab\x00\x00"), next.LoadBytes("buff")[0].Data)
	assert.Empty(t, next.Unloaded())
}

func TestOnlyTheSlotsOfOpenFilesAreResumed(t *testing.T) {
	m := handovertest.New(t)
	m.NewSlot(1).Save(entry{1, "open"})
	m.NewSlot(2).Save(entry{2, "closed"})
	next := handovertest.Successor(t, m)
	slots, err := next.ResumeSlots([]uint64{1, 3})
	require.NoError(t, err)
	var got entry
	require.NoError(t, slots[1].Load(&got))
	assert.Equal(t, entry{1, "open"}, got)
	assert.True(t, slots[3].Resumed())
	require.ErrorIs(t, slots[3].Load(&got), handover.ErrNoState)
	slots[1].Delete()
	assert.Empty(t, handovertest.Successor(t, next).Unloaded())
}

func TestRecordsThatAreNotCompleteOrNotKnownAreRefused(t *testing.T) {
	m := handovertest.New(t)
	_, err := handover.Open(m.FD())
	require.NoError(t, err)
	m.Commit(handover.PutBytes(new(handover.Record), "huge", make([]byte, handover.MaxSize+1)))
	assert.False(t, m.Complete())
	_, err = handover.Open(m.FD())
	require.ErrorContains(t, err, "not complete")
	_, err = unix.Pwrite(m.FD(), []byte{handover.Version + 1}, 4)
	require.NoError(t, err)
	_, err = handover.Open(m.FD())
	require.ErrorContains(t, err, "have version 2")
}

func TestDescriptorsThatNoRecordClaimsAreClosed(t *testing.T) {
	m := handovertest.New(t)
	var pipe [2]int
	require.NoError(t, unix.Pipe(pipe[:])) // without close-on-exec, as the keeper leaves them
	require.NoError(t, m.InheritDescriptors())
	m.Claim(pipe[0])
	m.CloseUnclaimed()
	n, err := unix.Read(pipe[0], make([]byte, 1))
	require.NoError(t, err)
	assert.Zero(t, n, "the end of the pipe")
	require.NoError(t, unix.Close(pipe[0]))
}

func TestAThreadThatCallsTheMountIsKnownToTheSuccessor(t *testing.T) {
	m := handovertest.New(t)
	var tid int
	var next *handover.Memory
	m.CallMount(func() { tid, next = unix.Gettid(), handovertest.Successor(t, m) })
	assert.False(t, m.Shared().IsCaller(tid))
	assert.True(t, next.Shared().IsCaller(tid))
	next.Shared().Callers[1].Store(1<<23 + 1) // no thread has this id
	next.InheritCallers()
	assert.True(t, next.IsFormerCaller(tid))
	assert.False(t, next.IsFormerCaller(os.Getppid()))
	assert.Eventually(t, func() bool { return !next.IsFormerCaller(1<<23 + 1) }, time.Minute, time.Millisecond)
}
