package report

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
)

// Contention writes each contended resource as text: its holders, its waiters
// with their root blockers, and its cycles. With no entries it writes nothing.
func Contention(w io.Writer, entries []ctl.Contention, now time.Time) error {
	out := bufio.NewWriter(w)
	for i, entry := range entries {
		if i > 0 {
			fmt.Fprintln(out)
		}
		resource := ctl.Lock{Scope: entry.Scope, QName: entry.QName, RName: entry.RName}
		if len(entry.Waiters) > 0 {
			resource = entry.Waiters[0].Lock // it has the exact name
		}
		fmt.Fprintf(out, "%s: %s, %s\n", resource.Resource(), Count(len(entry.Holders), "holder"), Count(len(entry.Waiters), "waiter"))
		if err := Table(out, contenders(entry, now)); err != nil {
			return err
		}
		for _, cycle := range entry.Cycles {
			fmt.Fprintf(out, "  %s (tokens %s): %s\n  Remedy: %s\n",
				cycleKind(cycle), ctl.Escape(strings.Join(cycle.Tokens, " ")), prose(cycle.Description), prose(cycle.Remedy))
		}
	}
	return out.Flush()
}

func contenders(entry ctl.Contention, now time.Time) [][]string {
	// The empty first column indents the table.
	table := [][]string{strings.Split(" TOKEN STATE MODE TIME RNAME SYSTEM JOB PID BLOCKED-BY ROOT-BLOCKER COMMAND", " ")}
	add := func(row ctl.Lock, root string) {
		table = append(table, []string{
			"", Cell(row.Token), Cell(row.State), Cell(row.Mode), age(row.Since, now), Cell(row.Name()),
			Cell(row.System), Cell(row.Job), pidCell(row), tokensCell(row.BlockedBy), Cell(root), commandCell(row),
		})
	}
	for _, holder := range entry.Holders {
		add(holder, "")
	}
	for _, waiter := range entry.Waiters {
		add(waiter.Lock, waiter.RootBlocker)
	}
	return table
}

func cycleKind(cycle ctl.Cycle) string {
	if cycle.Certain {
		return "Deadlock"
	}
	return "Suspected deadlock"
}

// prose makes a sentence from the daemon safe to print. The names in it are
// escaped already, and Escape would double their backslashes.
func prose(sentence string) string {
	parts := strings.Split(sentence, `\`)
	for i, part := range parts {
		parts[i] = ctl.Escape(part)
	}
	return strings.Join(parts, `\`)
}
