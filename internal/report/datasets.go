package report

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"dsfs/internal/catalog"
	"dsfs/internal/ctl"
)

// Datasets writes a listing as text: a header, then a row for each entry.
func Datasets(w io.Writer, entries []catalog.Entry) error {
	table := [][]string{strings.Fields("NAME TYPE RECFM LRECL RDW CODEPAGE SIZE RECORDS HOLDERS")}
	for _, e := range entries {
		kind, lrecl, size, records := string(e.Type), none, none, none
		switch e.Type {
		case catalog.Group:
			kind = fmt.Sprintf("%s:%d/%d", kind, e.Generations, e.Limit)
		case catalog.File:
			size = strconv.FormatInt(e.Size, 10)
		}
		if e.LRecL != 0 {
			lrecl = strconv.Itoa(e.LRecL)
		}
		if e.Records != nil {
			records = strconv.FormatInt(*e.Records, 10)
		} else if e.Error != "" {
			records = "?"
		}
		rdw := cell(string(e.RDW))
		if e.BDW {
			rdw += "+bdw"
		}
		table = append(table, []string{cell(e.Path), kind, cell(string(e.RecFM)), lrecl, rdw, cell(string(e.CodePage)), size, records, holdersCell(e)})
	}
	if !slices.ContainsFunc(entries, func(e catalog.Entry) bool { return e.CodePage != "" }) {
		column := slices.Index(table[0], "CODEPAGE")
		for i, row := range table {
			table[i] = slices.Delete(row, column, column+1)
		}
	}
	return writeTable(w, table)
}

func holdersCell(e catalog.Entry) string {
	var parts []string
	for _, h := range e.Holders[:min(len(e.Holders), maxTokens)] {
		parts = append(parts, ctl.Escape(h.Mode)+" "+h.Party())
	}
	if more := len(e.Holders) - maxTokens; more > 0 {
		parts = append(parts, fmt.Sprint(more, " more"))
	}
	if len(e.Waiters) > 0 {
		parts = append(parts, count(len(e.Waiters), "waiter"))
	}
	if parts == nil {
		return none
	}
	return strings.Join(parts, "; ")
}
