package registry

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/vfile"
)

func TestAQueueIsSeenOnlyByItsUserAndRoot(t *testing.T) {
	r := NewTree(Options{}).(*registry)
	alice, bob, root := vfile.Caller{UID: 1}, vfile.Caller{UID: 2}, vfile.Caller{}
	link := newSocket(r, alice, nil)
	require.NoError(t, link.Write(patientCall{}, jsonl.Line(wire.Hello{Verb: wire.Register, Queue: "q", PID: 9})))
	for caller, sees := range map[vfile.Caller]bool{alice: true, root: true, bob: false} {
		queues, err := r.List(caller, nil)
		require.NoError(t, err)
		assert.Equal(t, sees, len(queues) == 1)
		_, err = r.Stat(caller, []string{"q", "status"})
		assert.Equal(t, sees, err == nil)
	}
	require.ErrorIs(t, welcomeOf(t, dial(t, r, useQueue)).Error, syscall.EACCES, "root would run her callbacks")
	_, err := r.Open(patientCall{}, []string{"q", "ctl"}, syscall.O_RDONLY)
	require.ErrorIs(t, err, syscall.EACCES)

	link.Close()
	require.ErrorContains(t, welcomeOf(t, dial(t, r, useQueue)).Error, "its runner (pid 9) was killed")
	_, err = r.find(bob, "q")
	assert.ErrorContains(t, err, "there is no queue q")
}

func TestACategoryKeepsToItsLimitButStarvesNoQueue(t *testing.T) {
	r := NewTree(Options{}).(*registry)
	setLimit := func(n int) *wire.Category {
		return welcomeOf(t, dial(t, r, wire.Hello{Verb: wire.Cap, Category: "db", Max: &n})).Category
	}
	setLimit(2)
	a, b := dial(t, r, wire.Hello{Verb: wire.Register, Queue: "a", Category: "db"}), dial(t, r, wire.Hello{Verb: wire.Register, Queue: "b", Category: "db"})
	send := func(signal wire.Signal, links ...*socket) []int {
		for _, link := range links {
			require.NoError(t, link.Write(patientCall{}, jsonl.Line(signal)))
		}
		return []int{a.queue.active, b.queue.active}
	}
	assert.Equal(t, []int{2, 1}, send(wire.Signal{Acquire: true}, a, a, a, b, b))
	assert.Equal(t, []int{1, 1}, send(wire.Signal{Release: true}, a))
	assert.Equal(t, 4, setLimit(5).ActiveWorkers)
	send(wire.Signal{Failure: &wire.Failure{Item: 1}}, a)
	send(wire.Signal{Leave: "it is done"}, a)
	assert.Equal(t, &wire.Category{Name: "db", ActiveWorkers: 2, Queues: []string{"b"}}, setLimit(0))
}

func TestAPartialOutputIsKeptForItsUserUntilItIsDropped(t *testing.T) {
	dir := t.TempDir()
	output, err := os.Create(filepath.Join(dir, "temp"))
	require.NoError(t, err)
	defer output.Close()
	_, err = output.WriteString("output")
	require.NoError(t, err)
	r := &registry{Options: Options{
		ResumeDir: func() (*os.Root, error) { return os.OpenRoot(dir) },
		UseTemp:   func(_ uint32, _ uint64, use func(int) error) error { return use(int(output.Fd())) },
	}}
	ask := func(uid uint32, op wire.StateOp) string {
		f := newStateFile(r, vfile.Caller{UID: uid}, nil)
		defer f.Close()
		require.NoError(t, f.Write(nil, jsonl.Line(wire.StateRequest{Op: op, Key: "ab", Value: "note\n"})))
		return string(readToEnd(t, f))
	}
	const nothing = "{}\n"
	assert.Equal(t, nothing+nothing, ask(1, wire.KeepPartial)+ask(1, wire.NotePartial))
	assert.Equal(t, `{"notes":5,"output":6}`+"\nnote\noutput", ask(1, wire.FetchPartial))
	assert.Equal(t, nothing, ask(2, wire.FetchPartial))
	assert.Equal(t, nothing+nothing, ask(1, wire.DropPartial)+ask(1, wire.FetchPartial))
}
