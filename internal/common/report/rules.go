package report

import (
	"io"

	"dsfs/internal/common/ctl"
)

// Rules writes the rules as a table. Each glob is as a shell needs it.
func Rules(w io.Writer, rows []ctl.Rule) error {
	table := [][]string{{"KIND", "SOURCE", "GLOB"}}
	for _, r := range rows {
		glob := ctl.ShellWord(r.Pattern())
		if r.Glob == ctl.HiddenName {
			glob = r.Glob
		}
		table = append(table, []string{Cell(r.Kind), Cell(r.Source), glob})
	}
	return Table(w, table)
}
