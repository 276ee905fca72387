package catalog

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/report"
)

// maxHolders is how many holders a row names.
const maxHolders = 3

// WriteTable writes a listing as text: a header, then a row for each entry.
func WriteTable(w io.Writer, entries []Entry) error {
	table := [][]string{strings.Fields("NAME TYPE RECFM LRECL RDW CODEPAGE SIZE RECORDS HOLDERS")}
	for _, e := range entries {
		kind, lrecl, size, records := string(e.Type), report.None, report.None, report.None
		switch e.Type {
		case Group:
			kind = fmt.Sprintf("%s:%d/%d", kind, e.Generations, e.Limit)
		case File:
			size = strconv.FormatInt(e.Size, 10)
		}
		if e.Incomplete != nil {
			kind = "incomplete"
		}
		if e.LRecL != 0 {
			lrecl = strconv.Itoa(e.LRecL)
		}
		if e.Records != nil {
			records = strconv.FormatInt(*e.Records, 10)
		} else if e.Error != "" {
			records = "?"
		}
		rdw := report.Cell(string(e.RDW))
		if e.BDW {
			rdw += "+bdw"
		}
		table = append(table, []string{report.Cell(e.Path), kind, report.Cell(string(e.RecFM)), lrecl, rdw, report.Cell(string(e.CodePage)), size, records, holdersCell(e)})
	}
	if !slices.ContainsFunc(entries, func(e Entry) bool { return e.CodePage != "" }) {
		column := slices.Index(table[0], "CODEPAGE")
		for i, row := range table {
			table[i] = slices.Delete(row, column, column+1)
		}
	}
	return report.Table(w, table)
}

func holdersCell(e Entry) string {
	var parts []string
	for _, h := range e.Holders[:min(len(e.Holders), maxHolders)] {
		parts = append(parts, ctl.Escape(h.Mode)+" "+h.Party())
	}
	if more := len(e.Holders) - maxHolders; more > 0 {
		parts = append(parts, fmt.Sprint(more, " more"))
	}
	if len(e.Waiters) > 0 {
		parts = append(parts, report.Count(len(e.Waiters), "waiter"))
	}
	if parts == nil {
		return report.None
	}
	return strings.Join(parts, "; ")
}
