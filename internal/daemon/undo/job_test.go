package undo

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/txn"
)

var undoPost = ctl.UndoRequest{Action: ctl.UndoJob, Job: "POST"}

// A script makes changes as the mount would for an atomic job. One that is not
// possible fails, and changes nothing.
type script struct {
	*fixture
	txn *txn.Txn
}

func (f *fixture) runJob(body func(script)) {
	t, err := f.Journal.Begin(txn.Options{Kind: txn.Write, Job: "POST", Keep: true, Tree: true})
	require.NoError(f.t, err)
	body(script{f, t})
	result, err := t.Commit()
	require.NoError(f.t, err)
	f.RecordRun(self.UID, "POST", result.Records)
	require.NoError(f.t, t.End())
}

func (s script) create(name string) {
	_ = s.txn.Create(name, func() error { return os.WriteFile(s.at(name), []byte("new "+name), 0o644) })
}

func (s script) mkdir(name string) {
	_ = s.txn.Create(name, func() error { return os.Mkdir(s.at(name), 0o755) })
}

// with calls use with a file or directory open, unless it is missing or a link.
func (s script) with(name string, flags int, use func(fd int)) {
	if fd, err := s.Store.OpenAt(name, flags, 0); err == nil {
		use(fd)
		_ = unix.Close(fd)
	}
}

func (s script) writeAt(name string, offset int64, flags int) {
	s.with(name, unix.O_RDWR|flags, func(fd int) {
		require.NoError(s.t, s.txn.Write(name, fd, offset))
		_, err := unix.Write(fd, []byte("+"))
		require.NoError(s.t, err)
	})
}

func (s script) random(r *rand.Rand) {
	pick := func() string {
		return path.Join([]string{"", "", "a", "b"}[r.IntN(4)], []string{"a", "b", "c", "d"}[r.IntN(4)])
	}
	switch name := pick(); r.IntN(11) {
	case 0:
		s.create(name)
	case 1:
		s.mkdir(name)
	case 2:
		_ = s.txn.Create(name, func() error { return os.Symlink("nowhere", s.at(name)) })
	case 3, 4:
		_ = s.txn.Remove(name)
	case 5, 6:
		_ = s.txn.Rename(name, pick(), []uint{0, 0, 0, unix.RENAME_EXCHANGE}[r.IntN(4)])
	case 7:
		s.writeAt(name, txn.AtEnd, unix.O_APPEND)
	case 8:
		s.writeAt(name, 0, 0)
	case 9:
		s.with(name, unix.O_RDWR, func(fd int) {
			fresh, err := s.txn.Empty(name, fd, unix.O_RDWR)
			require.NoError(s.t, err)
			_ = unix.Close(fresh)
		})
	default:
		s.with(name, unix.O_RDONLY, func(fd int) {
			require.NoError(s.t, s.txn.Attrs(name, fd))
			require.NoError(s.t, unix.Fchmod(fd, 0o700|r.Uint32N(0o100)))
		})
	}
}

func TestUndoingARandomJobGivesTheTreeBeforeIt(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			f, r := newFixture(t), rand.New(rand.NewPCG(seed, 0))
			for _, name := range []string{"a/a", "b/c", "b/d", "c", "d"} {
				f.write(name, "old "+name)
			}
			before := f.tree()
			f.runJob(func(s script) {
				for range 40 {
					s.random(r)
				}
			})
			if seed%3 == 0 { // first with a failure part of the way through
				f.files.failAt = 1 + r.IntN(3)
				f.refused(self, undoPost, "nothing was changed")
			}
			f.undo(undoPost)
			require.Equal(t, before, f.tree())
		})
	}
}

func TestAJobIsNotUndoneOnceItsFilesHaveChanged(t *testing.T) {
	f := newFixture(t)
	f.write("ledger", "opening")
	f.write("in/feed", "payment")
	f.write("stale", "text")
	f.runJob(func(s script) {
		s.writeAt("ledger", txn.AtEnd, unix.O_APPEND)
		s.mkdir("done")
		s.create("temp")
		require.NoError(t, s.txn.Rename("temp", "report", 0))
		require.NoError(t, s.txn.Rename("in/feed", "done/feed", 0))
		require.NoError(t, s.txn.Remove("stale"))
	})
	require.Equal(t, []ctl.UndoChange{
		{Path: "done", Effect: removed}, {Path: "done/feed", Effect: removed}, {Path: "in/feed", Effect: restored},
		{Path: "ledger", Effect: restored}, {Path: "report", Effect: removed}, {Path: "stale", Effect: restored},
	}, f.undo(ctl.UndoRequest{Action: ctl.UndoJob, Job: "POST", DryRun: true}))
	f.refused(stranger, undoPost, "has no run")

	f.write("ledger", "opening-")
	f.write("done/other", "text")
	f.write("in/feed", "the next")
	f.undo(purgeAll, "stale")
	for _, cause := range []string{"ledger has changed", "done/other has been created", "in/feed has changed", "stale no longer has the version"} {
		f.refused(self, undoPost, cause)
	}
	require.NoError(t, f.Versions.SaveRun(self.UID, "POST", []byte(`{"ended":`)))
	f.refused(self, undoPost, "damaged record")
}

func TestWhatUndoingAJobTakesAwayIsKept(t *testing.T) {
	f := newFixture(t)
	f.write("ledger", "opening")
	f.runJob(func(s script) {
		s.writeAt("ledger", txn.AtEnd, unix.O_APPEND)
		s.create("temp")
		require.NoError(t, s.txn.Rename("temp", "report", 0))
	})
	after := f.tree()
	f.undo(undoPost)
	f.refused(self, undoPost, "has no run")
	f.undo(undoLast, "ledger", "report")
	require.Equal(t, after, f.tree())
}
