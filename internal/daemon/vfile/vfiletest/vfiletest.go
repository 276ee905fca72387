// Package vfiletest plays the filesystem's part in a takeover, so that a test can kill the
// daemon of a vfile.Tree before and after each commit of its records.
package vfiletest

import (
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
	"dsfs/internal/daemon/vfile"
)

// A Mount makes calls on a tree, one at a time. One that would wait fails with EAGAIN,
// unless the Mount is Patient.
type Mount struct {
	*testing.T
	// Memory is the present daemon's.
	Memory  *handover.Memory
	Patient bool

	build  func() vfile.Tree
	tree   vfile.Tree
	files  map[uint64]*File
	lastID uint64
	// steps is how many more the daemon survives.
	steps int
}

// dead keeps the files of dead daemons, whose finalizers would close their successors' descriptors.
var dead []vfile.File

// AtEveryStep runs a test once for each step at which the daemon can die, and once with no death.
// The test must begin with Serve, and must not be parallel.
func AtEveryStep(t *testing.T, test func(*Mount)) {
	t.Helper()
	for steps, died := 0, true; died && !t.Failed(); steps++ {
		t.Run("", func(t *testing.T) {
			m := &Mount{T: t, Memory: handovertest.New(t), files: map[uint64]*File{}, steps: steps}
			test(m)
			died = m.steps < 0
		})
	}
}

// Serve starts the first daemon. build makes the tree of each, with m.Memory.
func (m *Mount) Serve(build func() vfile.Tree) { m.build, m.tree = build, build() }

// TakeOver replaces the daemon between two calls.
func (m *Mount) TakeOver() { m.succeed(handovertest.Successor(m, m.Memory)) }

func (m *Mount) succeed(memory *handover.Memory) {
	m.Memory = memory
	m.tree = m.build()
	ids := slices.Sorted(maps.Keys(m.files))
	slots, err := memory.ResumeSlots(ids)
	require.NoError(m, err)
	for _, id := range ids {
		f := m.files[id]
		dead = append(dead, f.file)
		f.slot = slots[id]
		f.file, err = m.tree.Open(&call{slot: f.slot}, f.path, f.flags)
		if err != nil {
			require.True(m, f.closing, "%s cannot be opened again: %v", f.path, err)
			f.file = vfile.Snapshot(nil)
		}
	}
}

type note struct{ Result []byte }

func (note) RecordKind() handover.Kind { return "note" }

type call struct {
	slot            *handover.Slot
	redone, patient bool
	note            handover.Record
}

func (*call) Caller() vfile.Caller {
	return vfile.Caller{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
}

func (c *call) Slot() *handover.Slot { return c.slot }
func (c *call) Redone() bool         { return c.redone }

func (c *call) Commit(result []byte, changes ...handover.Change) {
	c.slot.Memory().Commit(append(slices.Clip(changes), handover.Put(&c.note, note{result}))...)
}

func (c *call) Wait(done <-chan struct{}) error {
	if c.patient {
		select {
		case <-done:
			return nil
		case <-time.After(30 * time.Second):
		}
	}
	select {
	case <-done:
		return nil
	default:
		return syscall.EAGAIN
	}
}

// do handles a request, again if the daemon dies before it has committed a result.
func (m *Mount) do(handle func(*call) []byte) []byte {
	c := &call{patient: m.Patient}
	result, left := m.try(c, handle)
	if left != nil {
		m.succeed(left)
		notes, err := handover.Load[note](left)
		require.NoError(m, err)
		if len(notes) > 0 {
			c, result = &call{note: notes[0].Record}, notes[0].Value.Result
		} else {
			c = &call{redone: true, patient: m.Patient}
			result = handle(c)
		}
	}
	m.Memory.Delete(&c.note)
	return result
}

// try returns what the daemon has left, if it died.
func (m *Mount) try(c *call, handle func(*call) []byte) (result []byte, left *handover.Memory) {
	m.Memory.OnStep = func() {
		m.steps--
		if m.steps == -1 {
			left = handovertest.Successor(m, m.Memory)
			panic("killed")
		}
	}
	defer func() {
		m.Memory.OnStep = nil
		if left != nil {
			_ = recover()
		}
	}()
	return handle(c), nil
}

// A File is an open that outlasts takeovers.
type File struct {
	m       *Mount
	id      uint64
	path    []string
	flags   int
	slot    *handover.Slot
	file    vfile.File
	offset  int64
	closing bool
}

// Open must succeed.
func (m *Mount) Open(path string, flags int) *File {
	f := &File{m: m, path: strings.Split(path, "/"), flags: flags}
	var err error
	m.do(func(c *call) []byte {
		m.lastID++
		f.id, f.slot = m.lastID, m.Memory.NewSlot(m.lastID)
		c.slot = f.slot
		f.file, err = m.tree.Open(c, f.path, flags)
		return nil
	})
	require.NoError(m, err)
	m.files[f.id] = f
	return f
}

// Read makes one call.
func (f *File) Read(p []byte) (n int, err error) {
	n = copy(p, f.m.do(func(c *call) []byte {
		c.slot = f.slot
		n, err = f.file.Read(c, p, f.offset)
		return p[:n]
	}))
	f.offset += int64(n)
	return n, err
}

// Next makes one read of at most size bytes, which must succeed.
func (f *File) Next(size int) string {
	p := make([]byte, size)
	n, err := f.Read(p)
	require.NoError(f.m, err)
	return string(p[:n])
}

// Write makes one call.
func (f *File) Write(p []byte) (_ int, err error) {
	f.m.do(func(c *call) []byte {
		c.slot = f.slot
		err = f.file.Write(c, p)
		return nil
	})
	return len(p), err
}

// Send makes one write, which must succeed.
func (f *File) Send(text string) {
	_, err := f.Write([]byte(text))
	require.NoError(f.m, err)
}

// Close releases the file.
func (f *File) Close() {
	f.closing = true
	f.m.do(func(*call) []byte {
		f.file.Close()
		f.slot.Delete()
		return nil
	})
	delete(f.m.files, f.id)
}
