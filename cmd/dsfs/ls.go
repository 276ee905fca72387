package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"dsfs/internal/command/catalog"
	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
)

func lsCommand() *cli.Command {
	return &cli.Command{
		Name:    "ls",
		Usage:   []string{"[FLAGS] [PATH...]"},
		Summary: "List datasets with their attributes, records and holders",
		Description: `
Describes each file, the contents of each directory, and each generation data
group with its generations. A group's TYPE shows how many it has, and its limit.

It takes no enqueue and never waits, so for a dataset that is being written it
counts the records so far. If the data does not fit the record format, RECORDS
is ? and standard error says where it goes wrong.`,
		Examples: []cli.Example{
			{Comment: "List the working directory", Line: "dsfs ls"},
			{Comment: "See where each field of a record is", Line: "dsfs ls --layout accounts"},
			{Comment: "Find the newest generation", Line: "dsfs ls 'reports(0)'"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			noCount := flags.Bool("no-count", false, "read no data, and so count only fixed records")
			layout := flags.Bool("layout", false, "list the fields of each copybook, with their offsets")
			asJSON := flags.Bool("json", false, "print the rows as a JSON array")
			mount := ctl.MountFlag(flags)
			return func(_ context.Context, args cli.Args) error {
				m, err := ctl.Find(*mount, args.All()...)
				if err != nil {
					return err
				}
				entries, err := catalog.List(m, args.All(), !*noCount && (*asJSON || !*layout))
				if *layout {
					err = errors.Join(err, catalog.AddFields(m, entries))
				}
				if *layout && !*asJSON {
					return errors.Join(err, catalog.WriteFields(os.Stdout, entries))
				}
				return errors.Join(err, printDatasets(entries, *asJSON))
			}
		},
	}
}

func printDatasets(entries []catalog.Entry, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(entries)
	}
	if len(entries) == 0 {
		return nil
	}
	err := catalog.WriteTable(os.Stdout, entries)
	for _, e := range entries {
		if in := e.Incomplete; in != nil {
			fmt.Fprintf(os.Stderr, "dsfs ls: %s is incomplete, since %s. %s\n", ctl.Quote(e.Path), in.Cause, in.Remedies[0])
		}
		if e.Error != "" {
			fmt.Fprintf(os.Stderr, "dsfs ls: %s: %s\n", ctl.Quote(e.Path), e.Error)
		}
	}
	return err
}
