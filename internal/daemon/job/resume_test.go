package job

import (
	"bufio"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/atomicjob"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/vfile"
)

var stride = flag.Int("stride", 13, "kill the daemon at every Nth of its steps; 1 tries them all")

// A mortal is a fixture whose daemon dies at one of its steps, which are the moments just
// before and after each commit. It then plays the kernel, and redoes the call on a successor.
type mortal struct {
	*fixture
	dead  chan struct{}
	heir  *handover.Memory
	died  bool
	files map[uint64]*lastingFile
	calls uint64
	// done has the results of the calls that the dead daemon had committed.
	done map[uint64][]byte
}

type doneRecord struct {
	Call   uint64
	Result []byte
}

func (doneRecord) RecordKind() handover.Kind { return "test" }

func newMortal(t *testing.T, fatal int) *mortal {
	t.Helper()
	x := &mortal{fixture: &fixture{t: t, dir: t.TempDir()}, dead: make(chan struct{}), files: map[uint64]*lastingFile{}, done: map[uint64][]byte{}}
	x.open = func(c *client) vfile.Stream { return x.openFile(c, false) }
	memory, dead := handovertest.New(t), x.dead
	memory.OnStep = func() {
		fatal--
		if fatal == 0 && t.Context().Err() == nil {
			x.heir = handovertest.Successor(t, memory)
			close(dead)
			select {} // and all others stop at their next commit
		}
	}
	x.start(memory, nil)
	x.startChild()
	return x
}

func (x *mortal) takeOver() {
	time.Sleep(5 * time.Millisecond) // for the other goroutines of the dead daemon to come to rest
	x.Dispose.Journal.Beat()         // or, if the pulse is late, recovery takes the last changes for an outsider's
	go x.Activity.Close()
	x.History.Flush()
	x.dead, x.died = nil, true
	x.start(x.heir, new(x.Store.Claim()))
	require.NoError(x.t, x.Locks.Inherit())
	require.NoError(x.t, x.Dispose.Journal.Inherit())
	require.NoError(x.t, x.Resume())
	done, err := handover.Load[doneRecord](x.heir)
	require.NoError(x.t, err)
	for _, r := range done {
		x.done[r.Value.Call] = r.Value.Result
	}
	slots, err := x.heir.ResumeSlots(slices.Collect(maps.Keys(x.files)))
	require.NoError(x.t, err)
	for id, f := range x.files {
		f.open(slots[id])
	}
	require.NoError(x.t, x.Dispose.Journal.Recover("", nil))
	x.Locks.DropUnowned(nil)
	assert.Empty(x.t, x.heir.Unloaded())
	x.Proceed()
}

// call runs what prepare returns to its end, under whichever daemon gets there.
func (x *mortal) call(prepare func(id uint64) func() ([]byte, error)) ([]byte, error) {
	type outcome struct {
		result []byte
		err    error
	}
	x.calls++
	for {
		if result, done := x.done[x.calls]; done {
			return result, nil
		}
		ended, run := make(chan outcome, 1), prepare(x.calls)
		go func() {
			result, err := run()
			ended <- outcome{result, err}
		}()
		select {
		case o := <-ended:
			return o.result, o.err
		case <-x.dead:
			x.takeOver()
		case <-time.After(time.Minute):
			return nil, syscall.ETIMEDOUT
		}
	}
}

// do is call for something that can be repeated.
func (x *mortal) do(f func(m *Manager) error) {
	_, err := x.call(func(uint64) func() ([]byte, error) {
		m := x.Manager
		return func() ([]byte, error) { return nil, f(m) }
	})
	require.NoError(x.t, err)
}

// A lastingFile is an open that outlives the daemon.
type lastingFile struct {
	x      *mortal
	client *client
	batch  bool
	slot   *handover.Slot
	inner  vfile.Stream
}

type lastingCall struct {
	*client
	slot *handover.Slot
	id   uint64
}

func (c lastingCall) Slot() *handover.Slot { return c.slot }
func (lastingCall) Redone() bool           { return false }

func (c lastingCall) Commit(result []byte, changes ...handover.Change) {
	c.slot.Memory().Commit(append(changes, handover.Put(new(handover.Record), doneRecord{c.id, result}))...)
}

func (x *mortal) openFile(c *client, batch bool) *lastingFile {
	x.calls++
	f := &lastingFile{x: x, client: c, batch: batch}
	x.files[x.calls] = f
	f.open(x.Memory.NewSlot(x.calls))
	return f
}

func (f *lastingFile) open(slot *handover.Slot) {
	open := f.x.Open
	if f.batch {
		open = f.x.OpenBatch
	}
	f.slot, f.inner = slot, open(lastingCall{client: f.client, slot: slot})
}

func (*lastingFile) Stream() {}

func (f *lastingFile) Read(_ vfile.Call, p []byte, _ int64) (int, error) {
	result, err := f.x.call(func(id uint64) func() ([]byte, error) {
		inner, call, room := f.inner, lastingCall{f.client, f.slot, id}, make([]byte, len(p))
		return func() ([]byte, error) {
			n, err := inner.Read(call, room, 0)
			return room[:n], err
		}
	})
	return copy(p, result), err
}

// Write sends a message in two parts.
func (f *lastingFile) Write(_ vfile.Call, p []byte) (err error) {
	for _, part := range [][]byte{p[:1], p[1:]} {
		_, err = f.x.call(func(id uint64) func() ([]byte, error) {
			inner, call := f.inner, lastingCall{f.client, f.slot, id}
			return func() ([]byte, error) { return nil, inner.Write(call, part) }
		})
	}
	return err
}

func (f *lastingFile) Close() {
	_, _ = f.x.call(func(uint64) func() ([]byte, error) {
		inner := f.inner
		return func() ([]byte, error) { inner.Close(); return nil, nil }
	})
	delete(f.x.files, f.slot.ID())
}

// change is use, through the transaction of the step's job if it has one.
func (x *mortal) change(how activity.Use, name, content string) {
	x.do(func(m *Manager) error {
		m.Activity.Note(activity.Actor{Process: proc.Lineage(x.child)[0]}, how, name)
		job, _ := m.Locks.AtomicOf(m.Locks.Describe(vfile.Caller{TID: x.child})).(*atomicjob.Job)
		file, err := os.OpenFile(x.dir+"/"+name, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		return job.Do(func(log *txn.Txn) error { return log.Write(name, int(file.Fd()), 0) }, func() error { return nil })
	})
	x.write(name, content)
}

// history closes every file, and sums up the entries.
func (x *mortal) history() (all []string) {
	for _, f := range x.files {
		f.Close()
	}
	x.do(func(m *Manager) error { m.running.Wait(); return nil })
	for e, err := range x.History.Entries(history.Query{Kinds: []history.Kind{history.KindJob}}) {
		require.NoError(x.t, err)
		all = append(all, strings.Join(append([]string{e.Parent + "/" + e.Name, string(e.Outcome)}, e.Wrote...), " "))
	}
	left := handovertest.Successor(x.t, x.Memory).Unloaded()
	assert.Empty(x.t, slices.DeleteFunc(left, func(k handover.Kind) bool { return k == "test" || k == "slot" || k == "atom" }), "records are left")
	return all
}

// throughDeaths plays a story again and again, with a later death each time.
func throughDeaths(t *testing.T, story func(*mortal)) {
	t.Helper()
	t.Parallel()
	for fatal, died := 1+rand.N(*stride), true; died && !t.Failed(); fatal += *stride {
		t.Run(fmt.Sprint(fatal), func(t *testing.T) {
			x := newMortal(t, fatal)
			story(x)
			died = x.died
		})
	}
}

func TestJobsAndWaitersOutliveTheDaemon(t *testing.T) {
	throughDeaths(t, func(x *mortal) {
		t := x.t
		x.write("ledger", "old")
		x.write("input", "only copy")
		first := x.job(ctl.JobSpec{Name: "A"}, "L:old,keep,restore=ledger", "N:new,keep,delete=new").is(ctl.Granted)
		second := x.submit(os.Getppid(), ctl.JobSpec{Name: "B"}, []string{"L:old=ledger", "I:old,keep,delete=input"}).is(ctl.Waiting)
		third := x.submit(os.Getppid(), ctl.JobSpec{Name: "C", NoWait: true}, []string{"I:shr=new"})
		third.is(ctl.Failed).send(ctl.Message{End: &ctl.End{}}).is(ctl.Ended)
		x.change(activity.Update, "ledger", "bad")
		assert.Len(t, first.end(3).Undone, 2)
		token := second.Token
		assert.Equal(t, token, second.receive().Token, "it keeps its place")
		second.end(0)
		assert.ElementsMatch(t, []string{"/C refused", "/A abnormal ledger", "/B normal"}, x.history())
		assert.Equal(t, []string{"old", "(absent)", "only copy"}, []string{x.read("ledger"), x.read("new"), x.read("input")})
	})
}

func TestAtomicJobsOutliveTheDaemon(t *testing.T) {
	throughDeaths(t, func(x *mortal) {
		t := x.t
		x.write("a", "old")
		x.write("b", "old")
		outer := x.job(ctl.JobSpec{Name: "OUT", Atomic: &ctl.Atomic{}}).is(ctl.Granted)
		step := x.submit(x.child, ctl.JobSpec{Name: "IN", Atomic: &ctl.Atomic{}}, []string{"N:new=new"}).is(ctl.Granted)
		x.change(activity.Update, "a", "new")
		step.end(0)
		step = x.submit(x.child, ctl.JobSpec{Name: "IN", Atomic: &ctl.Atomic{}}, nil).is(ctl.Granted)
		x.change(activity.Update, "b", "bad")
		assert.Equal(t, []string{"job IN is rolled back: restored b"}, step.end(3).Notes)
		outer.end(0)
		assert.Equal(t, []string{"OUT/IN normal a", "OUT/IN abnormal b", "/OUT normal a"}, x.history())
		assert.Equal(t, []string{"new", "old", ""}, []string{x.read("a"), x.read("b"), x.read("new")})
	})
}

func TestRestartOutlivesTheDaemon(t *testing.T) {
	throughDeaths(t, func(x *mortal) {
		t := x.t
		x.write("log", "0")
		night := x.night().is(ctl.Granted)
		step := x.step("ONE", "L:mod=log").is(ctl.Granted)
		x.change(activity.Append, "log", "01")
		step.end(0)
		step = x.step("TWO", "L:mod=log").is(ctl.Granted)
		x.change(activity.Append, "log", "012")
		step.end(3)
		night.end(3)

		night = x.night().is(ctl.Granted)
		x.step("ONE", "L:mod=log").is(ctl.Skipped)
		step = x.step("TWO", "L:mod=log").is(ctl.Granted)
		assert.Equal(t, "01", x.read("log"))
		step.end(0)
		night.end(0)
		assert.Len(t, x.history(), 6)
	})
}

func TestBatchOutlivesTheDaemon(t *testing.T) {
	throughDeaths(t, func(x *mortal) {
		t := x.t
		c := &client{t: t, pid: os.Getpid()}
		c.stream, c.lines = x.openFile(c, true), bufio.NewReader(c)
		c.send(ctl.Message{Start: &ctl.JobSpec{Deferred: true, OLD: []ctl.Text{"a"}}}).is(ctl.Granted)
		for _, m := range []ctl.Message{{Adopt: &ctl.Adopt{}}, {Next: &ctl.JobSpec{OLD: []ctl.Text{"b"}}}, {Next: &ctl.JobSpec{}}} {
			require.NoError(t, c.stream.Write(c, jsonl.Line(m)))
		}
		test := func(name ctl.Text) *client {
			return x.submit(os.Getppid(), ctl.JobSpec{Test: true, SHR: []ctl.Text{name}}, nil)
		}
		test("a").is(ctl.Failed)
		c.send(ctl.Message{Aside: &ctl.Aside{Outputs: []ctl.Publish{{Name: "a"}, {Name: "b"}}}}).is(ctl.Done)
		for _, err := range c.Errors {
			assert.Nil(t, err)
		}
		test("b").end(0)
		c.send(ctl.Message{End: &ctl.End{}}).is(ctl.Ended)
		assert.Empty(t, x.history())
	})
}

func TestJobThatCannotBeResumedEndsAsAfterACrash(t *testing.T) {
	t.Parallel()
	for _, kind := range []handover.Kind{"hold", "jall", "jses", "jsta"} {
		x := newMortal(t, 0)
		x.write("ledger", "old")
		job := x.submit(x.child, ctl.JobSpec{Name: "A"}, []string{"L:old,keep,restore=ledger"}).is(ctl.Granted)
		x.write("ledger", "bad")
		spoiled := handovertest.Successor(t, x.Memory)
		for _, r := range spoiled.LoadBytes(kind) {
			spoiled.Delete(&r.Record)
		}
		x.heir = handovertest.Successor(t, spoiled)
		x.takeOver()
		require.ErrorContains(t, job.receive().is(ctl.Lost).Error, "could not go on with the job", kind)
		assert.Equal(t, []string{"/A abnormal"}, x.history(), kind)
		assert.Equal(t, "old", x.read("ledger"), kind)
	}
}
