package dispose

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
)

var me = store.User{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}

// absent is the content that a bed reports for a name that leads nowhere.
const absent = "(absent)"

// A bed is a Manager, and a way to its files that does not use it.
type bed struct {
	*Manager
	t         *testing.T
	dir       string
	opts      store.Options
	log       bytes.Buffer
	recovered []Recovered
}

func newBed(t *testing.T) *bed {
	t.Helper()
	return openBed(t, t.TempDir(), store.Options{})
}

func openBed(t *testing.T, dir string, opts store.Options) *bed {
	t.Helper()
	b := &bed{t: t, dir: dir, opts: opts}
	b.open()
	t.Cleanup(func() { b.Store.Close() })
	return b
}

func (b *bed) open() {
	s, err := store.Open(b.dir, b.opts)
	require.NoError(b.t, err)
	v, err := versions.Open(s)
	require.NoError(b.t, err)
	log := slog.New(slog.NewTextHandler(&b.log, nil))
	b.Manager = &Manager{Store: s, Journal: txn.Open(s, v, log), Versions: v, Log: log}
	b.Recovered = func(r Recovered) { b.recovered = append(b.recovered, r) }
	b.Attach()
}

// crash replaces the daemon in the middle of some jobs, and recovers them.
func (b *bed) crash(running ...*Allocation) {
	for _, a := range running {
		a.Abandon()
	}
	b.Store.Close()
	b.open()
	require.NoError(b.t, b.Journal.Recover(b.opts.System, nil))
}

func (b *bed) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bed) write(name, content string) {
	require.NoError(b.t, os.MkdirAll(filepath.Dir(b.path(name)), 0o755))
	require.NoError(b.t, os.WriteFile(b.path(name), []byte(content), 0o644))
	b.Journal.Beat() // or, if the pulse is late, recovery takes a running job's write for an outsider's
}

func (b *bed) read(name string) string {
	data, err := os.ReadFile(b.path(name))
	if os.IsNotExist(err) {
		return absent
	}
	require.NoError(b.t, err)
	return string(data)
}

func (b *bed) list(dir string) (names []string) {
	entries, _ := os.ReadDir(b.path(dir))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (b *bed) stat(name string) (st unix.Stat_t) {
	require.NoError(b.t, unix.Lstat(b.path(name), &st))
	return st
}

func (b *bed) setAttr(name, key, value string) {
	require.NoError(b.t, unix.Setxattr(b.path(name), key, []byte(value), 0))
}

func (b *bed) attr(name, key string) string {
	value := make([]byte, 64)
	n, err := unix.Getxattr(b.path(name), key, value)
	if err != nil {
		return absent
	}
	return string(value[:n])
}

// kept returns the reason and the content of each version of a name.
func (b *bed) kept(name string) (all []string) {
	list, err := b.Versions.List(name)
	require.NoError(b.t, err)
	for _, v := range list {
		file, err := b.Versions.OpenContent(v, os.O_RDONLY)
		require.NoError(b.t, err)
		data, _ := io.ReadAll(file)
		_ = file.Close()
		all = append(all, fmt.Sprintf("%s: %s", v.Why, data))
	}
	return all
}
