package main

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/report"
)

const sinceUsage = "leave out what ended before `WHEN`: a duration (12h, 7d), a time (22:00) or a date (2027-01-31, '2027-01-31 22:00')"

func historyCommand() *cli.Command {
	return &cli.Command{
		Name:    "history",
		Usage:   []string{"[FLAGS] [PATH...]"},
		Summary: "Show what ran, what failed, and what waited for whom",
		Description: `
With no filter, it fits the last 24 hours on one screen: the failures, then the
longest waits, then the latest of the rest. With paths or a filter, it lists
every entry that matches them all, oldest first. A directory stands for all that
is beneath it.

The history has jobs, waits of a second or more, self-waits, deadlocks, undone
writes, and the overlaps seen under --on-contention observe, for every host.`,
		Examples: []cli.Example{
			{Comment: "What failed last night, and why was it late?", Line: "dsfs history"},
			{Comment: "Draw the night's jobs and their steps", Line: "dsfs history --timeline --since 22:00"},
			{Comment: "Which jobs used this file?", Line: "dsfs history /srv/data/ledger"},
			{Comment: "A job's exit statuses", Line: "dsfs history --job POST --json | jq .exit"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var q history.Query
			flags.StringVar(&q.Job, "job", "", "only the jobs called `NAME`, their steps and their waits")
			cli.TimeVar(flags, &q.Since, "since", sinceUsage)
			flags.BoolVar(&q.Failed, "failed", false, "only failed jobs, deadlocks, undone writes and waits that gave up")
			timeline := flags.Bool("timeline", false, "draw the jobs as bars")
			asJSON := flags.Bool("json", false, "print a line of JSON for each entry")
			mount := ctl.MountFlag(flags)
			return func(_ context.Context, args cli.Args) error {
				if *timeline && *asJSON {
					return cli.Usagef("choose --timeline or --json")
				}
				if flags.Changed("job") && q.Job == "" {
					return cli.Usagef("--job needs a name")
				}
				m, err := ctl.Inspect(*mount, args.All()...)
				if err != nil {
					return err
				}
				for _, path := range args.All() {
					name, err := m.Resolve(path)
					if err != nil {
						return err
					}
					q.Paths = append(q.Paths, ctl.Text(name))
				}
				filtered := q.Job != "" || q.Failed || q.Paths != nil || flags.Changed("since")
				switch {
				case *asJSON:
					return history.Fetch(m, q, func(lines []byte) error {
						_, err := os.Stdout.Write(lines)
						return err
					})
				case *timeline:
					if !filtered {
						q.Since = time.Now().Add(-report.Recent)
					}
					return report.Timeline(os.Stdout, m, q, screen().Width)
				case filtered:
					return report.History(os.Stdout, m, q)
				}
				return report.Digest(os.Stdout, m, time.Now(), screen())
			}
		},
	}
}

// screen returns the size of the terminal, or the customary one if there is none.
func screen() report.Size {
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || width == 0 || height == 0 {
		width, height = 80, 24
	}
	return report.Size{Width: width, Height: height}
}

func adviseCommand() *cli.Command {
	return &cli.Command{
		Name:    "advise",
		Usage:   []string{"[FLAGS]"},
		Summary: "Suggest rules, from the overlaps and waits in the history",
		Description: `
Lists the overlaps that dsfs prevented, or under --on-contention observe would
have, and the files and programs behind long waits and self-waits. Where a rule
suits the case, it prints the command that adds it. It changes nothing.

It judges by the names of programs and files, so read before you paste: an
exempt file is no longer protected.`,
		Examples: []cli.Example{
			{Comment: "After a night under observe", Line: "dsfs advise --since 24h"},
			{Comment: "Only the commands", Line: "dsfs advise --json | jq -r '.findings[].command'"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var since time.Time
			cli.TimeVar(flags, &since, "since", sinceUsage)
			asJSON := flags.Bool("json", false, "print the findings as a JSON object")
			mount := ctl.MountFlag(flags)
			return func(_ context.Context, args cli.Args) error {
				if len(args.All()) > 0 {
					return cli.Usagef("it takes no arguments; choose a mount with --mount")
				}
				m, err := ctl.Inspect(*mount)
				if err != nil {
					return err
				}
				review, err := report.Advise(m, since)
				if err != nil {
					return err
				}
				if *asJSON {
					return json.NewEncoder(os.Stdout).Encode(review)
				}
				return review.WriteText(os.Stdout)
			}
		},
	}
}
