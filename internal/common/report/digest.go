package report

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
)

// Recent is how far back the views of the history go that are given no filter.
const Recent = 24 * time.Hour

// Digest writes the recent history on one screen. If that cannot show all, it
// keeps the failures, then the longest waits, then the latest of the rest.
func Digest(w io.Writer, m *ctl.Mount, now time.Time, screen Size) error {
	status, err := m.Status()
	if err != nil {
		return err
	}
	d := digest{system: status["system"], room: screen.Height, kinds: map[history.Kind]int{}}
	err = history.Fetch(m, history.Query{Since: now.Add(-Recent)}, func(lines []byte) error {
		for line := range bytes.Lines(lines) {
			d.add(line)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return d.write(w, screen)
}

// A Size is that of a screen, in characters.
type Size struct{ Width, Height int }

// The ranks of an entry's claim to a place on the screen.
const (
	rankFailed = iota
	rankLate
	rankItem
	rankOther
	ranks
)

type digest struct {
	system string
	// room is the most entries that could be shown.
	room              int
	total, failedJobs int
	kinds             map[history.Kind]int
	// best has the leading entries of each rank, the weakest first.
	best [ranks][]candidate
}

type candidate struct {
	// order is the entry's place in the history, and weight its claim within its rank.
	order  int
	weight float64
	line   []byte
}

func (d *digest) add(line []byte) {
	g := history.GlanceAt(line)
	d.total++
	rank, weight := rankOther, float64(d.total)
	switch {
	case g.Item:
		rank = rankItem
	case g.Failed:
		rank = rankFailed
	case g.WaitedSeconds >= history.MinWait.Seconds():
		rank, weight = rankLate, g.WaitedSeconds
	}
	if !g.Item {
		d.kinds[g.Kind] += 1 + g.Repeats
	}
	if rank == rankFailed && g.Kind == history.KindJob {
		d.failedJobs++
	}
	best, spare := d.best[rank], []byte(nil)
	if len(best) >= d.room {
		if weight < best[0].weight {
			return
		}
		best, spare = best[1:], best[0].line[:0]
	}
	at, _ := slices.BinarySearchFunc(best, weight, func(c candidate, weight float64) int { return cmp.Compare(c.weight, weight) })
	d.best[rank] = slices.Insert(best, at, candidate{d.total, weight, append(spare, line...)})
}

func (d *digest) summary() string {
	parts := []string{fmt.Sprintf("%s (%d failed)", Count(d.kinds[history.KindJob], "job"), d.failedJobs)}
	for _, k := range []struct {
		kind history.Kind
		noun string
	}{
		{history.KindWait, "long wait"}, {history.KindSelfWait, "self-wait"}, {history.KindDeadlock, "deadlock"},
		{history.KindUndone, "undone write"}, {history.KindIncomplete, "incomplete file"}, {history.KindObserved, "observed overlap"},
	} {
		if d.kinds[k.kind] > 0 {
			parts = append(parts, Count(d.kinds[k.kind], k.noun))
		}
	}
	return "In the last 24 hours: " + strings.Join(parts, ", ") + "."
}

func (d *digest) write(w io.Writer, screen Size) error {
	if d.total == 0 {
		_, err := fmt.Fprintln(w, "Nothing in the last 24 hours. To look further back: dsfs history --since 7d")
		return err
	}
	const footer = "... and %d more. To see all: dsfs history --since 24h"
	height := func(lines ...string) (n int) {
		for _, line := range lines {
			n += (len(line) + screen.Width - 1) / screen.Width
		}
		return n
	}
	room := screen.Height - height(d.summary(), historyHeader, footer, "the prompt")
	var shown []candidate
	for _, best := range d.best {
		for _, c := range slices.Backward(best) {
			e, err := history.Decode(c.line)
			if err != nil {
				continue
			}
			lines := entryLines(e, d.system)
			room -= height(lines...)
			if room >= 0 || shown == nil {
				c.line = []byte(strings.Join(lines, "\n"))
				shown = append(shown, c)
			}
		}
	}
	slices.SortFunc(shown, func(a, b candidate) int { return a.order - b.order })
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "%s\n%s\n", d.summary(), historyHeader)
	for _, c := range shown {
		fmt.Fprintf(out, "%s\n", c.line)
	}
	if len(shown) < d.total {
		fmt.Fprintf(out, footer+"\n", d.total-len(shown))
	}
	return out.Flush()
}
