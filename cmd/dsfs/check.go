package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"dsfs/internal/command/monitor"
	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/stuck"
)

// checkOptions say what 'dsfs check' expects of a mount.
type checkOptions struct {
	mount            *string
	jobs             []monitor.Expectation
	maxWait, timeout time.Duration
}

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:    "check",
		Usage:   []string{"[FLAGS]"},
		Summary: "Tell a monitor whether the mount and its jobs are well",
		Description: `
Exits with 1, and prints a line for each cause, if the mount or its storage does
not answer, the mount has no keeper, a job named by --ok has not succeeded in
time, or someone has waited longer than --max-wait. Otherwise it prints "ok".
If the daemon has been replaced, a last line says how often, and why.`,
		Examples: []cli.Example{
			{Comment: "From cron or a monitor", Line: "dsfs check --mount /srv/data --ok NIGHTLY:25h --max-wait 30m"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var o checkOptions
			jobs := flags.StringArray("ok", nil, "for `NAME:D`, expect the job NAME to have succeeded within the last D (repeatable)")
			cli.DurationVar(flags, &o.maxWait, "max-wait", 0, "expect no one to have been waiting for longer than `D`")
			cli.DurationVar(flags, &o.timeout, "timeout", 10*time.Second, "how long the mount has to answer")
			asJSON := flags.Bool("json", false, "print the result as a JSON object")
			o.mount = ctl.MountFlag(flags)
			return func(_ context.Context, args cli.Args) error {
				if len(args.All()) > 0 {
					return cli.Usagef("it takes no arguments; choose a mount with --mount")
				}
				if o.timeout == 0 || o.maxWait == 0 && flags.Changed("max-wait") {
					return cli.Usagef("--timeout and --max-wait must be above 0")
				}
				for _, text := range *jobs {
					job, err := monitor.ParseExpectation(text)
					if err != nil {
						return cli.Usagef("%w", err)
					}
					o.jobs = append(o.jobs, job)
				}
				return printFindings(o.check(), *asJSON)
			}
		},
	}
}

// findings are what a check has found.
type findings struct {
	OK        bool              `json:"ok"`
	Problems  []monitor.Problem `json:"problems"`
	Takeovers monitor.Takeovers `json:"takeovers,omitzero"`
}

func (o checkOptions) check() findings {
	var found findings
	var err error
	if !stuck.Run(o.timeout, func() { err = o.ask(&found) }) {
		text := fmt.Sprintf("the mount does not answer within %v; its daemon is stopped, or its storage is stuck", o.timeout)
		return findings{Problems: []monitor.Problem{{Cause: monitor.NoAnswer, Message: text}}}
	}
	if err != nil {
		found.Problems = append(found.Problems, monitor.Problem{Cause: monitor.NoAnswer, Message: "the mount does not answer: " + err.Error()})
	}
	return found
}

func (o checkOptions) ask(found *findings) error {
	m, err := ctl.Inspect(*o.mount)
	if err != nil {
		return err
	}
	rows, err := m.Locks()
	if err != nil {
		return err
	}
	found.Takeovers, found.Problems, err = monitor.AskKeeper(m.Status)
	if err != nil {
		return err
	}
	if o.maxWait > 0 {
		found.Problems = append(found.Problems, monitor.LongWaits(rows, o.maxWait, time.Now())...)
	}
	// No file has this name, so only the storage can say so. The lookup gives up by itself.
	if _, err := m.Identify(fmt.Sprint(".dsfs-check-", time.Now().UnixNano())); errors.Is(err, unix.ETIMEDOUT) {
		return errors.New("its storage is stuck")
	}
	for _, job := range o.jobs {
		var standings history.Standings
		if err := history.FetchEntries(m, history.Query{Job: job.Job, Kinds: []history.Kind{history.KindJob}}, standings.Add); err != nil {
			return err
		}
		found.Problems = append(found.Problems, job.Judge(&standings, time.Now())...)
	}
	return nil
}

func printFindings(found findings, asJSON bool) (err error) {
	found.OK, found.Problems = len(found.Problems) == 0, append([]monitor.Problem{}, found.Problems...)
	if asJSON {
		err = json.NewEncoder(os.Stdout).Encode(found)
	} else {
		_, err = fmt.Print(found.text())
	}
	if !found.OK {
		return cli.Exit(cli.StatusFailed, err)
	}
	return err
}

func (f findings) text() (text string) {
	if f.OK {
		text = "ok\n"
	}
	for _, p := range f.Problems {
		text += p.Message + "\n"
	}
	if f.Takeovers.Count > 0 {
		text += f.Takeovers.String() + "\n"
	}
	return text
}
