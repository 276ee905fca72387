package mapper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"dsfs/internal/cli"
	"dsfs/internal/ctl"
	"dsfs/internal/proc"
	"dsfs/internal/work/client"
	"dsfs/internal/work/queue"
	"dsfs/internal/work/runner"
	"dsfs/internal/work/wire"
)

const howToResume = "run the same command with --resume to do the rest"

func (p *Plan) config() wire.Config {
	config := wire.Config{Mount: ctl.Text(p.mount.Root), Workers: p.Workers, Map: true, Halt: p.Halt}
	config.Ordered = p.Out == "" && !p.Recipe.Transform.InPlace
	return config
}

// Run runs the map in this process, and prints its output and its failures.
func (p *Plan) Run(ctx context.Context) error {
	signals := make(chan os.Signal, 1)
	for _, sig := range []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP} {
		if sig != unix.SIGHUP || !signal.Ignored(sig) { // as nohup asks
			signal.Notify(signals, sig)
		}
	}
	r, err := runner.Start(p.config(), true)
	if err != nil {
		return err
	}
	q := r.Queue
	interrupt := make(chan syscall.Signal, 1)
	err = q.Add(&wire.Batch{Recipe: p.Recipe, Items: p.items})
	go func() {
		interrupt <- (<-signals).(syscall.Signal)
		signal.Stop(signals) // a second one need not wait for a stalled pipe
		r.Stop()
	}()
	bar := startProgress(p, q)
	printer := &client.Printer{Prefix: "dsfs map", Stdout: bar.around(os.Stdout), Stderr: bar.around(os.Stderr)}
	var outcome wire.Outcome
	if err == nil {
		outcome, err = q.Collect(ctx, wire.Sync, false, func(handful []queue.Delivery) (int, error) {
			for i, d := range handful {
				if err := printer.Print(d.Report(), d.Body()); err != nil {
					return i, err
				}
			}
			return len(handful), nil
		})
	}
	r.Stop()
	bar.finish()
	r.Leave("its map has ended")
	if err := cmp.Or(r.Wait(), err); err != nil {
		return fmt.Errorf("%w; then %s", err, howToResume)
	}
	if done := q.Status().Succeeded + p.skipped; len(interrupt) > 0 && done < len(p.Inputs) {
		return cli.Interrupted(<-interrupt,
			fmt.Errorf("interrupted, with %d of %s done; %s", done, wire.Count(len(p.Inputs), "item"), howToResume))
	}
	if err := printer.Summary(outcome); err != nil {
		return fmt.Errorf("%w; %s", err, howToResume)
	}
	return nil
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
	if q.Name, err = runner.Spawn(config); err != nil {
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
