package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/report"
)

func undoCommand() *cli.Command {
	return &cli.Command{
		Name:    "undo",
		Usage:   []string{"[FLAGS] PATH...", "[FLAGS] --job NAME"},
		Summary: "Put back a file's earlier content, or take back a job",
		Description: `
Gives each PATH the content that it had before its last change, or puts back a
file or a directory that was removed. It passes over failed writes, unless --to
names one. It takes OLD, and changes all the paths or none. Each file gets a new
modification time. What an undo replaces is kept, so a second undo reverses it.

--job takes back the last successful run of 'dsfs run --atomic --name NAME'. If
any of the run's files has changed since, it names them and changes nothing.`,
		Examples: []cli.Example{
			{Comment: "Get back a file that was overwritten or removed", Line: "dsfs undo rates.csv"},
			{Comment: "Put back all that a directory has lost in two hours", Line: "dsfs undo --to 2h reports"},
			{Comment: "See what taking back last night's job would do", Line: "dsfs undo --job POST --dry-run"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			request := ctl.UndoRequest{Action: ctl.UndoFiles}
			flags.Func("to", "put back the version with this id, or the content at this time (2h, 22:00, 2027-01-31): `ID|TIME`",
				func(text string) error { return chooseVersion(&request, text) })
			job := flags.String("job", "", "take back the last successful run of the atomic job `NAME`")
			flags.BoolVar(&request.DryRun, "dry-run", false, "say what would change, and change nothing")
			asJSON := flags.Bool("json", false, "print the changes as a JSON array")
			mount := ctl.MountFlag(flags)
			return func(_ context.Context, args cli.Args) error {
				paths := args.All()
				switch {
				case *job == "" && len(paths) == 0:
					return cli.Usagef("name a file, or a job with --job")
				case *job != "" && (len(paths) > 0 || flags.Changed("to")):
					return cli.Usagef("--job takes back a whole run, so give it no path and no --to")
				case *job != "":
					request.Action, request.Job = ctl.UndoJob, ctl.Text(*job)
				}
				request.Umask = uint32(syscall.Umask(0))
				reply, err := askAbout(*mount, paths, request)
				if err != nil {
					return err
				}
				return printUndo(request, reply, *asJSON)
			}
		},
	}
}

func chooseVersion(request *ctl.UndoRequest, text string) (err error) {
	request.ID, request.At = "", time.Time{}
	if _, err := time.Parse(ctl.VersionLayout, text); err == nil {
		request.ID = text
		return nil
	}
	now := time.Now()
	request.At, err = cli.ParseMoment(text, now)
	if err != nil {
		return fmt.Errorf("it is not an id from 'dsfs versions'; for a time, %w", err)
	}
	if request.At.After(now) || request.At.Unix() < 0 {
		return errors.New("give a time in the past, and after 1970")
	}
	return nil
}

func printUndo(request ctl.UndoRequest, reply ctl.UndoReply, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(append([]ctl.UndoChange{}, reply.Changes...))
	}
	if request.Action == ctl.UndoJob {
		fmt.Printf("the run of %s that ended at %s changed %s\n",
			ctl.Quote(string(request.Job)), reply.Ended.Local().Format(time.DateTime), report.Count(len(reply.Changes), "path"))
	}
	return report.Undo(os.Stdout, reply.Changes, request.DryRun)
}
