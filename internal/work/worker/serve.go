package worker

import (
	"bufio"
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/spool"
)

// These keep unread notes within a socket's buffer, so that no write of one waits.
const (
	maxNotes    = 64
	maxNoteSize = 400
)

var errStopped = errors.New("it was stopped")

type worker struct {
	link     *link[order, event]
	mount    *ctl.Mount
	dir      string
	mark     uint64
	null     *os.File
	journal  journal.Writer
	children children
	state    wire.StateClient
	// undoable says that the map may be inside a journal.UndoableJob.
	undoable     bool
	lookedForJob sync.Once
	// publishing counts the tasks whose outputs are on their way to the disk, and
	// published all that ever were.
	publishing atomic.Int64
	published  int
	running    sync.WaitGroup
	// outputBuffer serves each tempOutput in turn.
	outputBuffer *bufio.Writer
	// lanes has the answers to event.Borrow.
	lanes chan int
	// printed has the answer to event.AwaitsPrinting.
	printed chan struct{}

	// endBatch ends the latest batch. recalled says that the next is to have one item.
	endBatch func()
	recalled bool

	// telling orders events and notes. unread counts the notes since the last event.
	telling sync.Mutex
	notes   *os.File
	unread  int

	// mu guards the spools, and the pipes that lead to them.
	mu             sync.Mutex
	stdout, stderr spool.Writer
	pipes          []*pipe
}

// Serve runs the tasks that come on standard input, until the runner dismisses
// this worker or dies.
func Serve() error {
	Rename()
	w := &worker{
		endBatch: func() {}, lanes: make(chan int, wire.MaxWorkers), printed: make(chan struct{}, 1),
		outputBuffer: bufio.NewWriterSize(nil, bufferSize),
	}
	if err := w.start(); err != nil {
		return err
	}
	// One goroutine runs them all, so that its stack grows only once.
	tasks := make(chan func(), 1)
	w.running.Go(func() {
		for task := range tasks {
			task()
		}
	})
	var recipe *wire.Recipe
	stop := func(error) {}
	for {
		o, err := w.link.receive()
		var files []*os.File
		if err == nil {
			files, err = w.link.take(o.Files)
		}
		switch {
		case err != nil || o == order{}:
			stop(errStopped)
			close(tasks)
			w.running.Wait()
			w.children.killAll()
			if err != nil {
				return os.RemoveAll(w.dir)
			}
			return nil
		case o.Task != nil:
			if o.Task.Recipe != nil {
				recipe = o.Task.Recipe
			}
			o.Task.Recipe = recipe
			for i, file := range o.Task.files() {
				if o.Has[i] {
					*file, files = files[0], files[1:]
				}
			}
			stop = w.begin(tasks, o.Task)
		case o.Stop:
			stop(errStopped)
		case o.Recall:
			w.recalled = true // it may have overtaken its task
			w.endBatch()
		case o.Flush:
			w.flush()
		case o.Printed:
			w.printed <- struct{}{}
		default:
			w.lanes <- o.Lane
		}
	}
}

func (w *worker) start() error {
	if _, err := unix.Getsockname(0); err != nil {
		return errors.New("only a queue's runner starts a worker; see 'dsfs work'")
	}
	var err error
	w.link, err = newLink[order, event](0)
	if err != nil {
		return err
	}
	first, err := w.link.receive()
	if err != nil {
		return err
	}
	files, err := w.link.take(3)
	if err != nil {
		return err
	}
	w.stdout.File, w.stderr.File, w.notes = files[0], files[1], files[2]
	w.mount, w.dir = &ctl.Mount{Root: string(first.Start.Mount)}, string(first.Start.Dir)
	w.journal.Mount, w.state.Mount = w.mount, w.mount
	w.null, err = os.Open(os.DevNull)
	if err != nil {
		return err
	}
	leaveTerminal()
	w.mark, err = proc.Mark()
	if err != nil {
		return err
	}
	return w.link.send(event{Mark: w.mark})
}

// leaveTerminal makes a command that prompts on /dev/tty fail. Being outside the
// foreground, it would otherwise be stopped, with nothing to say why.
func leaveTerminal() {
	if tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.IoctlSetInt(tty, unix.TIOCNOTTY, 0) // it is ours, since it opened
		_ = unix.Close(tty)
	}
}

// begin starts a task, and returns what stops it.
func (w *worker) begin(tasks chan<- func(), t *Task) context.CancelCauseFunc {
	for len(w.lanes) > 0 {
		<-w.lanes // lent too late for the last task, and since taken back
	}
	for len(w.printed) > 0 {
		<-w.printed // the last task was stopped first
	}
	ctx, stop := context.WithCancelCause(context.Background())
	r := &run{worker: w, Task: t}
	if t.Job != nil {
		r.job = ctl.AttachJob(t.Job)
	}
	w.endBatch()
	if len(t.More) > 0 {
		r.batch = &batch{}
		r.batch.open, w.endBatch = context.WithTimeout(context.Background(), BatchTime)
		if w.recalled {
			w.endBatch()
		}
	}
	w.recalled = false
	tasks <- func() { r.perform(ctx) }
	return stop
}

// tell sends an event. If the runner has died, Serve will see that.
func (w *worker) tell(e event) {
	w.telling.Lock()
	defer w.telling.Unlock()
	e.Notes, w.unread = w.unread, 0
	_ = w.link.send(e)
}

// note is tell for an event that can wait for the next.
func (w *worker) note(e event) {
	line := jsonl.Line(e)
	w.telling.Lock()
	fits := w.unread < maxNotes && len(line) <= maxNoteSize
	if fits {
		w.unread++
		_, _ = w.notes.Write(line)
	}
	w.telling.Unlock()
	if !fits {
		w.tell(e)
	}
}

// flush hands over all that has been printed, though it is still in a pipe.
func (w *worker) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.pipes {
		p.drain()
	}
	w.tell(event{Flushed: true, Stdout: w.stdout.Cut(), Stderr: w.stderr.Cut()})
}
