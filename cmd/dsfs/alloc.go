package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"dsfs/dataset"
	"dsfs/dataset/record"
	"dsfs/internal/command/catalog"
	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
)

func allocCommand() *cli.Command {
	return &cli.Command{
		Name:    "alloc",
		Usage:   []string{"PATH... [--recfm FORMAT] [--lrecl N] [--rdw STYLE] [--bdw] [--codepage PAGE] [--copybook FILE]", "PATH... --gdg --limit N"},
		Summary: "Create or label a dataset, or a generation data group",
		Description: `
Creates PATH empty with a record format, or labels the file that is there and
leaves its data alone. The format tells 'dsfs map --split', 'dsfs ls' and
.ctl/text/ where records end. Without --recfm, the other flags amend the present
format. If the start of the data does not fit the format, it warns.

--copybook stores the COBOL layout of a record with the dataset, so that .ctl/csv/
and .ctl/json/ show its fields. It gives the length of fixed records, and makes a
file with no format fb.

With --gdg, PATH is a directory of generations that jobs name as 'PATH(0)',
'PATH(-1)' and 'PATH(+1)'. New generations take the group's record format.`,
		Examples: []cli.Example{
			{Comment: "Fixed records of 80 bytes", Line: "dsfs alloc master.dat --recfm fb --lrecl 80"},
			{Comment: "Variable records as GnuCOBOL writes them", Line: "dsfs alloc trans.dat --recfm vb --rdw gnucobol"},
			{Comment: "EBCDIC records in blocks, as z/OS stores them", Line: "dsfs alloc cards.dat --recfm vb --bdw --codepage 037"},
			{Comment: "A mainframe's file, to be read as CSV", Line: "dsfs alloc accounts --codepage 037 --copybook accounts.cpy"},
			{Comment: "Keep the last seven reports", Line: "dsfs alloc reports --gdg --limit 7"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var def catalog.Definition
			var rdw string
			flags.Func("recfm", "`FORMAT` is text for lines; f, fb or fba for fixed records; v, vb or vba for variable ones; or u for none", func(name string) (err error) {
				def.Format.RecFM, err = record.ParseRecFM(name)
				return err
			})
			flags.IntVar(&def.Format.LRecL, "lrecl", 0, "fixed records have `N` bytes; a descriptor word gives at most N")
			cli.ChoiceVar(flags, &rdw, "rdw", []string{"zos", "gnucobol"}, "a descriptor word's length counts the word itself, or does not")
			flags.BoolVar(&def.Format.BDW, "bdw", false, "variable records come in blocks, each after a block descriptor word")
			flags.Func("codepage", "the code `PAGE` of the characters: "+strings.Join(record.CodePages(), ", "), func(name string) (err error) {
				def.Format.CodePage, err = record.ParseCodePage(name)
				return err
			})
			copybook := flags.String("copybook", "", "the COBOL copybook in `FILE` describes the fields of a record")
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
				def.Format.NoBDW = flags.Changed("bdw") && !def.Format.BDW
				if flags.Changed("rdw") {
					def.Format.RDW = record.RDW(rdw)
				}
				if flags.Changed("copybook") {
					var err error
					def.Copybook, err = catalog.ReadCopybook(*copybook)
					if err != nil {
						return err
					}
				}
				return alloc(args.All(), def)
			}
		},
	}
}

func alloc(paths []string, def catalog.Definition) error {
	for _, path := range paths {
		m, err := ctl.Find("", path)
		if err != nil {
			return err
		}
		err = catalog.Alloc(m, path, def)
		if _, invalid := errors.AsType[catalog.InvalidError](err); invalid {
			return cli.Usagef("%s: %w", ctl.Quote(path), err)
		} else if err != nil {
			return fmt.Errorf("%s: %w", ctl.Quote(path), err)
		}
		if err := catalog.Misfit(m, path); err != nil {
			fmt.Fprintf(os.Stderr, "dsfs alloc: warning: %s: %v\n", ctl.Quote(path), err)
		}
	}
	return nil
}
