package report

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
)

// A bar is a job on the timeline.
type bar struct {
	name, result, id, parent string
	// The job waited from began to granted, and ran from then until ended.
	began, granted, ended time.Time
}

// Timeline draws the jobs that a query chooses, each step below its job.
func Timeline(w io.Writer, m *ctl.Mount, q history.Query, width int) error {
	var bars []*bar
	q.Kinds = []history.Kind{history.KindJob}
	err := history.FetchEntries(m, q, func(e history.Entry) {
		if e.Item == "" {
			bars = append(bars, &bar{Cell(jobName(e)), result(e), e.ID, e.ParentID, e.Began(), e.Time.Add(-seconds(e.RanSeconds)), e.Time})
		}
	})
	if err != nil {
		return err
	}
	return drawTimeline(w, bars, width)
}

func drawTimeline(w io.Writer, bars []*bar, width int) error {
	out := bufio.NewWriter(w)
	if len(bars) == 0 {
		fmt.Fprintln(out, "No job in the history matches. To look further back: dsfs history --timeline --since 7d")
		return out.Flush()
	}
	const nameWidth, resultWidth, minCells = 20, 10, 2*len(time.Stamp) + 1
	slices.SortStableFunc(bars, func(a, b *bar) int { return a.began.Compare(b.began) })
	first := bars[0].began
	last := slices.MaxFunc(bars, func(a, b *bar) int { return a.ended.Compare(b.ended) }).ended
	cells := max(width-nameWidth-resultWidth-len(" || "), minCells)
	column := func(t time.Time) int {
		return max(0, min(int(float64(cells)*float64(t.Sub(first))/float64(max(last.Sub(first), 1))), cells-1))
	}

	fmt.Fprintf(out, "%*s  %-*s%s\n", nameWidth, "", cells-len(time.Stamp), first.Local().Format(time.Stamp), last.Local().Format(time.Stamp))
	known, steps := map[string]bool{}, map[string][]*bar{}
	for _, b := range bars {
		known[b.id] = true
	}
	for _, b := range bars {
		if !known[b.parent] {
			b.parent = ""
		}
		steps[b.parent] = append(steps[b.parent], b)
	}
	var draw func(parent, indent string)
	draw = func(parent, indent string) {
		own := steps[parent]
		delete(steps, parent) // a job with no id is not the parent of those with none
		for _, b := range own {
			row := bytes.Repeat([]byte{' '}, cells)
			for i := column(b.began); i <= column(b.ended); i++ {
				row[i] = '.'
				if i >= column(b.granted) && b.ended.After(b.granted) {
					row[i] = '#'
				}
			}
			name := []rune(indent + b.name)
			if len(name) > nameWidth {
				name = append(name[:nameWidth-1], '~')
			}
			fmt.Fprintf(out, "%-*s |%s| %s\n", nameWidth, string(name), row, b.result)
			draw(b.id, indent+"  ")
		}
	}
	draw("", "")
	fmt.Fprintf(out, "%s  . waiting  # running  %s in all\n", strings.Repeat(" ", nameWidth), Span(last.Sub(first)))
	return out.Flush()
}
