package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/rules"
)

func setCommand() *cli.Command {
	return &cli.Command{
		Name:    "set",
		Usage:   []string{"[FLAGS]"},
		Summary: "Change how a mount waits, without an unmount",
		Description: `
Changes the settings that are given, which are those of 'dsfs mount', and leaves
the others as they are. With none, it prints the settings in force.

Settings belong to this host's mount, and last until it is unmounted. Only root
and the mount's owner can change them.`,
		Examples: []cli.Example{
			{Comment: "End a trial, and begin locking", Line: "dsfs set --on-contention wait"},
			{Comment: "Give up on any open after five minutes", Line: "dsfs set --wait-timeout 5m"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			settings := pflag.NewFlagSet("", pflag.ContinueOnError)
			settings.SortFlags = false
			new(rules.Settings).Declare(settings)
			settings.VisitAll(func(f *pflag.Flag) { f.DefValue = "" }) // what is not given does not change
			flags.AddFlagSet(settings)
			asJSON := flags.Bool("json", false, "print the settings in force as a JSON object")
			mount := ctl.MountFlag(flags)
			return func(_ context.Context, args cli.Args) error {
				if len(args.All()) > 0 {
					return cli.Usagef("settings are flags, as in: dsfs set --wait-timeout 5m")
				}
				m, err := ctl.Inspect(*mount)
				if err != nil {
					return err
				}
				var assignments []string
				settings.VisitAll(func(f *pflag.Flag) {
					if f.Changed {
						assignments = append(assignments, f.Name+"="+f.Value.String())
					}
				})
				if len(assignments) > 0 {
					if err := m.Command("set " + strings.Join(assignments, " ")); err != nil {
						return explainChange(m, "settings", err)
					}
				}
				if len(assignments) > 0 && !*asJSON {
					return nil
				}
				return printSettings(m, *asJSON)
			}
		},
	}
}

func printSettings(m *ctl.Mount, asJSON bool) error {
	status, err := m.Status()
	if err != nil {
		return err
	}
	values, text := map[string]string{}, ""
	for _, line := range (rules.Settings{}).Status() {
		key := line[0]
		values[key], text = status[key], text+key+": "+status[key]+"\n"
	}
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(values)
	}
	_, err = fmt.Print(text)
	return err
}
