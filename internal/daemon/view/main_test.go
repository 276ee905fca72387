package view

import (
	"bytes"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"dsfs/dataset/record"
	"dsfs/enq"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/verdict"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/whole"
)

// A fixture is a backing directory with a lock table and a journal, but no mount.
// It stands in for the mount, and for each system call.
type fixture struct {
	Options
	t   *testing.T
	dir string

	mu  sync.Mutex
	log bytes.Buffer
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{t: t, dir: t.TempDir()}
	s, err := store.Open(f.dir, store.Options{})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	kept, err := versions.Open(s)
	require.NoError(t, err)
	log := slog.New(slog.NewTextHandler(f, nil))
	f.Options = Options{Store: s, Files: f, Log: log, Mountpoint: "/mnt", Writes: whole.Open(s, txn.Open(s, kept, log), log, nil)}
	require.NoError(t, f.Writes.Txns.Recover("", nil))
	f.Locks = locks.New(locks.Options{Log: log, MaySee: func(vfile.Caller) func(string) bool { return func(string) bool { return true } }})
	f.Locks.Attach(f)
	t.Cleanup(f.Locks.Stop)
	return f
}

func (*fixture) Device() uint64                               { return 0 }
func (*fixture) Settle()                                      {}
func (*fixture) SettleFiles([]uint64)                         {}
func (*fixture) File(name string) locks.File                  { return locks.File{Name: name} }
func (*fixture) Change(_ string, step func() error) error     { return step() }
func (*fixture) QueueSurvivor(string, enq.Mode) (bool, error) { return false, nil }
func (*fixture) CheckReadable(string, time.Time) error        { return nil }

func (*fixture) JoinJob(string) (*txn.Txn, error) { return nil, nil }

func (*fixture) BeginVerdict(opener int) *verdict.Write {
	return new(verdict.Watcher).Begin(opener, false)
}

// Caller is a process that cannot be identified, and so is inside no hold.
func (*fixture) Caller() vfile.Caller {
	return vfile.Caller{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
}

// Wait gives up at once, so a test never blocks.
func (*fixture) Wait(done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
		return syscall.EINTR
	}
}

func (f *fixture) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(p)
}

func (f *fixture) logged() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.String()
}

func (f *fixture) path(name string) string { return filepath.Join(f.dir, name) }

func (f *fixture) put(name, content string, format record.Format) {
	f.t.Helper()
	require.NoError(f.t, os.WriteFile(f.path(name), []byte(content), 0o644))
	require.NoError(f.t, record.Label(f.path(name), format))
}

func (f *fixture) stored(name string) string {
	f.t.Helper()
	data, err := os.ReadFile(f.path(name))
	require.NoError(f.t, err)
	return string(data)
}

func (f *fixture) tree(dir string) vfile.Tree { return Records(f.Options, dir, plainTree{dir: f.dir}) }

// read returns as much of a file as can be read, in small pieces.
func (f *fixture) read(tree vfile.Tree, name string) (string, error) {
	file, err := tree.Open(f, strings.Split(name, "/"), os.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer file.Close()
	var text []byte
	for piece := make([]byte, 5); ; {
		n, err := file.Read(f, piece, int64(len(text)))
		if n == 0 {
			return string(text), err
		}
		text = append(text, piece[:n]...)
	}
}

// write opens a view, writes some pieces in order, and closes it.
func (f *fixture) write(tree vfile.Tree, name string, flags int, pieces ...string) error {
	file, err := tree.Open(f, []string{name}, os.O_WRONLY|flags)
	if err != nil {
		return err
	}
	defer file.Close()
	editor, offset := file.(vfile.Editor), 0
	for _, piece := range pieces {
		if err := editor.WriteAt(f, []byte(piece), int64(offset)); err != nil {
			return err
		}
		offset += len(piece)
	}
	return editor.Flush(f)
}

func (f *fixture) size(tree vfile.Tree, name string) int {
	f.t.Helper()
	info, err := tree.Stat(f.Caller(), []string{name})
	require.NoError(f.t, err)
	size, err := info.Measure()
	require.NoError(f.t, err)
	return int(size)
}

// A plainTree describes the files of a directory, as .ctl/peek/ does.
type plainTree struct {
	vfile.Tree
	dir string
}

func (p plainTree) Stat(_ vfile.Caller, names []string) (vfile.Info, error) {
	path := filepath.Join(p.dir, filepath.Join(names...))
	info, err := os.Lstat(path)
	if err != nil {
		return vfile.Info{}, err
	}
	target, _ := os.Readlink(path)
	return vfile.Info{Mode: info.Mode().Type() | 0o444, Size: info.Size(), Target: target}, nil
}

func (p plainTree) List(_ vfile.Caller, names []string) (infos []vfile.Info, _ error) {
	entries, err := os.ReadDir(filepath.Join(p.dir, filepath.Join(names...)))
	for _, e := range entries {
		if e.Type() != fs.ModeDir {
			infos = append(infos, vfile.Info{Name: e.Name(), Mode: e.Type()})
		}
	}
	return infos, err
}
