package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"dsfs/dataset/record"
	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/template"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/mapper"
)

func mapCommand() *cli.Command {
	return &cli.Command{
		Name:    "map",
		Usage:   []string{"[FLAGS] INPUT... -- COMMAND...", "[FLAGS] --watch GLOB... -- COMMAND..."},
		Summary: "Transform files in parallel, and never leave one half written",
		Description: `
Runs the command once for each input, which is held SHR and is its standard
input. Its standard output becomes the output dataset, under OLD, atomically and
only if it succeeds. Without --out or --in-place, the output is printed in the
order of the inputs. An input that is busy waits, and takes no worker.
The input - is standard input. Inputs and --out may be relative generations.

In --out and in the command, which no shell sees:
  {}    the input                {.}   without its extension
  {/}   without its directory    {/.}  without either
  {//}  its directory            {#}   its number
  {%}   the worker's number      {{}}  a literal {}, and so for each of these

--split cuts each input between records, runs the command on the pieces in
parallel, and joins their output in order. Records are lines, CSV rows, or the
fixed or variable records that 'dsfs alloc' has given the dataset.

A FORMAT is RECFM[,LRECL[,CODEPAGE]], as for 'dsfs alloc', with gnucobol or bdw
after another comma if need be. An output that does not fit its format fails.

Exit status: 0 all succeeded, 1 some did not, 128+N interrupted by signal N.`,
		Examples: []cli.Example{
			{Comment: "Compress every log", Line: "dsfs map --out 'gz/{/}.gz' logs/*.log -- gzip"},
			{Comment: "Edit files in place", Line: "dsfs map --in-place *.conf -- sed s/old/new/"},
			{Comment: "Use every core on one large file", Line: "dsfs map --split 16M --csv --header 1 --out big.out big.csv -- ./clean.py"},
			{Comment: "Split a stream", Line: "zcat big.gz | dsfs map --split 16M --out big.xz - -- xz"},
			{Comment: "Make one output of many inputs", Line: "dsfs map --reduce 'sort | uniq -c' --out 'counts(+1)' logs/*.gz -- zcat"},
			{Comment: "Take each upload as it completes", Line: "dsfs map --watch --out 'clean/{/}' 'drop/*.csv' -- ./clean.py"},
			{Comment: "Divide the work among all who run this", Line: "dsfs map --share march --out 'gz/{/}.gz' logs/*.log -- gzip"},
			{Comment: "Finish what an interrupted run began", Line: "dsfs map --resume --out 'gz/{/}.gz' logs/*.log -- gzip"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var o mapper.Options
			var t wire.Transform
			checkWorkers := workersFlag(flags, &o.Workers)
			flags.StringVarP(&o.Out, "out", "o", "", "write each output to `TEMPLATE`, making its directory")
			flags.BoolVar(&t.InPlace, "in-place", false, "replace each input, keeping its owner, mode and attributes")
			flags.BoolVar(&t.AllowEmpty, "allow-empty", false, "with --in-place, let a command that prints nothing empty its file")
			flags.StringArrayVar((*[]string)(&o.Exclude), "exclude", nil, "leave out the inputs that match `GLOB`; may be repeated")
			inputList := listFlags(flags)
			makeRecipe := recipeFlags(flags)
			flags.BoolVar(&o.Halt, "halt", false, "start no more inputs once one has failed")
			flags.BoolVar(&o.Resume, "resume", false, "skip the inputs that this command has done, if they are unchanged")
			flags.BoolVar(&t.KeepDone, "keep-done", false, "with --resume, --watch or --share, also skip what an earlier version of the program has done")
			flags.StringVar(&o.Reduce, "reduce", "", "pipe all the outputs, in order, into `SH`, whose output is the map's")
			flags.BoolVar(&o.Watch, "watch", false, "take globs as inputs, and go on with each file that is completed, until stopped")
			flags.StringVar(&t.Share, "share", "", "divide the inputs with the other runners of `NAME`, on any host")
			flags.Var(formatValue{&t.OutFormat}, "out-format", "give a new output the record format `FORMAT`")
			detach := flags.Bool("detach", false, "run in the background, and print a token for 'dsfs work attach'")
			dryRun := flags.Bool("dry-run", false, "print what would run, and change nothing")
			split := flags.String("split", "", "cut each input into pieces of about `SIZE` bytes, such as 64k or 16M")
			flags.BoolVar(&t.CSV, "csv", false, "with --split, keep quoted newlines within their row")
			flags.Func("csv-escape", "with --csv, a quote in a field is written in this `STYLE`: double, backslash or none", func(style string) error {
				t.CSVEscape = record.Escape(style)
				if !slices.Contains([]record.Escape{record.Doubled, record.Backslash, record.Unescaped}, t.CSVEscape) {
					return errors.New("choose double, backslash or none")
				}
				return nil
			})
			flags.Int64Var(&t.LinesPerRecord, "lines-per-record", 0, "with --split, cut only after every `N` lines")
			flags.Var(formatValue{&t.InFormat}, "in-format", "with --split, read the inputs as `FORMAT`, whatever their attributes")
			flags.Int64Var(&t.Header, "header", 0, "with --split, copy the first `N` records to the output as they are")
			flags.BoolVar(&t.RepeatHeader, "repeat-header", false, "instead give each piece the header, and keep one copy of what is made of it")
			outHeader := flags.Int64("out-header", 0, "with --repeat-header, the command prints a header of `N` records, or 0 for none")
			mount := ctl.MountFlag(flags)
			return func(ctx context.Context, args cli.Args) (err error) {
				o.Recipe, err = makeRecipe(args.Command)
				if err != nil {
					return err
				}
				o.From, err = inputList()
				if err != nil {
					return err
				}
				if flags.Changed("split") {
					t.Split, err = parseSize(*split)
				}
				if flags.Changed("out-header") {
					t.OutHeader = outHeader
				}
				o.Mount, o.Inputs, o.Recipe.Template, o.Recipe.Transform = *mount, args.Operands, true, &t
				if err := cmp.Or(err, checkWorkers(), checkMap(flags, o), checkSplit(flags, &t), checkMapModes(flags, o)); err != nil {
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
	case template.Uses(template.Worker, o.Out):
		return cli.Usagef("--out cannot have %s, since an output is held before it has a worker; use {#}", template.Worker)
	case t.OutFormat != nil && o.Out == "":
		return cli.Usagef("--out-format needs --out")
	case t.AllowEmpty && !t.InPlace:
		return cli.Usagef("--allow-empty needs --in-place")
	case t.KeepDone && !o.Resume && !o.Watch && t.Share == "":
		return cli.Usagef("--keep-done needs --resume, --watch or --share")
	}
	return nil
}

// checkSplit checks the flags that say how an input is cut and joined.
func checkSplit(flags *pflag.FlagSet, t *wire.Transform) error {
	switch {
	case t.Header < 0 || t.OutHeader != nil && *t.OutHeader < 0:
		return cli.Usagef("--header and --out-header cannot be negative")
	case flags.Changed("lines-per-record") && t.LinesPerRecord < 1:
		return cli.Usagef("--lines-per-record must be at least 1")
	case t.Split == 0 && (t.CSV || t.Header > 0):
		return cli.Usagef("--csv and --header need --split")
	case t.Split == 0 && t.InFormat != nil:
		return cli.Usagef("--in-format needs --split")
	case t.Split == 0 && t.LinesPerRecord > 0:
		return cli.Usagef("--lines-per-record needs --split")
	case t.CSV && t.LinesPerRecord > 0:
		return cli.Usagef("give --csv or --lines-per-record, not both")
	case t.CSVEscape != "" && !t.CSV:
		return cli.Usagef("--csv-escape needs --csv")
	case t.RepeatHeader && t.Header == 0:
		return cli.Usagef("--repeat-header needs --header N")
	case t.OutHeader != nil && !t.RepeatHeader:
		return cli.Usagef("--out-header needs --repeat-header")
	}
	return nil
}

// checkMapModes refuses what cannot go with standard input, --reduce, --share or --watch.
func checkMapModes(flags *pflag.FlagSet, o mapper.Options) error {
	t, stdin := o.Recipe.Transform, slices.Index(o.Inputs, mapper.Stdin)
	for _, mode := range []struct {
		given    bool
		name     string
		excluded []string
	}{
		{stdin >= 0, "the input -", []string{"in-place", "resume", "detach", "share", "watch"}},
		{flags.Changed("reduce"), "--reduce", []string{"in-place", "detach", "share", "watch"}},
		{flags.Changed("share"), "--share", []string{"detach", "watch"}},
		{o.Watch, "--watch", []string{"detach", "from"}},
	} {
		if i := slices.IndexFunc(mode.excluded, flags.Changed); mode.given && i >= 0 {
			return cli.Usagef("give %s or --%s, not both", mode.name, mode.excluded[i])
		}
	}
	switch {
	case stdin >= 0 && (slices.Contains(o.Inputs[stdin+1:], mapper.Stdin) || o.From != nil && o.From.Path == mapper.Stdin):
		return cli.Usagef("standard input can be read only once; a file that is named - is ./-")
	case stdin >= 0 && t.Split == 0 && o.Recipe.Retries > 0:
		return cli.Usagef("--retries needs --split to read standard input again")
	case flags.Changed("reduce") && strings.TrimSpace(o.Reduce) == "":
		return cli.Usagef("--reduce is empty; give it a command, such as cat")
	case o.Reduce != "" && template.Has(o.Out):
		return cli.Usagef("--reduce has one output, so --out cannot have a placeholder")
	case o.Watch && template.Uses(template.Number, o.Out):
		return cli.Usagef("--out cannot have %s under --watch, since a restart would number from 1 again; use {/}", template.Number)
	case flags.Changed("share") && wire.CheckName(t.Share) != nil:
		return cli.Usagef("--share: %w", wire.CheckName(t.Share))
	}
	return nil
}

// formatValue is the value of a flag that takes a record format.
type formatValue struct{ format **record.Format }

func (formatValue) Type() string   { return "format" }
func (formatValue) String() string { return "" }

func (v formatValue) Set(text string) error {
	f, err := record.ParseFormat(text)
	*v.format = &f
	return err
}

func parseSize(text string) (int64, error) {
	if size, ok := cli.ParseSize(text); ok && size >= 1 {
		return size, nil
	}
	return 0, cli.Usagef("--split %s: give a size of at least a byte, such as 500, 64k or 1.5M", ctl.Quote(text))
}
