package main

import (
	"time"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/client"
)

func workCloseCommand() *cli.Command {
	return &cli.Command{
		Name:    "close",
		Usage:   []string{"Q"},
		Summary: "Take no more items",
		Description: `
Returns at once. When the items have run, so do the teardown and cleanup hooks,
whether or not anyone waits. The output is kept for sync.`,
		Examples: []cli.Example{{Comment: "That was the last item", Line: "dsfs work close $q"}},
		Setup:    steerAction(wire.Close),
	}
}

func workResumeCommand() *cli.Command {
	return &cli.Command{
		Name:     "resume",
		Usage:    []string{"Q"},
		Summary:  "Start items again after a pause",
		Examples: []cli.Example{{Comment: "Carry on", Line: "dsfs work resume $q"}},
		Setup:    steerAction(wire.Resume),
	}
}

func steerAction(op wire.Op) func(*pflag.FlagSet) cli.Action {
	return func(flags *pflag.FlagSet) cli.Action {
		return onQueue(flags, func(q client.Queue) error { return q.Steer(op, nil) })
	}
}

func workPauseCommand() *cli.Command {
	return &cli.Command{
		Name:    "pause",
		Usage:   []string{"Q [FLAGS]"},
		Summary: "Start no more items, and wait for the running ones",
		Description: `
The running items are unharmed, and those that wait for a dataset leave its
queue. Resume, wait-one, wait and sync all end the pause.

Exit status: 0 no item is running, 75 some still are. It is paused either way.`,
		Examples: []cli.Example{{Comment: "Quiesce for a backup", Line: "dsfs work pause $q --timeout 5m && ./backup.sh"}},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			timeout := timeoutFlag(flags)
			return onQueue(flags, func(q client.Queue) error { return q.Steer(wire.Pause, timeout()) })
		},
	}
}

func workClearCommand() *cli.Command {
	return &cli.Command{
		Name:    "clear",
		Usage:   []string{"Q [FLAGS]"},
		Summary: "Drop the queued items, and kill the running ones",
		Description: `
Each running item is killed with all its descendants, and each worker is torn
down. Items that had ended can still be collected. The queue stays open, and
later items get new workers.`,
		Examples: []cli.Example{{Comment: "Give the running items ten seconds to finish", Line: "dsfs work clear $q --grace 10"}},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var grace time.Duration
			cli.DurationVar(flags, &grace, "grace", 0, "let the running items go on for this long")
			return onQueue(flags, func(q client.Queue) error { return q.Steer(wire.Clear, &grace) })
		},
	}
}

func workDetachCommand() *cli.Command {
	return &cli.Command{
		Name:    "detach",
		Usage:   []string{"Q [FLAGS]"},
		Summary: "Let a queue outlive its owner, and print a token for attach",
		Description: `
The work goes on, and its output is kept. If the token expires first, the items
still run to their end, and then the queue is removed. Its output is saved in
$TMPDIR, in a file that 'dsfs work attach' names.`,
		Examples: []cli.Example{{Comment: "Log out, and look tomorrow", Line: "dsfs work detach $q --ttl 36h >token"}},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var life time.Duration
			cli.DurationVar(flags, &life, "ttl", wire.TokenLife, "how long the token lasts")
			return onQueue(flags, func(q client.Queue) error {
				if life == 0 {
					return cli.Usagef("--ttl must be more than 0")
				}
				return printLine(q.Detach(life))
			})
		},
	}
}

func workAttachCommand() *cli.Command {
	return &cli.Command{
		Name:        "attach",
		Usage:       []string{"TOKEN [FLAGS]"},
		Summary:     "Own a detached queue, and print its name",
		Description: "A token works once, for the user who made the queue.",
		Examples:    []cli.Example{{Comment: "Replay all the output", Line: `dsfs work sync "$(dsfs work attach "$(cat token)")"`}},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			pid := ownerFlag(flags)
			return onMount(flags, "token", func(m *ctl.Mount, token string) error {
				owner, err := client.Owner(*pid)
				if err != nil {
					return err
				}
				return printLine(client.Attach(m, token, owner))
			})
		},
	}
}
