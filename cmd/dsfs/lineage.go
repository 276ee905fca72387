package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"dsfs/internal/command/lineage"
	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
)

func lineageCommand() *cli.Command {
	return &cli.Command{
		Name:    "lineage",
		Usage:   []string{"[FLAGS] PATH"},
		Summary: "Show the jobs and inputs that made a file, or what was made from it",
		Description: `
Draws a tree from the files that jobs and maps really read and wrote, as the
history has them. An output that is older than one of its inputs is marked
STALE. A file that was written outside any job shows its writer, if the daemon
remembers that.`,
		Examples: []cli.Example{
			{Comment: "Where does this report come from?", Line: "dsfs lineage /srv/data/report"},
			{Comment: "The feed was wrong; what must be made again?", Line: "dsfs lineage --down /srv/data/in/feed.csv"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			down := flags.Bool("down", false, "show what was made from the file")
			asJSON := flags.Bool("json", false, "print the tree as a JSON object")
			mount := ctl.MountFlag(flags)
			return func(_ context.Context, args cli.Args) error {
				if len(args.All()) != 1 || args.All()[0] == "" {
					return cli.Usagef("name one file")
				}
				tree, err := traceLineage(*mount, args.All()[0], *down)
				if err != nil {
					return err
				}
				if *asJSON {
					return json.NewEncoder(os.Stdout).Encode(tree)
				}
				return tree.WriteText(os.Stdout, *down)
			}
		},
	}
}

func traceLineage(mount, path string, down bool) (*lineage.File, error) {
	m, err := ctl.Inspect(mount, path)
	if err != nil {
		return nil, err
	}
	name, err := m.Resolve(path)
	if err != nil {
		return nil, err
	}
	index := lineage.NewIndex(func(name string) ctl.Identity {
		id, _ := m.Identify(name) // or else it is gone, or may not be seen
		return id
	})
	if err := history.FetchEntries(m, history.Query{Kinds: []history.Kind{history.KindJob}}, index.Add); err != nil {
		return nil, err
	}
	trace := index.Up
	if down {
		trace = index.Down
	}
	tree := trace(name)
	if tree.Modified.IsZero() && tree.Jobs == nil {
		return nil, fmt.Errorf("%s is not a file, and no job in the history used one of that name; for a directory, try 'dsfs history'", ctl.Quote(path))
	}
	return tree, nil
}
