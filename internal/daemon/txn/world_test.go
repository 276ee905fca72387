package txn

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/versions"
)

// scratchDir is in memory where that has extended attributes, since flushes would take most of the time.
func scratchDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("/dev/shm", "dsfs-txn-")
	if err != nil {
		return tb.TempDir()
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	if unix.Setxattr(dir, "user.probe", nil, 0) != nil {
		return tb.TempDir()
	}
	return dir
}

// A world is a backing directory, and the journal of a daemon that can crash.
type world struct {
	t       testing.TB
	root    string
	options store.Options
	store   *store.Store
	*Journal
	logged bytes.Buffer
}

func newWorld(tb testing.TB) *world {
	tb.Helper()
	return openWorld(tb, filepath.Join(scratchDir(tb), "backing"), store.Options{})
}

func openWorld(tb testing.TB, root string, options store.Options) *world {
	tb.Helper()
	require.NoError(tb, os.MkdirAll(root, 0o755))
	w := &world{t: tb, root: root, options: options}
	w.open()
	tb.Cleanup(w.close)
	return w
}

func (w *world) open() {
	var err error
	w.store, err = store.Open(w.root, w.options)
	require.NoError(w.t, err)
	kept, err := versions.Open(w.store)
	require.NoError(w.t, err)
	w.Journal = Open(w.store, kept, slog.New(slog.NewTextHandler(&w.logged, nil)))
}

func (w *world) close() {
	if w.store == nil {
		return
	}
	w.Beat() // or, if the pulse is late, recovery takes the last changes for an outsider's
	for _, t := range w.all() {
		t.closeFiles()
		w.untrack(t)
	}
	if file := w.pulse.file.Swap(nil); file != nil {
		_ = file.Close()
	}
	w.store.Close()
	w.store = nil
}

// restart replaces the daemon. A power cut also loses what the logs have not flushed.
func (w *world) restart(powerCut bool) {
	for _, t := range w.all() {
		if powerCut && t.log.fd >= 0 {
			require.NoError(w.t, unix.Ftruncate(t.log.fd, t.log.size-int64(len(t.log.tail))))
		}
	}
	w.close()
	w.open()
}

type crash struct{}

// crashing runs f, and reports whether it came to an nth crash point, at which it is ended.
func (w *world) crashing(n int, f func()) (crashed bool) {
	w.crashPoint = func() {
		n--
		if n == 0 {
			panic(crash{})
		}
	}
	defer func() {
		w.crashPoint = func() {}
		if p := recover(); p == (crash{}) {
			crashed = true
		} else if p != nil {
			panic(p)
		}
	}()
	f()
	return false
}

func (w *world) recover() { require.NoError(w.t, w.Recover(w.system, nil)) }

func (w *world) begin(o Options) *Txn {
	if o.Kind == "" {
		o.Kind = Job
	}
	t, err := w.Begin(o)
	require.NoError(w.t, err)
	return t
}

func (w *world) rollBack(t *Txn) Result {
	result, err := t.Rollback(nil)
	require.NoError(w.t, err)
	require.NoError(w.t, t.End())
	return result
}

func (w *world) commit(t *Txn) Result {
	result, err := t.Commit()
	require.NoError(w.t, err)
	require.NoError(w.t, t.End())
	return result
}

func (w *world) read(name string) string {
	data, err := os.ReadFile(filepath.Join(w.root, name))
	require.NoError(w.t, err)
	return string(data)
}

// kept returns the reason and the content of each version of a name.
func (w *world) kept(name string) (all []string) {
	list, err := w.versions.List(name)
	require.NoError(w.t, err)
	for _, v := range list {
		file, err := w.versions.OpenContent(v, os.O_RDONLY)
		require.NoError(w.t, err)
		data, _ := io.ReadAll(file)
		_ = file.Close()
		all = append(all, fmt.Sprintf("%s: %s", v.Why, data))
	}
	return all
}

func (w *world) requireEmptyJournal() {
	dirs, err := w.dirs()
	require.NoError(w.t, err)
	require.Empty(w.t, dirs, "%s", &w.logged)
}

// describeTree returns all that a user can see of each file.
func describeTree(tb testing.TB, root string, withTimes bool) map[string]string {
	tb.Helper()
	tree, firstNames := map[string]string{}, map[uint64]string{}
	require.NoError(tb, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		name, _ := filepath.Rel(root, path)
		if name == dataset.StateDir {
			return fs.SkipDir
		}
		var st unix.Stat_t
		require.NoError(tb, err)
		require.NoError(tb, unix.Lstat(path, &st))
		if firstNames[st.Ino] == "" {
			firstNames[st.Ino] = name
		}
		content, _ := os.Readlink(path)
		if isRegular(&st) {
			data, _ := os.ReadFile(path)
			content = string(data)
		}
		xattrs, _ := readXattrs(path)
		tree[name] = fmt.Sprintf("%o %d:%d %q %q as %q", st.Mode, st.Uid, st.Gid, content, xattrs, firstNames[st.Ino])
		if withTimes {
			tree[name] += fmt.Sprint(" ", st.Mtim)
		}
		return nil
	}))
	return tree
}
