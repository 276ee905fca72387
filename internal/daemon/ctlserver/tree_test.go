package ctlserver

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/job"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// A fixture is .ctl/ with no mount. It is also a call, by the test's own user.
type fixture struct {
	Options
	t       *testing.T
	tree    vfile.Tree
	backing string
	uid     uint32
}

func (*fixture) Device() uint64         { return 0 }
func (*fixture) Settle()                {}
func (*fixture) SettleFiles([]uint64)   {}
func (f *fixture) Caller() vfile.Caller { return vfile.Caller{UID: f.uid, GID: uint32(os.Getegid())} }

func (f *fixture) Wait(done <-chan struct{}) error {
	ctx, cancel := context.WithTimeout(f.t.Context(), 30*time.Second)
	defer cancel()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return syscall.EINTR
	}
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f, log := &fixture{t: t, backing: t.TempDir(), uid: owner}, slog.New(slog.DiscardHandler)
	var err error
	f.Store, err = store.Open(f.backing, store.Options{System: "here"})
	require.NoError(t, err)
	t.Cleanup(f.Store.Close)
	f.Sight = &Sight{Store: f.Store}
	f.History = history.Open(store.Private(f.Store), "here", history.DefaultLimits, log)
	t.Cleanup(f.History.Close)
	f.Locks = locks.New(locks.Options{System: "here", Log: log, MaySee: f.Sight.Now})
	f.Locks.Attach(f)
	t.Cleanup(f.Locks.Stop)
	f.Rules, err = rules.Load(rules.Options{
		State: store.Private(f.Store), Log: log,
		Write: func(content []byte) error { return store.WriteFile(f.Store, rules.File, content) },
	})
	require.NoError(t, err)
	f.Rules.Attach(f.Locks)
	f.Jobs = &job.Manager{Locks: f.Locks, Store: f.Store, Log: log}
	f.Status = func() [][2]string { return [][2]string{{"backing", "two\nlines"}} }
	f.tree = New(f.Options)
	return f
}

func (f *fixture) try(path string, flags int) (vfile.File, error) {
	return f.tree.Open(f, strings.Split(path, "/"), flags)
}

func (f *fixture) open(path string, flags int) vfile.File {
	f.t.Helper()
	file, err := f.try(path, flags)
	require.NoError(f.t, err)
	return file
}

func (f *fixture) readOnce(file vfile.File) string {
	f.t.Helper()
	buf := make([]byte, 1<<16)
	n, err := file.Read(f, buf, 0)
	require.NoError(f.t, err)
	return string(buf[:n])
}

func (f *fixture) read(path string) string {
	f.t.Helper()
	file := f.open(path, os.O_RDONLY)
	defer file.Close()
	return f.readOnce(file)
}

func (f *fixture) command(text string) error {
	return f.open("command", os.O_WRONLY).Write(f, []byte(text))
}

func (f *fixture) names(path ...string) (names []string) {
	f.t.Helper()
	infos, err := f.tree.List(f.Caller(), path)
	require.NoError(f.t, err)
	for _, info := range infos {
		names = append(names, info.Name)
	}
	return names
}

func TestANamedEnqueueShowsInEveryTableAndCanBeSteered(t *testing.T) {
	f := newFixture(t)
	const name = "enq/system/PRINTER/floor%2F2"
	events := f.open("events", os.O_RDONLY)
	defer events.Close()
	hold := f.open(name, os.O_WRONLY)
	defer hold.Close()
	assert.Contains(t, f.readOnce(events), `"event":"grant"`)
	_, err := f.try(name, os.O_RDONLY|syscall.O_NONBLOCK)
	require.ErrorIs(t, err, syscall.EAGAIN)

	waited := make(chan error)
	go func() {
		_, err := f.try(name, os.O_RDONLY)
		waited <- err
	}()
	var rows []ctl.Lock
	require.Eventually(t, func() bool { return json.Unmarshal([]byte(f.read("locks.json")), &rows) == nil && len(rows) == 2 }, 30*time.Second, time.Millisecond)
	for _, table := range []string{"locks", "contention", "contention.json"} {
		assert.Contains(t, f.read(table), "floor/2", table)
	}
	assert.Contains(t, f.read("metrics"), "dsfs_waiters 1\n")
	require.NoError(t, f.command("cancel "+rows[1].Token))
	require.ErrorIs(t, <-waited, syscall.ECANCELED)

	require.NoError(t, f.command("change "+strings.TrimSpace(f.readOnce(hold))+" SHR"))
	f.open(name, os.O_RDONLY|syscall.O_NONBLOCK).Close()
}

func TestBadNamesAndWritesAreRefused(t *testing.T) {
	f := newFixture(t)
	for path, want := range map[string]syscall.Errno{
		"absent": syscall.ENOENT, "enq/galaxy": syscall.ENOENT, "enq/step/NINECHARS": syscall.ENAMETOOLONG,
		"enq/step/Q/%zz": syscall.EINVAL, "peek/.dsfs/format": syscall.ENOENT,
	} {
		_, err := f.tree.Stat(f.Caller(), strings.Split(path, "/"))
		require.ErrorIs(t, err, want, path)
	}
	for path, want := range map[string]syscall.Errno{"locks": syscall.EACCES, "peek/f": syscall.EROFS, "stat/f": syscall.EROFS} {
		_, err := f.try(path, os.O_WRONLY)
		require.ErrorIs(t, err, want, path)
	}
	assert.Equal(t, []string{"step", "system", "systems"}, f.names("enq"))
	assert.Equal(t, `backing: two\nlines`+"\n", f.read("status"))
}

func TestAWriteOfCommandsRunsOnlyIfAllAreWellFormed(t *testing.T) {
	f := newFixture(t)
	for _, bad := range []string{"frob", "rule add nonsense x", "rule drop exempt x", "set speed=11", "change 1 mod"} {
		require.ErrorIs(t, f.command("rule add exempt a\n"+bad), syscall.EINVAL, bad)
	}
	require.ErrorIs(t, f.command(strings.Repeat("\n", ctl.MaxCommand+1)), syscall.EMSGSIZE)
	assert.Equal(t, "[]\n", f.read("rules.json"))

	require.NoError(t, f.command("\ufeffrule add exempt a%20b\r\n\r\nset wait-timeout=5m"))
	assert.Contains(t, f.read("rules"), "a b")
	assert.Equal(t, 5*time.Minute, f.Rules.Settings().WaitTimeout)

	f.uid = owner + 1
	require.ErrorIs(t, f.command("rule remove exempt a%20b"), syscall.EPERM)
	require.ErrorIs(t, f.command("set wait-timeout=1"), syscall.EPERM)
}

func TestPeekAndStatDescribeDatasets(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, os.WriteFile(filepath.Join(f.backing, "f"), []byte("content"), 0o644))
	require.NoError(t, os.Symlink("f", filepath.Join(f.backing, "link")))
	assert.ElementsMatch(t, []string{"f", "link"}, f.names("peek"))
	assert.Equal(t, "content", f.read("peek/f"))
	link, err := f.tree.Stat(f.Caller(), []string{ctl.StatDir, "link"})
	require.NoError(t, err)
	assert.Equal(t, "f", link.Target)
	assert.Contains(t, f.read("stat/f"), `"links":1`)
	assert.False(t, f.Sight.Past(f.Caller().User())("gone/f"), "who could list a directory that has gone is not known")
	assert.True(t, f.Sight.Now(f.Caller())("gone/f"))
}

func TestHistoryAnswersAQueryAndFeedsTheMetrics(t *testing.T) {
	f := newFixture(t)
	add := func(j history.Job) { f.History.Append(history.Entry{Kind: history.KindJob, UID: owner, Job: &j}) }
	add(history.Job{Name: "POST", Named: true, Outcome: history.Normal, RanSeconds: 1.5})
	add(history.Job{Name: "sh", Outcome: history.Normal})
	labels := fmt.Sprintf(`{name="POST",uid="%d"}`, owner)
	require.Eventually(t, func() bool { return strings.Contains(f.read("metrics"), "duration_seconds"+labels+" 1.5\n") }, 30*time.Second, time.Millisecond)
	add(history.Job{Name: "POST", Named: true, Outcome: history.Abnormal, Exit: 8})
	require.Eventually(t, func() bool { return strings.Contains(f.read("metrics"), "exit_status"+labels+" 8\n") }, 30*time.Second, time.Millisecond)
	assert.NotContains(t, f.read("metrics"), "success_timestamp_seconds"+labels+" 0\n")
	assert.NotContains(t, f.read("metrics"), `name="sh"`)

	stream := f.open(ctl.HistoryFile, os.O_RDWR)
	defer stream.Close()
	require.NoError(t, stream.Write(f, []byte(`{"job":"POST"}`)))
	assert.Equal(t, 2, strings.Count(f.readOnce(stream), "\n"))
	require.ErrorIs(t, stream.Write(f, []byte("{}")), syscall.EBUSY)
}

func TestAUserWhoLeaksControlFilesFailsAlone(t *testing.T) {
	f := newFixture(t)
	var leaked []vfile.File
	for range share / historySize {
		leaked = append(leaked, f.open(ctl.HistoryFile, os.O_RDONLY))
	}
	_, err := f.try("events", os.O_RDONLY)
	require.ErrorIs(t, err, syscall.EMFILE)
	session := f.open(ctl.JobFile, os.O_RDWR)
	require.ErrorIs(t, session.Write(f, make([]byte, 2*messageStep)), syscall.EMFILE)
	session.Close()
	assert.NotEmpty(t, f.read("status"), "small files have a share of their own")

	f.uid++
	f.open("events", os.O_RDONLY).Close()
	f.uid--
	leaked[0].Close()
	f.open("events", os.O_RDONLY).Close()
}
