package job

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/atomicjob"
	"dsfs/internal/daemon/dispose"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/vfile"
)

// noMount stands for a mount that no program uses. Its other methods are never called.
type noMount struct{ Files }

func (noMount) File(name string) locks.File                         { return locks.File{Name: name} }
func (noMount) SettleFiles([]uint64)                                {}
func (noMount) Device() uint64                                      { return 0 }
func (noMount) Unsettle(string)                                     {}
func (noMount) Undoing(_ txn.Record, step func() error) error       { return step() }
func (noMount) Settle()                                             {}
func (noMount) AwaitWrites([]string)                                {}
func (noMount) FreshWrite(string) func(string)                      { return nil }
func (noMount) Publish(store.User, ctl.Publish, func() error) error { return nil }
func (noMount) CheckComplete(string) error                          { return nil }

func seesAll(vfile.Caller) func(string) bool { return func(string) bool { return true } }

// A fixture is a Manager over a plain directory.
type fixture struct {
	*Manager
	t   *testing.T
	dir string
	// child is the client of steps. The test's own process is that of the jobs around them.
	child int
	open  func(*client) vfile.Stream
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	x := &fixture{t: t, dir: t.TempDir()}
	x.open = func(c *client) vfile.Stream { return x.Open(c) }
	x.start(nil, nil)
	t.Cleanup(x.Stop)
	x.startChild()
	return x
}

// start gives the fixture a Manager, which takes over from an earlier one if it has a claim.
func (x *fixture) start(memory *handover.Memory, claim *store.Claim) {
	t, log := x.t, handovertest.Log(x.t)
	files, err := store.Open(x.dir, store.Options{Inherited: claim})
	require.NoError(t, err)
	t.Cleanup(files.Close)
	kept, err := versions.Open(files)
	require.NoError(t, err)
	past := history.Open(store.Private(files), "", history.DefaultLimits, log)
	t.Cleanup(past.Close)
	journal := txn.Open(files, kept, log)
	journal.Memory = memory
	x.Manager = &Manager{
		Locks: locks.New(locks.Options{Log: log, MaySee: seesAll, Memory: memory}), Store: files, Files: noMount{}, Log: log,
		Dispose: &dispose.Manager{Store: files, Journal: journal, Versions: kept, Log: log, Recovered: RecordRecovery(past)}, Versions: kept,
		History: past, Activity: activity.New(past, "/nowhere"), Memory: memory, Atomic: new(atomicjob.Estate),
	}
	x.Locks.Attach(noMount{})
	x.Dispose.Attach()
	require.NoError(t, x.Activity.Keep(memory))
	t.Cleanup(func() { x.Activity.Close() }) // that of a dead daemon may never return
}

func (x *fixture) startChild() {
	t := x.t
	child := exec.CommandContext(t.Context(), "sleep", "600")
	require.NoError(t, child.Start())
	t.Cleanup(func() { _ = child.Wait() })
	x.child = child.Process.Pid
}

func (x *fixture) write(name, content string) {
	require.NoError(x.t, os.MkdirAll(filepath.Dir(filepath.Join(x.dir, name)), 0o755))
	require.NoError(x.t, os.WriteFile(filepath.Join(x.dir, name), []byte(content), 0o644))
}

func (x *fixture) read(name string) string {
	data, err := os.ReadFile(filepath.Join(x.dir, name))
	if os.IsNotExist(err) {
		return "(absent)"
	}
	require.NoError(x.t, err)
	return string(data)
}

// use changes a dataset as the running step would, through the mount.
func (x *fixture) use(how activity.Use, name, content string) {
	x.Activity.Note(activity.Actor{Process: proc.Lineage(x.child)[0]}, how, name)
	x.write(name, content)
}

// A client is one open of the job file.
type client struct {
	t      *testing.T
	stream vfile.Stream
	pid    int
	lines  *bufio.Reader
	// Reply is the last one read.
	ctl.Reply
}

func (c *client) Caller() vfile.Caller {
	return vfile.Caller{UID: uint32(os.Getuid()), GID: uint32(os.Getgid()), TID: c.pid}
}

func (c *client) Wait(done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-time.After(time.Minute):
		return syscall.ETIMEDOUT
	}
}

func (c *client) Read(p []byte) (int, error) { return c.stream.Read(c, p, 0) }

func (c *client) receive() *client {
	var err error
	c.Reply, err = jsonl.Read[ctl.Reply](c.lines)
	require.NoError(c.t, err)
	return c
}

func (c *client) send(m ctl.Message) *client {
	require.NoError(c.t, c.stream.Write(c, jsonl.Line(m)))
	return c.receive()
}

func (c *client) is(state ctl.State) *client {
	c.t.Helper()
	require.Equal(c.t, state, c.State, "%v", c.Error)
	return c
}

func (c *client) refused(cause string) {
	c.t.Helper()
	require.ErrorContains(c.t, c.is(ctl.Failed).Error, cause)
	c.stream.Close()
}

func (c *client) end(exit int) *client {
	c.t.Helper()
	return c.is(ctl.Granted).send(ctl.Message{End: &ctl.End{Abnormal: exit != 0, Exit: &exit}}).is(ctl.Ended)
}

func (x *fixture) submit(pid int, spec ctl.JobSpec, dds []string) *client {
	for _, text := range dds {
		dd, path, err := ctl.ParseDD(text)
		require.NoError(x.t, err)
		dd.Ref, err = (&ctl.Mount{Root: x.dir}).Locate(filepath.Join(x.dir, path))
		require.NoError(x.t, err)
		spec.DDs = append(spec.DDs, dd)
	}
	spec.Umask = 0o22
	c := &client{t: x.t, pid: pid}
	c.stream = x.open(c)
	c.lines = bufio.NewReader(c)
	return c.send(ctl.Message{Start: &spec})
}

// job submits a job that is inside no other.
func (x *fixture) job(spec ctl.JobSpec, dds ...string) *client {
	return x.submit(os.Getpid(), spec, dds)
}

// night submits the job called NIGHT, with --restart.
func (x *fixture) night(dds ...string) *client {
	return x.job(ctl.JobSpec{Name: "NIGHT", Restartable: true, Restart: true}, dds...)
}

// step submits a named job inside those that are running.
func (x *fixture) step(name string, dds ...string) *client {
	return x.submit(x.child, ctl.JobSpec{Name: ctl.Text(name), Restartable: true}, dds)
}
