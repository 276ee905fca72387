// Package report explains a mount's lock tables to people: as text tables, as
// a live view, and in sentences that say why a program waits.
package report

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"
)

// maxColumn is the widest that a column grows. A longer cell is printed whole
// and shifts only its own row, so that one long name does not pad every other.
const maxColumn = 40

// None fills an empty cell, so that every row has every field.
const None = "-"

// Table aligns rows of cells, which must already be escaped.
func Table(w io.Writer, rows [][]string) error {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			if n := utf8.RuneCountInString(cell); n <= maxColumn {
				widths[i] = max(widths[i], n)
			}
		}
	}
	out := bufio.NewWriter(w)
	var line strings.Builder
	for _, row := range rows {
		line.Reset()
		last := len(row) - 1
		for i, cell := range row[:last] {
			fmt.Fprintf(&line, "%-*s  ", widths[i], cell)
		}
		fmt.Fprintln(out, line.String()+row[last])
	}
	return out.Flush()
}

// age returns the time since a moment, which by another host's clock may be ahead.
func age(since, now time.Time) string { return Span(max(now.Sub(since), 0)) }

// Span returns a duration in its two largest units.
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Truncate(100*time.Millisecond).Seconds())
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%02dh", d/day, d%day/time.Hour)
}

// Count returns a number with its noun.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
