// Dsfs mounts a directory so that every open takes a z/OS-style enqueue, and
// runs jobs and parallel transforms under those locks.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon"
	"dsfs/internal/work/runner"
	"dsfs/internal/work/worker"
)

func main() {
	if daemon.Summoned() {
		os.Exit(daemon.Succeed(context.Background(), nil))
	}
	if isMountHelper(os.Args[0]) {
		os.Exit(mountHelper())
	}
	proc.DeclareCommand()
	os.Exit(cli.Main(context.Background(), rootCommand(), os.Args[1:]))
}

func rootCommand() *cli.Command {
	return &cli.Command{
		Name:    "dsfs",
		Usage:   []string{"COMMAND [FLAGS] [ARGUMENTS]", "--version"},
		Summary: "A filesystem that locks files for programs that do not",
		Description: `
On a dsfs mount, opening a file to read takes a shared enqueue (SHR) and opening
it to write an exclusive one (OLD), across all threads and processes.

Exit status: 0 done, 1 failed, 2 wrong usage, 75 busy, timed out or deadlocked.
Durations are seconds (30) or have a unit (1.5s, 2m).`,
		Examples: []cli.Example{
			{Comment: "Put a directory under dsfs, in place", Line: "dsfs mount /srv/data"},
			{Comment: "Hold a file for a whole script", Line: "dsfs run --old /srv/data/ledger -- ./post.sh"},
			{Comment: "See who holds what, and who waits", Line: "dsfs locks"},
			{Comment: "Read about one command", Line: "dsfs help run"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			show := flags.Bool("version", false, "print the version")
			return func(context.Context, cli.Args) error {
				if !*show {
					return cli.Usagef("name a command")
				}
				_, err := fmt.Println("dsfs", cli.Version)
				return err
			}
		},
		Commands: []*cli.Command{
			// Mounts.
			daemon.Command(nil),
			unmountCommand(),
			upgradeCommand(),
			ruleCommand(),
			setCommand(),

			// Jobs and locks.
			runCommand(),
			enqCommand(),
			locksCommand(),
			whyCommand(),
			cancelCommand(),
			historyCommand(),
			lineageCommand(),
			adviseCommand(),
			checkCommand(),

			// Datasets.
			allocCommand(),
			lsCommand(),
			versionsCommand(),
			undoCommand(),

			// Parallel work.
			mapCommand(),
			workCommand(),
			hiddenCommand(runner.Command, runner.Serve),
			hiddenCommand(worker.Command, worker.Serve),

			// Manuals.
			manualCommand(),
			completionCommand(),
		},
	}
}
