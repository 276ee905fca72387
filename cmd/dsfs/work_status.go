package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/work/client"
)

func workStatusCommand() *cli.Command {
	return &cli.Command{
		Name:        "status",
		Usage:       []string{"Q [FLAGS]"},
		Summary:     "Show a queue's workers, and its items by state",
		Description: "Waiting items are those whose datasets are busy. .ctl/work/Q/items.json lists\nevery item.",
		Examples:    []cli.Example{{Comment: "How many have failed?", Line: "dsfs work status $q --json | jq .failed"}},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			asJSON := flags.Bool("json", false, "print a JSON object")
			return onQueue(flags, func(q client.Queue) error {
				status, err := q.Status()
				if err != nil {
					return err
				}
				if *asJSON {
					return json.NewEncoder(os.Stdout).Encode(status)
				}
				_, err = fmt.Print(status.Text())
				return err
			})
		},
	}
}

func workListCommand() *cli.Command {
	return &cli.Command{
		Name:     "list",
		Usage:    []string{"[FLAGS]"},
		Summary:  "List your queues, and those of your maps",
		Examples: []cli.Example{{Comment: "What is running?", Line: "dsfs work list"}},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			asJSON := flags.Bool("json", false, "print a JSON array")
			return onMount(flags, "", func(m *ctl.Mount, _ string) error {
				queues, err := client.List(m)
				if err != nil {
					return err
				}
				if *asJSON {
					return json.NewEncoder(os.Stdout).Encode(queues)
				}
				w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
				fmt.Fprintln(w, "QUEUE\tSTATE\tUID\tPID\tCATEGORY\tWORKERS\tQUEUED\tWAITING\tRUNNING\tSUCCEEDED\tFAILED")
				for _, q := range queues {
					state := ctl.Escape(string(q.State))
					if q.Detached {
						state += ",detached"
					}
					fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%s\t%d/%d\t%d\t%d\t%d\t%d\t%d\n", q.Name, state, q.UID, q.PID, cmp.Or(q.Category, "-"),
						q.ActiveWorkers, q.Workers, q.Queued, q.Waiting, q.Running, q.Succeeded, q.Failed)
				}
				return w.Flush()
			})
		},
	}
}

func workCategoryCommand() *cli.Command {
	return &cli.Command{
		Name:    "category",
		Usage:   []string{"C [FLAGS]"},
		Summary: "Limit the workers of several queues together",
		Description: `
The limit covers your queues made with --category C, until the unmount. They
take turns, and each may always run one item, whatever the limit. Without
--max-workers, this shows the category.`,
		Examples: []cli.Example{{Comment: "At most six connections to the database", Line: "dsfs work category db --max-workers 6"}},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			most := flags.Int("max-workers", 0, "run at most `N` items at a time; 0 removes the limit")
			asJSON := flags.Bool("json", false, "print a JSON object")
			return onMount(flags, "category", func(m *ctl.Mount, name string) error {
				if *most < 0 {
					return cli.Usagef("--max-workers cannot be negative")
				}
				if !flags.Changed("max-workers") {
					most = nil
				}
				c, err := client.Category(m, name, most)
				if err == nil && *asJSON {
					err = json.NewEncoder(os.Stdout).Encode(c)
				} else if err == nil && most == nil {
					_, err = fmt.Printf("name: %s\nmax_workers: %d\nactive_workers: %d\nqueues: %s\n", c.Name, c.MaxWorkers, c.ActiveWorkers, strings.Join(c.Queues, " "))
				}
				return err
			})
		},
	}
}
