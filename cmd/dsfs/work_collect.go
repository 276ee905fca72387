package main

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/client"
	"dsfs/internal/work/worker"
)

func workWaitOneCommand() *cli.Command {
	return &cli.Command{
		Name:    "wait-one",
		Usage:   []string{"Q [FLAGS]"},
		Summary: "Collect the next item that ends",
		Description: `
Prints its output or, with --json, its item, args, exit, result, stdout and
stderr. A paused queue is resumed.

Exit status: 0 the item succeeded, 1 it failed, 3 nothing is left, 75 timed out.`,
		Examples: []cli.Example{{Comment: "The next result", Line: "dsfs work wait-one $q --timeout 30 --json | jq -r .result"}},
		Setup:    collectAction(wire.WaitOne),
	}
}

func workWaitCommand() *cli.Command {
	return &cli.Command{
		Name:    "wait",
		Usage:   []string{"Q [FLAGS]"},
		Summary: "Collect items until the queue is idle",
		Description: `
The queue stays open for more, so items and callbacks may add to it meanwhile.
A paused queue is resumed.

Exit status: 0 all succeeded, 1 an item or a hook failed, 75 timed out.`,
		Examples: []cli.Example{{Comment: "Finish one stage before queueing the next", Line: "dsfs work wait $q"}},
		Setup:    collectAction(wire.Wait),
	}
}

func workSyncCommand() *cli.Command {
	return &cli.Command{
		Name:    "sync",
		Usage:   []string{"Q [FLAGS]"},
		Summary: "Close a queue, collect everything, and remove it",
		Description: `
Returns once the teardown and cleanup hooks have run. A paused queue is resumed.
If sync is interrupted or times out, the work goes on, and another sync
collects the rest.

Exit status: 0 all succeeded, 1 an item or a hook failed, 75 timed out.`,
		Examples: []cli.Example{{Comment: "End a script's parallel part", Line: "dsfs work sync $q || exit"}},
		Setup:    collectAction(wire.Sync),
	}
}

func collectAction(op wire.Op) func(*pflag.FlagSet) cli.Action {
	return func(flags *pflag.FlagSet) cli.Action {
		timeout := timeoutFlag(flags)
		printer := &client.Printer{Prefix: "dsfs work " + string(op), Stdout: os.Stdout, Stderr: os.Stderr}
		flags.BoolVar(&printer.JSON, "json", false, "print each item as a line of JSON")
		return onQueue(flags, func(q client.Queue) error { return q.Collect(op, timeout(), printer) })
	}
}

// timeoutFlag declares a --timeout that is nil unless it is given.
func timeoutFlag(flags *pflag.FlagSet) func() *time.Duration {
	var timeout time.Duration
	cli.DurationVar(flags, &timeout, "timeout", 0, "wait at most this long; 0 does not wait (default: no limit)")
	return func() *time.Duration {
		if flags.Changed("timeout") {
			return &timeout
		}
		return nil
	}
}

func workFlushCommand() *cli.Command {
	return &cli.Command{
		Name:        "flush",
		Usage:       []string{"[FLAGS]"},
		Summary:     "From an item, hand over what it has printed so far",
		Description: "Whoever is collecting from the queue prints that without waiting for the item\nto end.",
		Examples:    []cli.Example{{Comment: "In a long item", Line: `echo "step 1 done"; dsfs work flush`}},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			return onMount(flags, "", func(m *ctl.Mount, _ string) error {
				item, err := strconv.Atoi(os.Getenv(worker.EnvItem))
				if err != nil {
					return fmt.Errorf("only an item can flush, and $%s is not set to one", worker.EnvItem)
				}
				return client.Queue{Mount: m, Name: os.Getenv(worker.EnvQueue)}.Flush(item)
			})
		},
	}
}
