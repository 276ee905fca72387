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
		Summary: "Change how a mount waits, and how many versions it keeps",
		Description: `
Changes the settings that are given, and leaves the others as they are. With
none, it prints the settings in force. Only root and the mount's owner can
change them.

--keep-time and --keep-size are stored with the data, and apply at once: a lower
bound removes versions. At first they are 7d and 10%. The other settings are
those of 'dsfs mount'. They belong to this host's mount, and last until it is
unmounted.`,
		Examples: []cli.Example{
			{Comment: "End a trial, and begin locking", Line: "dsfs set --on-contention wait"},
			{Comment: "Give up on any open after five minutes", Line: "dsfs set --wait-timeout 5m"},
			{Comment: "Keep versions for a month, in at most 50 GiB", Line: "dsfs set --keep-time 30d --keep-size 50G"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			settings := pflag.NewFlagSet("", pflag.ContinueOnError)
			settings.SortFlags = false
			new(rules.Settings).Declare(settings)
			new(rules.Bounds).Declare(settings)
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
	for _, line := range append(rules.Settings{}.Status(), rules.Bounds{}.Status()...) {
		key := line[0]
		values[key], text = status[key], text+key+": "+status[key]+"\n"
	}
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(values)
	}
	_, err = fmt.Print(text)
	return err
}
