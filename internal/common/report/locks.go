package report

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
)

// maxTokens is how many blockers a cell names. The JSON tables have the rest.
const maxTokens = 3

// Locks writes the lock table as text: a header, then the rows in their order.
func Locks(w io.Writer, rows []ctl.Lock, now time.Time) error {
	table := [][]string{strings.Fields("TOKEN STATE MODE TIME SCOPE QNAME RNAME SYSTEM JOB UID PID BLOCKED-BY COMMAND")}
	for _, row := range rows {
		table = append(table, []string{
			Cell(row.Token), Cell(row.State), Cell(row.Mode), age(row.Since, now),
			Cell(row.Scope), Cell(row.QName), Cell(row.Name()),
			Cell(row.System), Cell(row.Job), strconv.FormatUint(uint64(row.UID), 10), pidCell(row),
			tokensCell(row.BlockedBy), commandCell(row),
		})
	}
	return Table(w, table)
}

// Cell returns text as a table shows it: quoted if need be, or None if it is empty.
func Cell(text string) string {
	if text == "" {
		return None
	}
	return ctl.Quote(text)
}

func commandCell(row ctl.Lock) string { return cmp.Or(ctl.Escape(row.Command), None) }

// pidCell is PID, or PID/TID for a thread other than the first.
func pidCell(row ctl.Lock) string {
	if isThread(row) {
		return fmt.Sprintf("%d/%d", row.PID, row.TID)
	}
	return strconv.Itoa(row.PID)
}

func isThread(row ctl.Lock) bool { return row.TID != 0 && row.TID != row.PID }

func tokensCell(tokens []string) string {
	text := Cell(strings.Join(tokens[:min(len(tokens), maxTokens)], ","))
	if len(tokens) > maxTokens {
		text += ",..."
	}
	return text
}
