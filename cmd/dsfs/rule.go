package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/report"
	"dsfs/internal/common/rules"
)

func ruleCommand() *cli.Command {
	return &cli.Command{
		Name:    "rule",
		Usage:   []string{"COMMAND [FLAGS] [ARGUMENTS]"},
		Summary: "Say by name how files are locked and written",
		Description: `
A rule has a KIND, which says what becomes of the files that match its GLOB:

  exempt    they take no enqueue
  process   they are held by a process and its descendants together
  versions  the content that they lose is kept, for 'dsfs undo'
  whole     as versions, and they are written all or nothing
  upload    as whole, and the writer must close them itself before it exits

A glob is a name or a path from the mount's root, and covers all that is beneath
what it matches. Rules are stored in the backing directory, and apply at once,
to waiters too, on every host. Only root and the mount's owner can change them.`,
		Examples: []cli.Example{{Comment: "Let live logs be read and rotated", Line: "dsfs rule add exempt '*.log' '*.log.*'"}},
		Commands: []*cli.Command{
			{
				Name: "add", Usage: []string{"[FLAGS] KIND GLOB..."}, Summary: "Store rules, and apply them at once",
				Description: `
KIND is exempt, process, versions, whole or upload. Quote each glob, or the shell
expands it. If any glob is not valid, nothing changes.`,
				Examples: []cli.Example{
					{Comment: "Leave a database to lock its own files", Line: "dsfs rule add exempt 'pgdata/**'"},
					{Comment: "Let no one see half an upload", Line: "dsfs rule add upload incoming"},
				},
				Setup: editRules("add"),
			},
			{
				Name: "remove", Usage: []string{"[FLAGS] KIND GLOB..."}, Summary: "End rules",
				Description: `
Give each glob as 'dsfs rule list' shows it. An open file that was exempt gets
its hold at once, and any other stays as it was opened. A rule from --exempt ends
too, but returns with the next mount.`,
				Examples: []cli.Example{{Comment: "Lock logs again", Line: "dsfs rule remove exempt '*.log'"}},
				Setup:    editRules("remove"),
			},
			{
				Name: "list", Usage: []string{"[FLAGS]"}, Summary: "List the rules in force",
				Description: `
SOURCE is stored for a rule in the backing directory, and flag for one that came
from this mount's --exempt.`,
				Examples: []cli.Example{{Comment: "The exempt globs", Line: `dsfs rule list --json | jq -r '.[] | select(.kind == "exempt").glob'`}},
				Setup:    listRules,
			},
		},
	}
}

func listRules(flags *pflag.FlagSet) cli.Action {
	asJSON := flags.Bool("json", false, "print the rules as a JSON array")
	mount := ctl.MountFlag(flags)
	return func(_ context.Context, args cli.Args) error {
		if len(args.All()) > 0 {
			return cli.Usagef("it takes no arguments; choose a mount with --mount")
		}
		m, err := ctl.Inspect(*mount)
		if err != nil {
			return err
		}
		rows, err := m.Rules()
		if err != nil {
			return err
		}
		if *asJSON {
			return json.NewEncoder(os.Stdout).Encode(rows)
		}
		return report.Rules(os.Stdout, rows)
	}
}

func editRules(action string) func(*pflag.FlagSet) cli.Action {
	return func(flags *pflag.FlagSet) cli.Action {
		mount := ctl.MountFlag(flags)
		return func(_ context.Context, args cli.Args) error {
			words := args.All()
			if len(words) < 2 {
				return cli.Usagef("name a kind and at least one glob, as in: dsfs rule %s exempt '*.log'", action)
			}
			var edited []rules.Rule
			for _, glob := range words[1:] {
				r, err := rules.Parse(words[0], glob)
				if err != nil {
					return cli.Usagef("%v", err)
				}
				edited = append(edited, r)
			}
			edited = rules.NewSet(edited...).Rules()
			m, err := ctl.Inspect(*mount)
			if err != nil {
				return err
			}
			if err := checkEdit(m, action, edited); err != nil {
				return err
			}
			return sendEdit(m, action, edited)
		}
	}
}

var errTooManyRules = fmt.Errorf("a directory can have at most %d rules; remove some, or use wider globs", rules.MaxRules)

// checkEdit finds what would fail before anything changes, and can name the glob
// where the daemon has only an errno to give.
func checkEdit(m *ctl.Mount, action string, edited []rules.Rule) error {
	rows, err := m.Rules()
	if err != nil {
		return err
	}
	stored := len(slices.DeleteFunc(slices.Clone(rows), func(row ctl.Rule) bool { return row.Source != ctl.SourceStored }))
	for _, r := range edited {
		from := func(source string) bool {
			return slices.ContainsFunc(rows, func(row ctl.Rule) bool {
				return row.Source == source && row.Kind == r.Kind.String() && row.Pattern() == r.Glob
			})
		}
		switch {
		case from(ctl.SourceStored):
		case action == "add":
			stored++
		case !from(ctl.SourceFlag):
			return fmt.Errorf("there is no %s rule for %s; 'dsfs rule list' shows the rules", r.Kind, ctl.ShellWord(r.Glob))
		}
	}
	if action == "add" && stored > rules.MaxRules {
		return errTooManyRules
	}
	return nil
}

func sendEdit(m *ctl.Mount, action string, edited []rules.Rule) error {
	for len(edited) > 0 {
		line := fmt.Sprint("rule ", action, " ", edited[0].Kind)
		for len(edited) > 0 && len(line)+len(" \n")+len(url.PathEscape(edited[0].Glob)) <= ctl.MaxCommand {
			line, edited = line+" "+url.PathEscape(edited[0].Glob), edited[1:]
		}
		switch err := m.Command(line); {
		case errors.Is(err, syscall.E2BIG):
			return errTooManyRules
		case errors.Is(err, syscall.EUCLEAN):
			return errors.New("the backing directory's .dsfs/rules is damaged, and the daemon's log says where; correct it, or remove it and add the rules again")
		case err != nil:
			return explainChange(m, "rules", err)
		}
	}
	// The other hosts poll, and the next line of a script may run on one of them.
	if status, _ := m.Status(); status["sysplex"] != "" {
		time.Sleep(2 * rules.PollInterval)
	}
	return nil
}

// explainChange gives the remedy for a refused change to the rules or settings.
func explainChange(m *ctl.Mount, what string, err error) error {
	switch {
	case errors.Is(err, syscall.EPERM):
		return fmt.Errorf("only root and the user who mounted %s can change its %s", ctl.Quote(m.Root), what)
	case errors.Is(err, syscall.EROFS):
		return fmt.Errorf("%s is read-only, so it takes no commands; mount it again with the flags that you need", ctl.Quote(m.Root))
	}
	return fmt.Errorf("cannot change the %s: %w", what, err)
}
