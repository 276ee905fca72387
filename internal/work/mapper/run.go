package mapper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/client"
	"dsfs/internal/work/queue"
	"dsfs/internal/work/runner"
)

func (p *Plan) config() wire.Config {
	config := wire.Config{Mount: ctl.Text(p.mount.Root), Workers: p.Workers, Map: true, Halt: p.Halt || p.Reduce != "", Watch: p.Watch}
	config.Ordered = p.Reduce != "" || p.prints() && !p.Watch && p.share == nil
	// To run any other item again would only waste time.
	config.Recheck = p.Resume && p.Recipe.Transform.InPlace
	return config
}

func (p *Plan) prints() bool { return p.Out == "" && !p.Recipe.Transform.InPlace }

func (p *Plan) readsStdin() bool {
	return slices.ContainsFunc(p.items, func(item wire.Item) bool { return item.Stdin })
}

// A mapRun is a map that runs in this process.
type mapRun struct {
	*Plan
	runner  *runner.Runner
	queue   *queue.Queue
	printer *client.Printer
	bar     *progress
	// onFailure is called before a failed item is printed, and onEnd after any item is.
	onFailure func()
	onEnd     func(queue.Delivery)
	// curable says that an item has failed which might succeed next time, and
	// partial that some of one's output is kept.
	curable, partial bool
}

// An interruption is the signal that has ended a map.
type interruption syscall.Signal

func (i interruption) Error() string { return "interrupted" }

// untilSignal returns a context whose cause, if it ends, is an interruption.
func untilSignal(ctx context.Context) context.Context {
	signals := make(chan os.Signal, 1)
	for _, sig := range []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP} {
		if sig != unix.SIGHUP || !signal.Ignored(sig) { // as nohup asks
			signal.Notify(signals, sig)
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		sig := <-signals
		signal.Stop(signals) // a second one need not wait for a stalled pipe
		cancel(interruption(sig.(syscall.Signal)))
	}()
	return ctx
}

// Run runs the map in this process, and prints its output and its failures.
func (p *Plan) Run(ctx context.Context) (err error) {
	ctx = untilSignal(ctx)
	var filter queue.Filter
	var w *watcher
	config := p.config()
	switch {
	case p.Watch:
		w = newWatcher(p)
		filter = w
	case p.share != nil:
		if err := p.joinShare(); err != nil {
			return err
		}
		filter = p.share
	case config.Recheck:
		filter = p.journal
	}
	config.Foreground, config.Command = true, runner.CommandLine()
	m := &mapRun{Plan: p, onFailure: func() {}, onEnd: func(queue.Delivery) {}}
	m.runner, err = runner.Start(config, filter)
	if err != nil {
		return err
	}
	m.queue = m.runner.Queue
	defer context.AfterFunc(ctx, m.runner.Stop)()
	m.bar = startProgress(p, m.queue)
	m.printer = &client.Printer{Prefix: "dsfs map", Stdout: m.bar.around(os.Stdout), Stderr: m.bar.around(os.Stderr)}
	switch {
	case p.Watch:
		err = m.watch(ctx, w)
	case p.reduction != nil:
		err = m.reduce(ctx)
	default:
		err = m.runItems()
	}
	return m.finish(ctx, err)
}

func (m *mapRun) add(items []wire.Item) error {
	if len(items) == 0 {
		return nil
	}
	return m.queue.Add(&wire.Batch{Recipe: m.Recipe, Items: items})
}

func (m *mapRun) runItems() error {
	if err := m.add(m.items); err != nil {
		return err
	}
	return m.collect(wire.Sync)
}

// collect prints items as they end, and returns all that has gone wrong.
func (m *mapRun) collect(op wire.Op) error {
	outcome, err := m.queue.Collect(context.Background(), op, false, func(batch []queue.Delivery) (int, error) {
		for i, d := range batch {
			if err := m.print(d); err != nil {
				return i, err
			}
		}
		return len(batch), nil
	})
	if m.Watch && m.printer.Failed == 0 {
		return err // to be cleared is how a watcher ends
	}
	return cmp.Or(err, m.printer.Summary(outcome))
}

func (m *mapRun) print(d queue.Delivery) error {
	report := d.Report()
	if report.Error != "" {
		m.onFailure()
		m.curable, m.partial = m.curable || !d.Result().Incurable, m.partial || d.Result().Partial
	}
	if !m.Watch || !d.Skipped() {
		if err := m.printer.Print(report, d.Body()); err != nil {
			return err
		}
	}
	if report.Item != 0 {
		m.onEnd(d)
	}
	return nil
}

// finish removes the queue, and returns the map's error with the advice that fits.
func (m *mapRun) finish(ctx context.Context, err error) error {
	m.runner.Stop()
	m.bar.finish()
	counts, summary := m.queue.Status().Counts, m.runner.Summary()
	done := counts.Succeeded + counts.Skipped + m.skipped
	sig, interrupted := errors.AsType[interruption](context.Cause(ctx))
	interrupted = interrupted && (err != nil || m.Watch)
	if interrupted {
		summary.Exit, summary.Problem = wire.ExitSignal+int(sig), "it was interrupted"
	} else if err != nil {
		summary.Exit, summary.Problem = wire.ExitFailed, err.Error()
	}
	if interrupted && m.Watch && counts.Failed == 0 {
		summary.Exit, summary.Problem = 0, ""
	}
	m.runner.LeaveWith("its map has ended", summary)
	switch lost := m.runner.Wait(); {
	case lost != nil:
		return m.advise(lost, "then ")
	case interrupted && m.Watch:
		return cli.Interrupted(syscall.Signal(sig), nil)
	case interrupted:
		return cli.Interrupted(syscall.Signal(sig), m.advise(fmt.Errorf("interrupted, with %d of %s done", done, wire.Count(len(m.Inputs), "item")), ""))
	case err != nil && (counts.Cleared > 0 || m.curable && (done > 0 || m.partial || m.share != nil) || counts.Uncollected > 0):
		return m.advise(err, "")
	}
	return err
}

// advise adds how to go on, if that would save any work.
func (m *mapRun) advise(err error, lead string) error {
	if m.Recipe.Transform.NoResume || m.Watch {
		return err
	}
	err = fmt.Errorf("%w; %srun the same command with --resume to do the rest", err, lead)
	if m.partial {
		err = fmt.Errorf("%w, or 'dsfs work forget' to free the space of the pieces that were done", err)
	}
	return err
}

// Detach starts the map in the background, and returns the token that attaches
// its queue.
func (p *Plan) Detach() (token string, err error) {
	// Until it has all its items, the queue ends with this process.
	self, err := proc.ReadStat(os.Getpid())
	if err != nil {
		return "", err
	}
	config := p.config()
	config.Owner = self.ID
	q := client.Queue{Mount: p.mount}
	q.Name, err = runner.Spawn(config)
	if err != nil {
		return "", err
	}
	adder, err := q.Adder(p.Recipe)
	if err != nil {
		return "", err
	}
	defer adder.Close()
	if err := errors.Join(adder.Add(p.items), q.Steer(wire.Close, nil)); err != nil {
		return "", err
	}
	return q.Detach(wire.TokenLife)
}
