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

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/launch"
	"dsfs/internal/common/stamp"
	"dsfs/internal/common/template"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/spool"
)

// maxResult is the size limit of an item's result.
const maxResult = 16 << 20

// resultFile is $DSFS_RESULT, within a worker's directory.
const resultFile = "/result"

// maxPublishing is how many of a queue's outputs may be on their way to the disk.
const maxPublishing = 192

// A run is one task in progress.
type run struct {
	*worker
	*Task
	job *ctl.Job
	// batch is nil unless the task has more than one item.
	batch    *batch
	attempts int

	// The rest is for the item of a map.
	inStamp, outStamp stamp.Stamp
	// replaced is the output dataset as it was before the command ran.
	replaced version
	// copied is how much of the output is the input's header, which no command saw.
	copied int64
	// unread is set if the command has left its standard input unread.
	unread     bool
	output     *tempOutput
	partial    *partial
	entry      *journal.Entry
	journalled bool
	// postponed is its event.Publishing.
	postponed int
}

// perform runs the task under its job, and tells the runner how it ended.
func (r *run) perform(ctx context.Context) {
	var e event
	var err error
	if r.job != nil && !r.Adopted {
		err = r.job.Adopt(r.mark)
	}
	switch {
	case err != nil:
	case r.batch != nil:
		r, e, err = r.runBatch(ctx)
	default:
		e, err = r.execute(ctx)
	}
	r.closeStreams()
	// The next item must not be inside this one's holds.
	if err != nil || !r.mayPublishLater() || r.job.Dismiss() != nil {
		e.Done = r.finish(ctx, err)
		r.tell(e)
		return
	}
	r.postpone(&e)
	r.tell(e)
	r.running.Go(func() {
		result := r.finish(ctx, nil)
		r.publishing.Add(-1)
		r.tell(event{Publishing: r.postponed, Published: result})
	})
}

// execute runs the item's command, and returns the event that hands over its output.
func (r *run) execute(ctx context.Context) (event, error) {
	if r.Recipe.Transform != nil {
		return r.takeOutput(r.transform(ctx))
	}
	return r.takeOutput(r.guarded(ctx, func(ctx context.Context) error {
		return r.retry(ctx, func() error { return r.command(r.null, r.spooled(&r.stdout)).execute(ctx) })
	}))
}

// postpone makes e say that the item's result will come when its output is published.
func (r *run) postpone(e *event) {
	r.published++
	r.publishing.Add(1)
	r.postponed = r.published
	e.Done, e.Publishing = &Result{}, r.published
}

// mayPublishLater reports whether the next task may start before this one's output
// is on the disk, which lets many outputs share one flush. A lone worker's next
// item may rely on the last one's output.
func (r *run) mayPublishLater() bool {
	return r.output != nil && r.Workers > 1 && r.publishing.Load() < int64(max(maxPublishing/r.Workers, 1))
}

// finish publishes the task's output unless err is set, and ends its job.
func (r *run) finish(ctx context.Context, err error) *Result {
	defer r.output.close()
	if r.batch != nil && len(r.batch.aside) > 0 {
		err = cmp.Or(err, r.publishAside())
	}
	if err == nil && r.output != nil {
		err = r.publish()
	}
	if err != nil && r.Item.Claim != "" {
		err = r.recordFailure(ctx, err)
	}
	if r.partial != nil && (err == nil || isIncurable(err) || isDiskFull(err)) {
		r.partial.drop()
	}
	if r.job != nil {
		if endErr := r.job.End(err != nil); endErr != nil && (err == nil || errors.Is(err, ctl.ErrLost)) {
			err = endErr
		}
	}
	return r.result(err)
}

func (r *run) result(err error) *Result {
	result := &Result{Ending: Ending(err), Stopped: errors.Is(err, errStopped), Incurable: isIncurable(err), Partial: r.partial != nil && r.partial.kept}
	result.Attempts = r.attempts
	if err == nil {
		result.Entry, result.Journalled = r.entry, r.journalled
	}
	return result
}

func isIncurable(err error) bool {
	_, marked := errors.AsType[incurable](err)
	_, unstarted := errors.AsType[*launch.Error](err)
	return marked || unstarted
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// guarded calls work with a context that ends if the job's holds are lost.
func (r *run) guarded(ctx context.Context, work func(context.Context) error) error {
	if r.job == nil || r.batch != nil { // a batch has one guard for all its items
		return work(ctx)
	}
	ctx, stop := r.job.Guard(ctx)
	defer stop()
	return work(ctx)
}

// retry calls attempt until it succeeds or has had its retries. Only the last
// attempt's output and result are kept.
func (r *run) retry(ctx context.Context, attempt func() error) error {
	for r.attempts = 1; ; r.attempts++ {
		err := attempt()
		if err == nil || r.attempts > r.Recipe.Retries || ctx.Err() != nil || r.changedOutput() {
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
	if r.environ == nil {
		r.environ = launch.Override(environ(r.Recipe), wire.Strings(r.Env)...)
	}
	var settings []string
	if r.Item.Number != 0 {
		settings = append(settings, EnvItem+"="+strconv.Itoa(r.Item.Number), EnvResult+"="+r.resultPath())
	}
	if r.Item.Input != "" && r.Commit == nil {
		settings = append(settings, EnvInput+"="+string(r.Item.Input))
	}
	return &command{
		run:    r,
		argv:   r.Recipe.Args(template.Values{Input: string(r.Item.Input), Number: r.Item.Number, Worker: r.Worker}),
		env:    launch.Override(r.environ, settings...),
		stdin:  stdin,
		stdout: stdout,
		stderr: r.spooled(&r.stderr),
	}
}

// takeOutput returns the event that hands over what the task has printed, and its
// result. It returns err too, or else its own failure.
func (r *run) takeOutput(err error) (event, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if isDiskFull(err) {
		// Half of an output is no use, and the next item needs the room.
		r.stdout.Discard()
	}
	e := event{Stdout: r.stdout.Cut(), Stderr: r.stderr.Cut()}
	err = cmp.Or(err, r.spoolResult())
	e.Result = r.stdout.Cut()
	return e, err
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
	} else if unstarted, ok := errors.AsType[*launch.Error](err); ok {
		ending.Exit = unstarted.Status
	} else if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EDEADLK) {
		ending.Exit = wire.ExitBusy
	}
	return ending
}
