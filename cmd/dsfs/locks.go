package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/report"
)

// minInterval keeps a watcher from taking a core from the daemon.
const minInterval = 50 * time.Millisecond

func locksCommand() *cli.Command {
	return &cli.Command{
		Name:    "locks",
		Usage:   []string{"[FLAGS] [PATH...]"},
		Summary: "List the holds and the waiters",
		Description: `
Lists every enqueue in queue order: STATE is OWN for a hold and WAIT for a
waiter, TIME is how long it has been so, and BLOCKED-BY has the tokens in a
waiter's way. With paths, it lists only the enqueues on those files, on the
directories above them and on whatever is beneath them.

On a terminal, --watch is a live view with the longest wait first; q ends it.
Otherwise it prints the table at each interval, which with --json is one line.`,
		Examples: []cli.Example{
			{Comment: "Who has this file?", Line: "dsfs locks /srv/data/ledger"},
			{Comment: "Follow the night's batch", Line: "dsfs locks --watch"},
			{Comment: "The pids that wait", Line: `dsfs locks --json | jq '.[] | select(.state == "WAIT") | .pid'`},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var interval time.Duration
			watch := flags.BoolP("watch", "w", false, "keep the table up to date")
			cli.DurationVar(flags, &interval, "interval", time.Second, "with --watch, the time between updates")
			asJSON := flags.Bool("json", false, "print the rows as a JSON array")
			mount := ctl.MountFlag(flags)
			return func(ctx context.Context, args cli.Args) error {
				if flags.Changed("interval") && !*watch {
					return cli.Usagef("--interval needs --watch")
				}
				if interval < minInterval {
					return cli.Usagef("--interval must be at least %v", minInterval)
				}
				m, err := ctl.Inspect(*mount, args.All()...)
				if err != nil {
					return err
				}
				chosen, err := report.Paths(m, args.All()...)
				if err != nil {
					return err
				}
				switch {
				case *watch && !*asJSON && term.IsTerminal(int(os.Stdout.Fd())):
					return report.Watch(ctx, m, chosen, interval)
				case *watch:
					return report.Poll(ctx, m, chosen, interval, func(rows []ctl.Lock) error { return printLocks(rows, *asJSON, "\n") })
				}
				rows, err := chosen.Rows(m)
				if err != nil {
					return err
				}
				return printLocks(rows, *asJSON, "")
			}
		},
	}
}

// printLocks prints one table. A text table is followed by gap.
func printLocks(rows []ctl.Lock, asJSON bool, gap string) error {
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(rows)
	}
	if err := report.Locks(os.Stdout, rows, time.Now()); err != nil {
		return err
	}
	_, err := fmt.Print(gap)
	return err
}
