package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
)

// A frame is one picture of the live view.
type frame struct {
	mount string
	site  site
	rows  []ctl.Lock
	now   time.Time
}

// lines draws the frame in at most height lines of at most width characters.
func (f frame) lines(width, height int) []string {
	waiters, holds := f.ranked()
	title := fmt.Sprintf("%s  %s, %s  (q quits)  %s", f.now.Format(time.TimeOnly),
		Count(len(waiters), "waiter"), Count(len(holds), "hold"), ctl.Quote(f.mount))

	room := max(height-2, 0) // under the title and the header
	if len(f.rows) > room {
		room = max(room-1, 0) // for the count of the rest
		// However long the queue, the holds that cause it stay in sight.
		waiters = waiters[:min(len(waiters), room-min(len(holds), room/3))]
		holds = holds[:min(len(holds), room-len(waiters))]
	}
	table := [][]string{strings.Fields("TIME STATE MODE TOKEN BLOCKED-BY PID RESOURCE COMMAND")}
	for _, row := range slices.Concat(waiters, holds) {
		who := commandCell(row)
		if row.Job != "" {
			who = "job " + ctl.Quote(row.Job) + ": " + who
		}
		pid := pidCell(row)
		if row.System != f.site.system {
			pid += "@" + ctl.Quote(row.System)
		}
		table = append(table, []string{
			age(row.Since, f.now), Cell(row.State), Cell(row.Mode), Cell(row.Token), tokensCell(row.BlockedBy),
			pid, keepEnd(row.Resource(), min(width/3, maxColumn)), who,
		})
	}
	var text strings.Builder
	fmt.Fprintln(&text, title)
	_ = Table(&text, table) // a Builder takes every write
	if rest := len(f.rows) - len(waiters) - len(holds); rest > 0 {
		fmt.Fprintf(&text, "... and %d more\n", rest)
	}
	var lines []string
	for line := range strings.Lines(text.String()) {
		lines = append(lines, fmt.Sprintf("%.*s", width, strings.TrimSuffix(line, "\n")))
	}
	return lines[:min(len(lines), height)]
}

// ranked returns the waiters, longest wait first, and the holds: those in a
// waiter's way and then the others, oldest first.
func (f frame) ranked() (waiters, holds []ctl.Lock) {
	blocks := map[string]bool{}
	for _, row := range f.rows {
		for _, token := range row.BlockedBy {
			blocks[token] = true
		}
	}
	var harmless []ctl.Lock
	for _, row := range slices.SortedStableFunc(slices.Values(f.rows), func(a, b ctl.Lock) int { return a.Since.Compare(b.Since) }) {
		switch {
		case isWaiting(row):
			waiters = append(waiters, row)
		case blocks[row.Token]:
			holds = append(holds, row)
		default:
			harmless = append(harmless, row)
		}
	}
	return waiters, append(holds, harmless...)
}

// keepEnd shortens a name to width characters. Its end is what tells it from
// its neighbours.
func keepEnd(name string, width int) string {
	const dots = "..."
	runes := []rune(name)
	if len(runes) <= width || width <= len(dots) {
		return name
	}
	return dots + string(runes[len(runes)-width+len(dots):])
}
