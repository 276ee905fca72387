package main

import (
	"bufio"
	"cmp"
	"context"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"dsfs/internal/cli"
	"dsfs/internal/ctl"
	"dsfs/internal/work/mapper"
	"dsfs/internal/work/template"
	"dsfs/internal/work/wire"
)

func mapCommand() *cli.Command {
	return &cli.Command{
		Name:    "map",
		Usage:   []string{"[FLAGS] INPUT... -- COMMAND..."},
		Summary: "Transform files in parallel, and never leave one half written",
		Description: `
Runs the command once for each input, which is held SHR and is its standard
input. Its standard output becomes the output dataset, under OLD, atomically and
only if it succeeds. Without --out or --in-place, the output is printed in the
order of the inputs. An input that is busy waits, and takes no worker.

In --out and in the command, which no shell sees:
  {}    the input                {.}   without its extension
  {/}   without its directory    {/.}  without either
  {//}  its directory            {#}   its number
  {%}   the worker's number

--split cuts each input between records, runs the command on the pieces in
parallel, and joins their output in order. Records are lines, CSV rows, or the
fixed or variable records that 'dsfs alloc' has given the dataset.

Exit status: 0 all succeeded, 1 some did not, 128+N interrupted by signal N.`,
		Examples: []cli.Example{
			{Comment: "Compress every log", Line: "dsfs map --out 'gz/{/}.gz' logs/*.log -- gzip"},
			{Comment: "Edit files in place", Line: "dsfs map --in-place *.conf -- sed s/old/new/"},
			{Comment: "Use every core on one large file", Line: "dsfs map --split 16M --csv --header 1 --out big.out big.csv -- ./clean.py"},
			{Comment: "Finish what an interrupted run began", Line: "dsfs map --resume --out 'gz/{/}.gz' logs/*.log -- gzip"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var o mapper.Options
			var t wire.Transform
			checkWorkers := workersFlag(flags, &o.Workers)
			flags.StringVarP(&o.Out, "out", "o", "", "write each output to `TEMPLATE`, making its directory")
			flags.BoolVar(&t.InPlace, "in-place", false, "replace each input, keeping its owner, mode and attributes")
			inputList := listFlags(flags)
			makeRecipe := recipeFlags(flags)
			flags.BoolVar(&o.Halt, "halt", false, "start no more inputs once one has failed")
			flags.BoolVar(&o.Resume, "resume", false, "skip the inputs that this command has done, if they are unchanged")
			detach := flags.Bool("detach", false, "run in the background, and print a token for 'dsfs work attach'")
			dryRun := flags.Bool("dry-run", false, "print what would run, and change nothing")
			split := flags.String("split", "", "cut each input into pieces of about `SIZE` bytes, such as 64k or 16M")
			flags.BoolVar(&t.CSV, "csv", false, "with --split, keep quoted newlines within their row")
			flags.Int64Var(&t.Header, "header", 0, "with --split, copy the first `N` records to the output as they are")
			flags.BoolVar(&t.RepeatHeader, "repeat-header", false, "instead give each piece the header, and keep one copy of what is made of it")
			mount := ctl.MountFlag(flags)
			return func(ctx context.Context, args cli.Args) (err error) {
				if o.Recipe, err = makeRecipe(args.Command); err != nil {
					return err
				}
				if o.From, err = inputList(); err != nil {
					return err
				}
				if flags.Changed("split") {
					t.Split, err = parseSize(*split)
				}
				o.Mount, o.Inputs, o.Recipe.Template, o.Recipe.Transform = *mount, args.Operands, true, &t
				if err := cmp.Or(err, checkWorkers(), checkMap(flags, o)); err != nil {
					return err
				}
				plan, err := mapper.NewPlan(o)
				switch {
				case err != nil:
					return err
				case *dryRun:
					w := bufio.NewWriter(os.Stdout)
					return cmp.Or(plan.Describe(w), w.Flush())
				case *detach:
					return printLine(plan.Detach())
				}
				return plan.Run(ctx)
			}
		},
	}
}

func checkMap(flags *pflag.FlagSet, o mapper.Options) error {
	switch t := o.Recipe.Transform; {
	case len(o.Inputs) == 0 && o.From == nil:
		return cli.Usagef("name the inputs before --, or list them with --from")
	case flags.Changed("out") && t.InPlace:
		return cli.Usagef("give --out or --in-place, not both")
	case flags.Changed("out") && o.Out == "":
		return cli.Usagef("--out is empty")
	case strings.Contains(o.Out, template.Worker):
		return cli.Usagef("--out cannot have %s, since an output is held before it has a worker; use {#}", template.Worker)
	case t.Header < 0:
		return cli.Usagef("--header cannot be negative")
	case t.Split == 0 && (t.CSV || t.Header > 0):
		return cli.Usagef("--csv and --header need --split")
	case t.RepeatHeader && t.Header == 0:
		return cli.Usagef("--repeat-header needs --header N")
	}
	return nil
}

// parseSize reads a number of bytes. k, M and G are powers of 1024 however they
// are spelled.
func parseSize(text string) (int64, error) {
	number, unit := strings.TrimSuffix(strings.ToLower(text), "b"), 1.0
	for _, prefix := range []string{"k", "m", "g", "t"} {
		unit *= 1024
		if digits, found := strings.CutSuffix(strings.TrimSuffix(number, "i"), prefix); found {
			return scaleSize(text, digits, unit)
		}
	}
	return scaleSize(text, number, 1)
}

func scaleSize(text, digits string, unit float64) (int64, error) {
	n, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if n *= unit; err == nil && n >= 1 && n < math.MaxInt64 {
		return int64(n), nil
	}
	return 0, cli.Usagef("--split %s: give a size of at least a byte, such as 500, 64k or 1.5M", ctl.Quote(text))
}
