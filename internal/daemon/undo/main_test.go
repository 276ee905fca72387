package undo

import (
	"bufio"
	"bytes"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/vfile"
)

// A fixture is a Service on a temporary directory, with no mount.
type fixture struct {
	*Service
	t     *testing.T
	dir   string
	files *noMount
}

// noMount stands for the mount. Its step number failAt fails.
type noMount struct {
	locks.Mount
	steps, failAt int
	inUse         bool
}

func (*noMount) File(name string) locks.File { return locks.File{Name: name} }
func (*noMount) SettleNames([]string)        {}
func (*noMount) Device() uint64              { return 0 }
func (m *noMount) InUse(string) bool         { return m.inUse }

func (m *noMount) Around(_ txn.Record, step func() error) error {
	m.steps++
	if m.steps == m.failAt {
		return unix.ENOSPC
	}
	return step()
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o755))
	files, err := store.Open(dir, store.Options{})
	require.NoError(t, err)
	t.Cleanup(files.Close)
	kept, err := versions.Open(files)
	require.NoError(t, err)
	log, mount := slog.New(slog.DiscardHandler), new(noMount)
	s := &Service{Store: files, Versions: kept, Journal: txn.Open(files, kept, log), Locks: locks.New(locks.Options{Log: log}), Files: mount, Around: mount.Around, Log: log}
	s.Locks.Attach(mount)
	t.Cleanup(s.Stop)
	return &fixture{s, t, dir, mount}
}

type call vfile.Caller

func (c call) Caller() vfile.Caller          { return vfile.Caller(c) }
func (call) Wait(done <-chan struct{}) error { <-done; return nil }

var (
	self     = call{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	stranger = call{UID: 54321, GID: 54321}
)

// ask sends a request through the control file.
func (f *fixture) ask(c call, request ctl.UndoRequest, names ...string) (ctl.UndoReply, error) {
	for _, name := range names {
		request.Names = append(request.Names, ctl.Text(name))
	}
	request.Umask = 0o022
	session, err := f.Open(c)
	require.NoError(f.t, err)
	defer session.Close()
	require.NoError(f.t, session.Write(c, jsonl.Line(request)))
	line := make([]byte, 1<<16)
	n, err := session.Read(c, line, 0)
	require.NoError(f.t, err)
	reply, err := jsonl.Read[ctl.UndoReply](bufio.NewReader(bytes.NewReader(line[:n])))
	require.NoError(f.t, err)
	if reply.Error != nil {
		return reply, reply.Error
	}
	return reply, nil
}

func (f *fixture) at(name string) string { return filepath.Join(f.dir, name) }

func (f *fixture) write(name, text string) {
	require.NoError(f.t, os.MkdirAll(filepath.Dir(f.at(name)), 0o755))
	require.NoError(f.t, os.WriteFile(f.at(name), []byte(text), 0o644))
}

func (f *fixture) read(name string) string {
	text, err := os.ReadFile(f.at(name))
	require.NoError(f.t, err)
	return string(text)
}

// tree describes every file of the directory.
func (f *fixture) tree() map[string]string {
	all := map[string]string{}
	require.NoError(f.t, fs.WalkDir(os.DirFS(f.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == ".dsfs" || err != nil {
			return fs.SkipDir
		}
		info, err := entry.Info()
		require.NoError(f.t, err)
		all[name] = info.Mode().String()
		if info.Mode().IsRegular() {
			all[name] += f.read(name)
		} else if target, err := os.Readlink(f.at(name)); err == nil {
			all[name] += fmt.Sprint(" -> ", target)
		}
		return nil
	}))
	return all
}
