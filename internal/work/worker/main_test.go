package worker

import (
	"bufio"
	"context"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/registry/registrytest"
	"dsfs/internal/work/spool"
)

func TestMain(m *testing.M) { registrytest.Main(m, map[string]func() error{Command: Serve}) }

// A bench is a worker process, with this test as its runner and its daemon.
type bench struct {
	*Process
	t     *testing.T
	mount *ctl.Mount
	// output is all that the last task has printed, and ended has the results of the
	// earlier items of its batch.
	output Output
	ended  []Result
	// flushes counts the calls of Flushed.
	flushes int
}

func newBench(t *testing.T) *bench {
	t.Helper()
	b := &bench{t: t, mount: registrytest.Mount(t)}
	var err error
	b.Process, err = Start(b.mount, t.TempDir())
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

func (b *bench) AwaitsPrinting()   { b.Printed() }
func (b *bench) Borrow()           { b.Lend(1) }
func (b *bench) Return(int, int64) {}
func (b *bench) Recalled()         {}
func (b *bench) Holding(string)    {}

func (b *bench) Flushed(o Output) {
	b.flushes++
	b.output.Add(o)
}

func (b *bench) Next(r Result, o Output) {
	b.ended = append(b.ended, r)
	b.output.Add(o)
}

func (b *bench) write(name, content string) {
	b.t.Helper()
	require.NoError(b.t, os.WriteFile(b.mount.Path(name), []byte(content), 0o644))
}

// read returns nothing if there is no such file.
func (b *bench) read(name string) string {
	data, _ := os.ReadFile(b.mount.Path(name))
	return string(data)
}

func (b *bench) text(t spool.Text) string {
	b.t.Helper()
	data, err := io.ReadAll(spool.Reader(t))
	require.NoError(b.t, err)
	return string(data)
}

// task returns one that runs a script in the mount. It has the input "in" if it is a map's.
func (b *bench) task(script string, t *wire.Transform) Task {
	recipe := &wire.Recipe{Command: []ctl.Text{"sh", "-c", ctl.Text(script)}, Dir: ctl.Text(b.mount.Root), Env: wire.Environ(), Transform: t, Template: true}
	task := Task{Recipe: recipe, Item: wire.Item{Number: 1}, Worker: 1, Workers: 1}
	if t != nil {
		task.Item.Input = "in"
	}
	if t != nil && t.InPlace {
		task.Item.Output = "in"
	}
	return task
}

// run runs a task to its end, and returns its result and its standard output.
func (b *bench) run(task Task) (Result, string) {
	b.t.Helper()
	if task.Item.Output != "" {
		task.Job = b.job()
		defer task.Job.Close()
	}
	ctx, cancel := context.WithTimeout(b.t.Context(), time.Minute)
	defer cancel()
	b.output, b.ended = Output{}, nil
	result, output, err := b.Run(ctx, task, b)
	require.NoError(b.t, err)
	b.output.Add(output)
	return final(result), b.text(b.output.Stdout)
}

func final(r Result) Result {
	if r.Published != nil {
		return <-r.Published
	}
	return r
}

// job returns the descriptor of a job that is granted, and publishes what it is asked to.
func (b *bench) job() *os.File {
	b.t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(b.t, err)
	daemon := os.NewFile(uintptr(pair[0]), "daemon")
	go func() {
		defer daemon.Close()
		for messages := bufio.NewReader(daemon); ; {
			m, err := jsonl.Read[ctl.Message](messages)
			if err != nil {
				return
			}
			reply := ctl.Reply{State: ctl.Done}
			switch {
			case m.Publish != nil:
				reply.Error = b.publish(*m.Publish)
			case m.Aside != nil:
				for _, output := range m.Aside.Outputs {
					reply.Errors = append(reply.Errors, b.publish(output))
				}
			case m.End != nil:
				reply.State = ctl.Ended
			default:
				continue
			}
			_ = jsonl.Write(daemon, reply) // the worker says if it got none
		}
	}()
	return os.NewFile(uintptr(pair[1]), "job")
}

func (b *bench) publish(p ctl.Publish) *fault.Error {
	path, err := registrytest.TempPath(b.cmd.Process.Pid, p.Inode)
	if err == nil {
		_ = os.Remove(b.mount.Path(string(p.Name))) // it may be new
		err = unix.Linkat(unix.AT_FDCWD, path, unix.AT_FDCWD, b.mount.Path(string(p.Name)), unix.AT_SYMLINK_FOLLOW)
	}
	return fault.From(err)
}
