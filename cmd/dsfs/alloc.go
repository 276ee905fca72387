package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"dsfs/dataset"
	"dsfs/internal/catalog"
	"dsfs/internal/cli"
	"dsfs/internal/ctl"
	"dsfs/internal/record"
)

func allocCommand() *cli.Command {
	return &cli.Command{
		Name:    "alloc",
		Usage:   []string{"PATH... [--recfm FORMAT] [--lrecl N] [--rdw STYLE]", "PATH... --gdg --limit N"},
		Summary: "Create or label a dataset, or a generation data group",
		Description: `
Creates PATH empty with a record format, or labels the file that is there and
leaves its data alone. The format tells 'dsfs map --split' and 'dsfs ls' where
records end. Without --recfm, --lrecl and --rdw amend the present format.

With --gdg, PATH is a directory of generations that jobs name as 'PATH(0)',
'PATH(-1)' and 'PATH(+1)'. New generations take the group's record format.`,
		Examples: []cli.Example{
			{Comment: "Fixed records of 80 bytes", Line: "dsfs alloc master.dat --recfm fb --lrecl 80"},
			{Comment: "Variable records as GnuCOBOL writes them", Line: "dsfs alloc trans.dat --recfm vb --rdw gnucobol"},
			{Comment: "Keep the last seven reports", Line: "dsfs alloc reports --gdg --limit 7"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var def catalog.Definition
			var recfm, rdw string
			cli.ChoiceVar(flags, &recfm, "recfm", []string{"text", "f", "fb", "v", "vb", "u"}, "lines, fixed records, variable records, or none")
			flags.IntVar(&def.Format.LRecL, "lrecl", 0, "fixed records have `N` bytes; a descriptor word gives at most N")
			cli.ChoiceVar(flags, &rdw, "rdw", []string{"zos", "gnucobol"}, "a descriptor word's length counts the word itself, or does not")
			gdg := flags.Bool("gdg", false, "make a generation data group")
			flags.IntVar(&def.Limit, "limit", 0, "the group keeps `N` generations")
			return func(_ context.Context, args cli.Args) error {
				switch {
				case len(args.All()) == 0:
					return cli.Usagef("name a dataset")
				case *gdg && (def.Limit < 1 || def.Limit > dataset.MaxGenerations):
					return cli.Usagef("--gdg needs a --limit from 1 to %d", dataset.MaxGenerations)
				case !*gdg && flags.Changed("limit"):
					return cli.Usagef("--limit needs --gdg")
				}
				if flags.Changed("recfm") {
					def.Format.RecFM = record.RecFM(recfm)
				}
				if flags.Changed("rdw") {
					def.Format.RDW = record.RDW(rdw)
				}
				return alloc(args.All(), def)
			}
		},
	}
}

func alloc(paths []string, def catalog.Definition) error {
	for _, path := range paths {
		if _, err := ctl.Find("", path); err != nil {
			return err
		}
		err := catalog.Alloc(path, def)
		if _, invalid := errors.AsType[catalog.InvalidError](err); invalid {
			return cli.Usagef("%s: %w", ctl.Quote(path), err)
		} else if err != nil {
			return fmt.Errorf("%s: %w", ctl.Quote(path), err)
		}
	}
	return nil
}
