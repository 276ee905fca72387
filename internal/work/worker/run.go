package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/ctl"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/spool"
	"dsfs/internal/work/template"
	"dsfs/internal/work/wire"
)

// maxResult is the size limit of an item's result.
const maxResult = 16 << 20

// resultFile is $DSFS_RESULT, within a worker's directory.
const resultFile = "/result"

var errLost = errors.New("its holds were lost")

// A run is one task in progress.
type run struct {
	*worker
	*Task
	job      *ctl.Job
	attempts int
	// entry is for the runner to add to the journal.
	entry *journal.Entry
}

// perform runs the task under its job, and tells the runner how it ended.
func (r *run) perform(ctx context.Context) {
	var err error
	if r.job != nil {
		err = r.job.Adopt(r.mark)
	}
	if err == nil && r.Recipe.Transform != nil {
		err = r.transform(ctx)
	} else if err == nil {
		err = r.watched(ctx, func(ctx context.Context) error {
			return r.retry(ctx, func() error { return r.command(r.null, r.spooled(&r.stdout)).execute(ctx) })
		})
	}
	if r.job != nil {
		if endErr := r.job.End(err != nil); endErr != nil && (err == nil || errors.Is(err, errLost)) {
			err = endErr
		}
	}
	r.report(err)
}

// watched calls work with a context that ends if the job's holds are lost.
func (r *run) watched(ctx context.Context, work func(context.Context) error) error {
	if r.job == nil {
		return work(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	over := make(chan struct{})
	// Watching takes a thread, which a brief task is better off without.
	timer := time.AfterFunc(tick, func() {
		defer close(over)
		select {
		case <-r.job.Watch():
			cancel(errLost)
		case <-ctx.Done():
		}
	})
	err := work(ctx)
	cancel(nil)
	if !timer.Stop() {
		<-over
	}
	return err
}

// retry calls attempt until it succeeds or has had its retries. Only the last
// attempt's output and result are kept.
func (r *run) retry(ctx context.Context, attempt func() error) error {
	for r.attempts = 1; ; r.attempts++ {
		err := attempt()
		if err == nil || r.attempts > r.Recipe.Retries || ctx.Err() != nil {
			return err
		}
		r.mu.Lock()
		r.stdout.Discard()
		r.stderr.Discard()
		r.mu.Unlock()
		_ = os.Remove(r.resultPath()) // it need not have written one
	}
}

func (r *run) spooled(w *spool.Writer) io.Writer {
	if r.DiscardOutput {
		return io.Discard
	}
	return w
}

func (r *run) resultPath() string { return r.dir + resultFile }

func (r *run) command(stdin *os.File, stdout io.Writer) *command {
	settings := wire.Strings(r.Env)
	if r.Item.Number != 0 {
		settings = append(settings, EnvItem+"="+strconv.Itoa(r.Item.Number), EnvResult+"="+r.resultPath())
	}
	if r.Item.Input != "" {
		settings = append(settings, EnvInput+"="+string(r.Item.Input))
	}
	return &command{
		run:    r,
		argv:   r.Recipe.Args(template.Values{Input: string(r.Item.Input), Number: r.Item.Number, Worker: r.Worker}),
		env:    override(environ(r.Recipe), settings...),
		stdin:  stdin,
		stdout: stdout,
		stderr: r.spooled(&r.stderr),
	}
}

func (r *run) report(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		// Half of an output is no use, and the next item needs the room.
		r.stdout.Discard()
	}
	e := event{Stdout: r.stdout.Cut(), Stderr: r.stderr.Cut()}
	err = cmp.Or(err, r.spoolResult())
	e.Result = r.stdout.Cut()
	e.Done = &Verdict{Ending: Ending(err), Stopped: errors.Is(err, errStopped)}
	if e.Done.Attempts = r.attempts; err == nil {
		e.Done.Entry = r.entry
	}
	r.tell(e)
}

// spoolResult moves the task's result, if it has written one, to the spool.
func (r *run) spoolResult() error {
	fd, err := unix.Open(r.resultPath(), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == unix.ENOENT {
		return nil
	}
	defer os.RemoveAll(r.resultPath())
	if err != nil {
		return fmt.Errorf("read $%s: %w", EnvResult, err)
	}
	file := os.NewFile(uintptr(fd), "$"+EnvResult)
	defer file.Close()
	n, err := io.Copy(&r.stdout, io.LimitReader(file, maxResult+1))
	if n > maxResult {
		err = fmt.Errorf("its result is over the limit of %d MiB; write it to a file, and give that file's name", maxResult>>20)
	}
	if err != nil {
		r.stdout.Discard()
	}
	return err
}

// Ending returns how an item that ran into err has ended.
func Ending(err error) wire.Ending {
	if err == nil {
		return wire.Ending{}
	}
	ending := wire.Ending{Exit: wire.ExitFailed, Error: err.Error()}
	if status, ok := errors.AsType[statusError](err); ok {
		ending.Exit = status.exit
	} else if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EDEADLK) {
		ending.Exit = wire.ExitBusy
	}
	return ending
}
