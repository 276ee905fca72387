package registry

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/history"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/handover/handovertest"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/vfile/vfiletest"
)

func serve(m *vfiletest.Mount, o Options) {
	m.Serve(func() vfile.Tree {
		o.Memory = m.Memory
		return NewTree(o)
	})
}

func line[M wire.Hello | wire.Signal | wire.Welcome | wire.StateRequest](message M) string {
	return string(jsonl.Line(message))
}

func greet(m *vfiletest.Mount, hello wire.Hello) *vfiletest.File {
	s := m.Open(wire.Socket, os.O_RDWR)
	s.Send(line(hello)[:5])
	s.Send(line(hello)[5:])
	return s
}

func assertWaits(m *vfiletest.Mount, f *vfiletest.File) {
	_, err := f.Read(make([]byte, 100))
	assert.ErrorIs(m, err, syscall.EAGAIN)
}

func TestAConnectionLosesAndRepeatsNoByte(t *testing.T) {
	vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
		serve(m, Options{})
		welcome := line(wire.Welcome{})
		link := greet(m, wire.Hello{Verb: wire.Register, Queue: "q"})
		client := greet(m, useQueue)
		m.TakeOver()
		assertWaits(m, client)
		assert.Equal(m, line(wire.Welcome{Queue: "q"})+line(wire.Signal{Call: 1}), link.Next(100))
		runner := greet(m, wire.Hello{Verb: wire.Accept, Queue: "q", Call: 1})
		assert.Equal(m, welcome+welcome, client.Next(100)+runner.Next(100))
		client.Send("one")
		client.Send("two")
		assert.Equal(m, "on", runner.Next(2))
		m.TakeOver()
		client.Send("three")
		assert.Equal(m, "etwoth", runner.Next(6))
		client.Close()
		m.TakeOver()
		assert.Equal(m, "ree", runner.Next(100)+runner.Next(100))
		_, err := runner.Write([]byte("late"))
		require.ErrorIs(m, err, syscall.EPIPE)
		runner.Close()

		steer := m.Open("q/ctl", os.O_WRONLY)
		link.Send(line(wire.Signal{Leave: "it is done"}))
		m.TakeOver()
		_, err = steer.Write([]byte("pause"))
		require.ErrorIs(m, err, syscall.ENOENT)
		late := greet(m, useQueue)
		assert.Contains(m, late.Next(1000), "queue q is gone: it is done")
		for _, f := range []*vfiletest.File{late, steer, link} {
			f.Close()
		}
		assert.ElementsMatch(m, []string{"wnum", "wrem"}, kinds(m), "no other record is left")
	})
}

func kinds(m *vfiletest.Mount) (all []string) {
	for _, kind := range handovertest.Successor(m, m.Memory).Unloaded() {
		all = append(all, string(kind))
	}
	return all
}

func TestPermitsAreCountedOnceAndTurnsAreKept(t *testing.T) {
	vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
		serve(m, Options{})
		greet(m, wire.Hello{Verb: wire.Cap, Category: "db", Max: new(3)}).Close()
		a, b := greet(m, wire.Hello{Verb: wire.Register, Queue: "a", Category: "db"}), greet(m, wire.Hello{Verb: wire.Register, Queue: "b", Category: "db"})
		acquire, granted := line(wire.Signal{Acquire: true}), line(wire.Signal{Granted: true})
		for _, link := range []*vfiletest.File{a, a, b, b, a} {
			link.Send(acquire)
		}
		m.TakeOver()
		a.Send(line(wire.Signal{Release: true}))
		assert.Equal(m, []int{2, 2}, []int{strings.Count(a.Next(1000), granted), strings.Count(b.Next(1000), granted)})
		b.Close()
		assert.Equal(m, granted, a.Next(1000))
	})
}

func TestACallThatDiesWithItsDaemonLeavesNothingBehind(t *testing.T) {
	vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
		serve(m, Options{})
		link, steer := greet(m, wire.Hello{Verb: wire.Register, Queue: "q"}), m.Open("q/ctl", os.O_WRONLY)
		_, err := steer.Write([]byte("pause"))
		require.ErrorIs(m, err, syscall.EAGAIN)
		assert.NotContains(m, kinds(m), "wcal")
		steer.Close()
		link.Close()
		assert.ElementsMatch(m, []string{"wnum", "wrem"}, kinds(m))
	})
}

func TestASuccessorAddsTheEntriesThatTheHistoryLacks(t *testing.T) {
	state, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	defer state.Close()
	log, memory := history.Open(state, "here", history.DefaultLimits, slog.New(slog.DiscardHandler)), handovertest.New(t)
	defer log.Close()
	for _, name := range []string{"q/1", "q/2"} {
		e := &newEntry{Entry: history.Entry{Kind: history.KindJob, Job: &history.Job{Name: name, ParentID: "id"}}}
		memory.Commit(e.put())
		if name == "q/1" {
			log.Append(e.Entry)
		}
	}
	memory = handovertest.Successor(t, memory)
	NewTree(Options{History: log, Memory: memory})
	require.Eventually(t, func() bool { return len(handovertest.Successor(t, memory).Unloaded()) == 0 }, 30*time.Second, 10*time.Millisecond)
	var names []string
	for e, err := range log.Entries(history.Query{}) {
		require.NoError(t, err)
		names = append(names, e.Name)
	}
	assert.Equal(t, []string{"q/1", "q/2"}, names)
}

func TestStoredStateIsWrittenAndReadOnce(t *testing.T) {
	vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
		dir := m.TempDir()
		j := journalsOf(m.T, dir, "local")
		output, err := os.Create(filepath.Join(dir, "temp"))
		require.NoError(m, err)
		defer output.Close()
		_, err = output.WriteString("output")
		require.NoError(m, err)
		serve(m, Options{ResumeDir: j.open, State: j.state, UseTemp: func(_ uint32, _ uint64, use func(int) error) error { return use(int(output.Fd())) }})

		state := m.Open(wire.StateFile, os.O_RDWR)
		for _, op := range []wire.StateOp{wire.JoinShare, wire.ForgetShare, wire.KeepPartial, wire.NotePartial, wire.NotePartial} {
			state.Send(line(wire.StateRequest{Op: op, Share: "s", Key: "ab", Value: "n"}))
			assert.NotContains(m, state.Next(1000), "error", op)
		}
		state.Send(line(wire.StateRequest{Op: wire.FetchPartial, Key: "ab"}))
		assert.Equal(m, `{"notes":2,"output":6}`+"\nnnout", state.Next(100)+state.Next(100)+state.Next(3))
		m.TakeOver()
		assert.Equal(m, "put", state.Next(100))
		state.Send(line(wire.StateRequest{Op: wire.DropPartial}))
		state.Close()

		writer, reader := m.Open(wire.JournalFile, os.O_WRONLY), m.Open(wire.JournalFile, os.O_RDONLY)
		for _, c := range []byte("ab") {
			writer.Send("\x00" + string(entry(c)))
			assert.Equal(m, string(entry(c)), reader.Next(5)+reader.Next(100)+reader.Next(100))
		}
		writer.Close()
		reader.Close()
	})
}
