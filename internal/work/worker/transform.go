package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/stamp"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
)

// shutdownGrace is how long a worker waits before it records, for a share, a
// command that a signal has killed. A launcher that ends a runner signals all its
// processes, in any order, and that item must go to another runner.
const shutdownGrace = time.Second

// transform runs an item of a map: from its input, to the spool or to r.output,
// which it leaves ready to publish.
func (r *run) transform(ctx context.Context) (err error) {
	if r.Item.Output == "" {
		if err := r.runAttempts(ctx); err != nil {
			return err
		}
		return r.recordPrinted(ctx)
	}
	r.replaced = r.outputVersion()
	format, label, err := r.outputFormat(r.replaced != version{})
	if err == nil {
		err = r.runAttempts(ctx)
	}
	if (err == nil || errors.Is(err, errUnread)) && r.changedOutput() {
		return incurable{fmt.Errorf("the command changed %s itself, so what it printed was not put in its place; "+
			"make it read standard input and write standard output", ctl.Quote(r.output.name))}
	}
	if err != nil {
		return err
	}
	r.outStamp, err = r.output.flush()
	if err != nil {
		return err
	}
	if err := r.checkSilence(); err != nil {
		return err
	}
	if err := r.output.fit(r.outStamp.Size, format, label); err != nil {
		return err
	}
	if r.Recipe.Transform.InPlace {
		r.work().Mark(r.output.file, r.inStamp, r.outStamp)
	}
	return nil
}

// checkSilence refuses to empty a file in place. A command that prints nothing is more
// likely one that edits by name, and has found nothing to change.
func (r *run) checkSilence() error {
	if t := r.Recipe.Transform; !t.InPlace || t.AllowEmpty || r.outStamp.Size > r.copied || r.inStamp.Size == r.copied {
		return nil
	}
	return incurable{errors.New("the command printed nothing, so the file was left as it was; " +
		"make it read standard input and write standard output, or add --allow-empty if the file is to be emptied")}
}

func (r *run) work() journal.Work {
	return journal.Work{Mount: r.mount, Recipe: r.Recipe, Item: r.Item}
}

func (r *run) runAttempts(ctx context.Context) error {
	return r.guarded(ctx, func(ctx context.Context) error {
		if r.Recipe.Transform.Split > 0 {
			return r.attempt(ctx) // each piece has retries of its own
		}
		if err := r.retry(ctx, func() error { return r.attempt(ctx) }); err != nil || r.Commit == nil {
			return err
		}
		return r.awaitCommit(ctx)
	})
}

func (r *run) attempt(ctx context.Context) (err error) {
	input := r.Stream
	if input == nil {
		input, r.inStamp, err = openInput(r.Recipe.Path(r.Item.Input))
		if err != nil {
			return err
		}
		defer input.Close()
	}
	stdout := r.spooled(&r.stdout)
	if r.Item.Output != "" {
		r.output.close()
		r.output, err = r.newOutput(string(r.Item.Output))
		if err != nil {
			return err
		}
		stdout = r.output
	}
	if r.Recipe.Transform.Split > 0 {
		return r.split(ctx, input, stdout)
	}
	err = r.command(input, stdout).execute(ctx)
	if r.Recipe.Transform.InPlace {
		offset, _ := input.Seek(0, io.SeekCurrent) // the command shared it
		r.unread = offset == 0
	}
	return err
}

// awaitCommit discards what the command has left unread, and waits to be told
// that its input was whole.
func (r *run) awaitCommit(ctx context.Context) error {
	if _, err := io.Copy(io.Discard, readUntil(ctx, r.Stream)); err != nil {
		return err
	}
	_, err := readUntil(ctx, r.Commit).Read(make([]byte, 1))
	if err == io.EOF {
		return errStopped
	}
	return err
}

// recordPrinted notes an item whose output is to be printed. Until that has
// been done, the item is done only if it had nothing to print.
func (r *run) recordPrinted(ctx context.Context) error {
	t := r.Recipe.Transform
	if t.Share != "" {
		if err := r.awaitPrinting(ctx); err != nil {
			return err
		}
		return r.recordInShare()
	}
	if t.NoResume {
		return nil
	}
	r.mu.Lock()
	silent := r.stdout.Empty() && t.Split == 0
	r.mu.Unlock()
	r.entry = new(r.unstampedEntry())
	r.journalled = silent
	if silent {
		_ = r.journal.Add(false, *r.entry) // at worst, --resume runs it again
	}
	return nil
}

// unstampedEntry returns the entry that matches whatever has become of the output.
func (r *run) unstampedEntry() journal.Entry {
	r.lookedForJob.Do(func() {
		job, err := journal.UndoableJob(r.mount, os.Getppid())
		r.undoable = job != nil || err != nil
	})
	e := r.work().Entry(r.inStamp, stamp.Stamp{})
	if r.undoable {
		return e.Doubted()
	}
	return e
}

// awaitPrinting hands over the output, and returns once it has been printed. The item
// keeps its claim meanwhile, so if this runner dies another runs the item.
func (r *run) awaitPrinting(ctx context.Context) error {
	r.mu.Lock()
	r.tell(event{Flushed: true, AwaitsPrinting: true, Stdout: r.stdout.Cut(), Stderr: r.stderr.Cut()})
	r.mu.Unlock()
	return r.guarded(ctx, func(ctx context.Context) error {
		select {
		case <-r.printed:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
}

// publish gives the output its name. It may run while the worker's next task does.
func (r *run) publish() error {
	t := r.Recipe.Transform
	if err := r.record(r.entries()); err != nil {
		return err
	}
	if t.Share != "" {
		if err := r.recordInShare(); err != nil {
			return err
		}
	}
	output, err := r.publication()
	if err != nil {
		return err
	}
	if err := r.job.Publish(output); err != nil {
		return err
	}
	if r.Item.NewGeneration != nil && !t.NoResume {
		// This entry still matches when the generation is no longer the newest.
		r.entry = new(r.unstampedEntry())
		_ = r.journal.Add(true, *r.entry) // the first entry serves until then
	}
	return nil
}

// publication describes the output to the daemon. A command that did not read its standard
// input may have printed only a message, so the file that it replaces is kept as a version.
func (r *run) publication() (ctl.Publish, error) {
	p, err := ctl.NewPublish(r.output.file, r.output.name, r.Recipe.Transform.InPlace)
	p.Keep = r.unread
	return p, err
}

// entries returns what the journal needs of an output that is about to be published.
func (r *run) entries() []journal.Entry {
	if r.Recipe.Transform.NoResume {
		return nil
	}
	r.entry, r.journalled = new(r.work().Entry(r.inStamp, r.outStamp)), true
	return []journal.Entry{*r.entry}
}

func (r *run) record(entries []journal.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	// To run an item again is harmless, unless it would be on its own output.
	inPlace := r.Recipe.Transform.InPlace
	if err := r.journal.Add(inPlace, entries...); err != nil && inPlace {
		return fmt.Errorf("cannot record it for --resume, so it was left as it was: %w", err)
	}
	return nil
}

func (r *run) share() journal.Share {
	return journal.Share{Name: r.Recipe.Transform.Share, State: &r.state, Token: r.Token}
}

func (r *run) recordInShare() error {
	if err := r.share().Succeeded(r.work(), r.inStamp, r.outStamp); err != nil {
		return fmt.Errorf("cannot record it for the other runners: %w", err)
	}
	return nil
}

// recordFailure tells the other runners of a share not to try the item, unless
// the trouble is this runner's own.
func (r *run) recordFailure(ctx context.Context, err error) error {
	ending := Ending(err)
	if ending.Exit > wire.ExitSignal {
		select {
		case <-ctx.Done():
		case <-time.After(shutdownGrace):
		}
	}
	if ctx.Err() == nil && !errors.Is(err, ctl.ErrLost) {
		_ = r.share().Failed(r.work(), ending) // or else another runner tries it
	}
	return cmp.Or(context.Cause(ctx), err)
}
