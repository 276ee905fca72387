package report

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"dsfs/internal/ctl"
)

// maxTokens is how many blockers a cell names. The JSON tables have the rest.
const maxTokens = 3

// Locks writes the lock table as text: a header, then the rows in their order.
func Locks(w io.Writer, rows []ctl.Lock, now time.Time) error {
	table := [][]string{strings.Fields("TOKEN STATE MODE TIME SCOPE QNAME RNAME SYSTEM JOB UID PID BLOCKED-BY COMMAND")}
	for _, row := range rows {
		table = append(table, []string{
			cell(row.Token), cell(row.State), cell(row.Mode), age(row.Since, now),
			cell(row.Scope), cell(row.QName), cell(row.Name()),
			cell(row.System), cell(row.Job), strconv.FormatUint(uint64(row.UID), 10), pidCell(row),
			tokensCell(row.BlockedBy), commandCell(row),
		})
	}
	return writeTable(w, table)
}

func cell(text string) string {
	if text == "" {
		return none
	}
	return ctl.Quote(text)
}

func commandCell(row ctl.Lock) string { return cmp.Or(ctl.Escape(row.Command), none) }

// pidCell is PID, or PID/TID for a thread other than the first.
func pidCell(row ctl.Lock) string {
	if isThread(row) {
		return fmt.Sprintf("%d/%d", row.PID, row.TID)
	}
	return strconv.Itoa(row.PID)
}

func isThread(row ctl.Lock) bool { return row.TID != 0 && row.TID != row.PID }

func tokensCell(tokens []string) string {
	text := cell(strings.Join(tokens[:min(len(tokens), maxTokens)], ","))
	if len(tokens) > maxTokens {
		text += ",..."
	}
	return text
}
