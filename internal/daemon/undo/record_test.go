package undo

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/vfile"
)

type lastingCall struct {
	call
	slot *handover.Slot
}

func (c lastingCall) Slot() *handover.Slot { return c.slot }
func (lastingCall) Redone() bool           { return false }

func (c lastingCall) Commit(_ []byte, changes ...handover.Change) { c.slot.Memory().Commit(changes...) }

// gated keeps a request from beginning until its gate is closed.
type gated struct {
	*noMount
	gate chan struct{}
}

func (g gated) SettleNames([]string) { <-g.gate }

// daemon starts a service on what a memory has, and opens a session of it.
func (f *fixture) daemon(m *handover.Memory, slot *handover.Slot) (*Service, vfile.File) {
	s := &Service{Store: f.Store, Versions: f.Versions, Journal: txn.Open(f.Store, f.Versions, f.Log), Files: f.files, Around: f.Around, Log: f.Log}
	s.Journal.Memory, s.Locks = m, locks.New(locks.Options{Log: f.Log, Memory: m})
	s.Locks.Attach(f.files)
	require.NoError(f.t, s.Locks.Inherit())
	require.NoError(f.t, s.Journal.Inherit())
	session, err := s.Open(lastingCall{self, slot})
	require.NoError(f.t, err)
	require.NoError(f.t, s.Journal.Recover("", nil))
	s.Locks.DropUnowned(nil)
	return s, session
}

func TestAnUndoIsAppliedOnceWhereverTheDaemonDies(t *testing.T) {
	for n, died := 1, true; died && !t.Failed(); n++ {
		t.Run("", func(t *testing.T) {
			f, m := newFixture(t), handovertest.New(t)
			f.had("a", versions.Rewritten, "old", 1)
			f.write("a", "new")
			slot := m.NewSlot(1)
			s, session := f.daemon(m, slot)
			gate := make(chan struct{})
			s.Files = gated{f.files, gate}
			request := ctl.UndoRequest{Action: ctl.UndoFiles, Names: []ctl.Text{"a"}}
			require.NoError(t, session.Write(lastingCall{self, slot}, jsonl.Line(request)))
			var left *handover.Memory
			steps := 0
			m.OnStep = func() {
				steps++
				if steps == n {
					left = handovertest.Successor(t, m)
					runtime.Goexit()
				}
			}
			close(gate)
			s.running.Wait()
			m.OnStep, died = nil, left != nil
			if died {
				slots, err := left.ResumeSlots([]uint64{1})
				require.NoError(t, err)
				_, session = f.daemon(left, slots[1])
			}
			line := make([]byte, 4096)
			size, err := session.Read(self, line, 0)
			require.NoError(t, err)
			require.Contains(t, string(line[:size]), restored)
			require.Equal(t, "old", f.read("a"))
			kept, err := f.Versions.List("a")
			require.NoError(t, err)
			require.Len(t, kept, 2)
		})
	}
}
