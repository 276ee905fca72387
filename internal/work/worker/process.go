package worker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/spool"
)

// stopTime is how long a worker has to stop its task before it is killed too.
const stopTime = 5 * time.Second

// ErrIdleDeath says that a worker died before it was given the task.
var ErrIdleDeath = errors.New("before it was given the task")

// A Process is a worker, as its runner sees it.
type Process struct {
	cmd            *exec.Cmd
	link           *link[event, order]
	notes          *os.File
	events         chan event
	mark           uint64
	dir            string
	stdout, stderr *spool.File
	recipe         *wire.Recipe
	// busy is set from when a task is sent until it is done.
	busy atomic.Bool
}

// A Listener hears from a task while it runs.
type Listener interface {
	// Flushed hands over the output so far, which may be none.
	Flushed(Output)
	// AwaitsPrinting asks for a call of Printed, once all the output has been.
	AwaitsPrinting()
	// Borrow asks for a call of Lend, and Return undoes one.
	Borrow()
	Return(lane int, bytesDone int64)
	// Next says that an item of a batch has ended, and that the next has begun.
	Next(Result, Output)
	// Recalled says that no more will begin, and Holding then names the hold of
	// the one that still runs.
	Recalled()
	Holding(token string)
}

// Start starts a worker, which keeps its files in dir.
func Start(m *ctl.Mount, dir string) (*Process, error) {
	stdout, err := spool.Temp()
	if err != nil {
		return nil, err
	}
	stderr, err := spool.Temp()
	if err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("start a worker: %w", err)
	}
	theirNotes := os.NewFile(uintptr(pair[1]), "notes")
	defer theirNotes.Close()
	p := &Process{dir: dir, notes: os.NewFile(uintptr(pair[0]), "notes"), stdout: &spool.File{File: stdout}, stderr: &spool.File{File: stderr}}
	if err := p.spawn(); err != nil {
		return nil, fmt.Errorf("start a worker: %w", err)
	}
	var ready event
	err = p.link.send(order{Start: &start{Mount: ctl.Text(m.Root), Dir: ctl.Text(dir)}, Files: 3}, stdout, stderr, theirNotes)
	if err == nil {
		ready, err = p.link.receive()
	}
	if err != nil {
		return nil, p.reapDead()
	}
	p.mark, p.events = ready.Mark, make(chan event, maxNotes)
	go p.listen()
	return p, nil
}

func (p *Process) spawn() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	theirs := os.NewFile(uintptr(pair[1]), "runner")
	defer theirs.Close()
	p.link, err = newLink[event, order](pair[0])
	if err != nil {
		return err
	}
	p.cmd = Self(Command)
	p.cmd.Stdin, p.cmd.Stderr = theirs, os.Stderr
	// Ctrl-C must reach the runner alone: a command that caught it might
	// exit 0 with half of its output written.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return p.cmd.Start()
}

// Self returns a command that runs this dsfs, though it has since been
// replaced by another version.
func Self(subcommand string) *exec.Cmd {
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{"dsfs", subcommand}, Dir: "/"}
	if dir := spool.Dir(); dir != os.TempDir() {
		cmd.Env = append(os.Environ(), "TMPDIR="+dir)
	}
	return cmd
}

// Rename gives a process that Self started its usual name, in place of "exe".
func Rename() {
	_ = os.WriteFile("/proc/self/comm", []byte("dsfs"), 0) // it only helps people to find it
}

// listen passes on the worker's events until it exits.
func (p *Process) listen() {
	defer close(p.events)
	publishing := map[int]chan Result{}
	for e := range p.receive {
		switch {
		case e.Published != nil:
			publishing[e.Publishing] <- *e.Published
			delete(publishing, e.Publishing)
			continue
		case e.Publishing != 0:
			publishing[e.Publishing] = make(chan Result, 1)
			e.Done.Published = publishing[e.Publishing]
		}
		switch {
		case p.busy.Load():
			p.busy.Store(e.Done == nil || e.Next)
			p.events <- e
		case e.Flushed && len(p.events) == 0:
			// The Flush came after the last task, or overtook the next. Then someone awaits the answer.
			p.events <- event{Flushed: true}
		}
	}
	for _, result := range publishing {
		result <- Result{Ending: Ending(fmt.Errorf("its worker (pid %d) died while publishing its output", p.cmd.Process.Pid))}
	}
}

// receive yields the worker's events and notes in their order. If the worker dies,
// its last notes show which item it had reached.
func (p *Process) receive(yield func(event) bool) {
	notes := bufio.NewReader(p.notes)
	for {
		e, dead := p.link.receive()
		if dead != nil {
			// A child that it was starting may still have the other end.
			_ = unix.Shutdown(int(p.notes.Fd()), unix.SHUT_RD)
		}
		for ; e.Notes > 0 || dead != nil; e.Notes-- {
			if note, err := jsonl.Read[event](notes); err != nil || !yield(note) {
				return
			}
		}
		if !yield(e) {
			return
		}
	}
}

// Run runs a task, and kills it if ctx ends. After an error the worker is dead,
// and so is all that it started.
func (p *Process) Run(ctx context.Context, task Task, listener Listener) (Result, Output, error) {
	if task.Recipe == p.recipe {
		task.Recipe = nil
	} else {
		p.recipe = task.Recipe
	}
	p.busy.Store(true)
	o := order{Task: &task}
	var files []*os.File
	for i, file := range task.files() {
		o.Has[i] = *file != nil
		if o.Has[i] {
			files, o.Files = append(files, *file), o.Files+1
		}
	}
	if p.link.send(o, files...) != nil {
		return Result{}, Output{}, fmt.Errorf("%w, %w", p.reapDead(), ErrIdleDeath)
	}
	defer p.stopWith(ctx)()
	for e := range p.events {
		output := Output{Stdout: p.stdout.Text(e.Stdout), Result: p.stdout.Text(e.Result), Stderr: p.stderr.Text(e.Stderr)}
		switch {
		case e.Next:
			listener.Next(*e.Done, output)
		case e.Done != nil:
			return *e.Done, output, nil
		case listener == nil:
		case e.Flushed:
			listener.Flushed(output)
			if e.AwaitsPrinting {
				listener.AwaitsPrinting()
			}
		case e.Borrow:
			listener.Borrow()
		case e.Recalled:
			listener.Recalled()
		case e.Token != "":
			listener.Holding(e.Token)
		case e.Return != 0:
			listener.Return(e.Return, e.Bytes)
		}
	}
	return Result{}, Output{}, p.reapDead()
}

// stopWith stops the task when ctx ends, until the function that it returns is
// called. No order is sent after that, when it could hit the next task.
func (p *Process) stopWith(ctx context.Context) func() {
	ordered := make(chan *time.Timer, 1)
	cancel := context.AfterFunc(ctx, func() {
		timer := time.AfterFunc(stopTime, func() { _ = p.cmd.Process.Kill() })
		p.tell(order{Stop: true})
		ordered <- timer
	})
	return func() {
		if !cancel() {
			(<-ordered).Stop()
		}
	}
}

// tell sends an order whose failure Run will see for itself.
func (p *Process) tell(o order) { _ = p.link.send(o) }

// Flush asks for a call of Listener.Flushed.
func (p *Process) Flush() { p.tell(order{Flush: true}) }

// Recall has the worker start no more items of its batch.
func (p *Process) Recall() { p.tell(order{Recall: true}) }

// Lend lets the task run one piece, as the worker with this number.
func (p *Process) Lend(lane int) { p.tell(order{Lane: lane}) }

// Printed lets a task end that awaits the printing of its output.
func (p *Process) Printed() { p.tell(order{Printed: true}) }

// reapDead cleans up after a worker that has died, and says how it did.
func (p *Process) reapDead() error {
	p.Close()
	_ = os.RemoveAll(p.dir + resultFile) // or the next item would be given it
	return fmt.Errorf("its worker (pid %d) died: %v", p.cmd.Process.Pid, p.cmd.ProcessState)
}

// Close ends the worker, and all that it started.
func (p *Process) Close() {
	p.tell(order{}) // not the runner's death, so the directory stays
	for open := p.events != nil; open; {
		_, open = <-p.events // until the worker exits, so that no result is missed
	}
	_ = errors.Join(p.link.file.Close(), p.notes.Close()) // the worker has gone
	if p.cmd.Wait() != nil {
		proc.KillMarked(p.mark, uint32(os.Getuid()))
	}
}
