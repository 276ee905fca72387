package ctlserver

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/vfile/vfiletest"
)

// serve gives each daemon a lock table and a status of its own.
func serve(m *vfiletest.Mount) *fixture {
	f, daemons := newFixture(m.T), 0
	m.Serve(func() vfile.Tree {
		daemons++
		f.Memory = m.Memory
		f.Locks = locks.New(locks.Options{System: "here", Log: slog.New(slog.DiscardHandler), MaySee: f.Sight.Now, Memory: m.Memory})
		f.Locks.Attach(f)
		require.NoError(m, f.Locks.Inherit())
		f.Status = func() [][2]string { return [][2]string{{"daemon", fmt.Sprint(daemons)}} }
		return New(f.Options)
	})
	return f
}

func TestTablesAndPeekedFilesKeepTheirContent(t *testing.T) {
	vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
		path := filepath.Join(serve(m).backing, "f")
		require.NoError(m, os.WriteFile(path, []byte("content"), 0o644))
		peeked, identity := m.Open("peek/f", os.O_RDONLY), m.Open("stat/f", os.O_RDONLY)
		status, other := m.Open("status", os.O_RDONLY), m.Open("status", os.O_RDONLY)
		want := other.Next(100)
		require.NoError(m, os.Remove(path))
		m.TakeOver()
		assert.LessOrEqual(m, status.Next(100), want)
		assert.Equal(m, "content", peeked.Next(100))
		assert.Contains(m, identity.Next(1000), `"links":1`)
		peeked.Close()
	})
}

func TestANamedEnqueueLastsAndItsEventsAreReadOnce(t *testing.T) {
	vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
		f := serve(m)
		hold := m.Open("enq/system/Q/r", os.O_WRONLY)
		events := m.Open("events", os.O_RDONLY)
		token := hold.Next(100)
		m.TakeOver()
		_, err := events.Read(make([]byte, 1))
		require.ErrorIs(m, err, syscall.EAGAIN, "a hold that is resumed is no event")
		assert.Equal(m, token, f.Locks.View(f.Caller()).Locks()[0].Token+"\n")

		f.tree = New(Options{Locks: f.Locks, Jobs: f.Jobs})
		f.open("enq/system/Q/other", os.O_RDONLY).Close()
		text := events.Next(10)
		m.TakeOver()
		for err = nil; err == nil; {
			p := make([]byte, 200)
			var n int
			n, err = events.Read(p)
			text += string(p[:n])
		}
		assert.Regexp(m, `^({"event":"grant".*}\n{"event":"dropped".*"count":1}|{"event":"dropped".*"count":2})\n$`, text)
		hold.Close()
	})
}

func TestAHistoryStreamGoesOnWhereItWas(t *testing.T) {
	vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
		f := serve(m)
		for _, name := range []string{"A", "B", "A", "A"} {
			f.History.Append(history.Entry{Kind: history.KindJob, UID: owner, Job: &history.Job{Name: name}})
		}
		whole := f.open(ctl.HistoryFile, os.O_RDWR)
		require.NoError(m, whole.Write(f, []byte(`{"job":"A"}`)))
		want := f.readOnce(whole)
		require.Equal(m, 3, strings.Count(want, "\n"))
		stream := m.Open(ctl.HistoryFile, os.O_RDWR)
		stream.Send(`{"job":`)
		stream.Send(`"A"}`)
		text := stream.Next(len(want) / 2)
		m.TakeOver()
		text += stream.Next(1)
		m.TakeOver()
		assert.Equal(m, want, text+stream.Next(len(want)))
	})
}

func TestACommandThatHadBeenRunDoesNotFail(t *testing.T) {
	vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
		f := serve(m)
		require.NoError(m, f.command("rule add exempt a b c"))
		m.Patient = true
		m.Open("command", os.O_WRONLY).Send("rule remove exempt a\nrule remove exempt b c\nrule add exempt a")
		assert.Equal(m, 1, strings.Count(f.read("rules.json"), "glob"))
	})
}

func TestLongMessagesStillCountAfterATakeover(t *testing.T) {
	vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
		var memory *shares
		m.Serve(func() vfile.Tree {
			memory = newShares(m.Memory)
			return messageTree{file{mode: readWrite, open: func(c vfile.Call) (vfile.File, error) { return Options{}.history(c), nil }}, memory}
		})
		stream := m.Open("", os.O_RDWR)
		stream.Send(strings.Repeat(" ", 2*messageStep+1))
		m.TakeOver()
		m.TakeOver()
		assert.Equal(m, map[account]int{{uid: owner}: 2 * messageStep}, memory.used)
		stream.Close()
		assert.Empty(m, memory.used)
	})
}
