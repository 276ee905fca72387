package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/journal"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/share"
)

// shutdownGrace is how long a worker waits before it records, for a share, a
// command that a signal has killed. A launcher that ends a runner signals all its
// processes, in any order, and that item must go to another runner.
const shutdownGrace = time.Second

// transform runs an item of a map: from its input, to the spool or to r.output,
// which it leaves ready to publish.
func (r *run) transform(ctx context.Context) (err error) {
	if r.Item.Output == "" {
		err = r.runAttempts(ctx)
		if err == nil {
			err = r.recordPrinted()
		}
		return err
	}
	before := r.outputVersion()
	if done, err := r.doneMeanwhile(); done || err != nil {
		return err
	}
	format, label, err := r.outputFormat(before != version{})
	if err == nil {
		err = r.runAttempts(ctx)
	}
	if err != nil {
		return err
	}
	if r.outputVersion() != before {
		return incurable{fmt.Errorf("the command changed %s itself, so what it printed was not put in its place; "+
			"make it read standard input and write standard output", ctl.Quote(r.output.name))}
	}
	r.outStamp, err = r.output.flush()
	if err != nil {
		return err
	}
	return r.output.fit(r.outStamp.Size, format, label)
}

// doneMeanwhile reports whether another run, or the last worker of a killed one,
// has transformed the file in place since this run saw it.
func (r *run) doneMeanwhile() (done bool, err error) {
	if !r.Recipe.Transform.InPlace || r.Item.Seen == 0 {
		return false, nil
	}
	stamp, exists := journal.StampAt(r.mount.Path(string(r.Item.Output)))
	if !exists || r.Item.Seen == stamp.Changed {
		return false, nil
	}
	wanted := journal.EntryFor(r.Recipe, r.Item, stamp, stamp)
	err = journal.Read(r.mount, func(entry journal.Entry) { done = done || entry == wanted })
	return done, err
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
	return r.command(input, stdout).execute(ctx)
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
func (r *run) recordPrinted() error {
	t := r.Recipe.Transform
	if t.Share != "" {
		return r.recordInShare()
	}
	if t.NoResume {
		return nil
	}
	r.mu.Lock()
	silent := r.stdout.Empty() && t.Split == 0
	r.mu.Unlock()
	r.entry = new(journal.EntryFor(r.Recipe, r.Item, r.inStamp, journal.Stamp{}))
	r.journalled = silent
	if silent {
		_ = r.journal.Add(false, *r.entry) // at worst, --resume runs it again
	}
	return nil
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
	if err := r.job.Publish(r.output.file, r.output.name, t.InPlace); err != nil {
		return err
	}
	if r.Item.NewGeneration != nil && !t.NoResume {
		// This entry still matches when the generation is no longer the newest.
		r.entry = new(journal.EntryFor(r.Recipe, r.Item, r.inStamp, journal.Stamp{}))
		_ = r.journal.Add(true, *r.entry) // the first entry serves until then
	}
	return nil
}

// entries returns what the journal needs of an output that is about to be published.
func (r *run) entries() []journal.Entry {
	if r.Recipe.Transform.NoResume {
		return nil
	}
	r.entry, r.journalled = new(journal.EntryFor(r.Recipe, r.Item, r.inStamp, r.outStamp)), true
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

func (r *run) share() share.Share {
	return share.Share{Name: r.Recipe.Transform.Share, State: &r.state, Token: r.Token}
}

func (r *run) recordInShare() error {
	if err := r.share().Succeeded(r.Recipe.Transform, r.Item, r.inStamp, r.outStamp); err != nil {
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
		_ = r.share().Failed(r.Recipe, r.Item, ending) // or else another runner tries it
	}
	return cmp.Or(context.Cause(ctx), err)
}
