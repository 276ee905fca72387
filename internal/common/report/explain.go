package report

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"dsfs/internal/common/ctl"
)

// maxListed is how many rows a list in an explanation names before it counts the rest.
const maxListed = 10

// maxCommand is how much of a command line a sentence can carry. The tables have more.
const maxCommand = 50

// WriteText writes the explanation in sentences. Of the waits that have one
// cause, it follows the longest and lists the others.
func (e *Explanation) WriteText(w io.Writer) error {
	out := bufio.NewWriter(w)
	if e.Incomplete != nil {
		e.Incomplete.writeText(out)
	}
	if len(e.Waits) == 0 {
		fmt.Fprintln(out, e.idle)
		list(out, e.Holds, func(hold ctl.Lock) string { return e.party(hold) + " " + e.doing(hold) })
	}
	for i, group := range byCause(e.Waits) {
		if i > 0 {
			fmt.Fprintln(out)
		}
		e.writeChain(out, group[0])
		if len(group) > 1 {
			fmt.Fprintln(out, "Waiting for the same reason:")
			list(out, group[1:], func(w Wait) string { return e.party(w.Waiter) + " " + e.doing(w.Waiter) })
		}
		fmt.Fprintln(out, "What to do:")
		for _, remedy := range group[0].Remedies {
			fmt.Fprintln(out, " ", remedy)
		}
	}
	return out.Flush()
}

func list[Item ctl.Lock | Wait](out io.Writer, items []Item, describe func(Item) string) {
	for _, item := range items[:min(len(items), maxListed)] {
		fmt.Fprintf(out, "  %s.\n", describe(item))
	}
	if len(items) > maxListed {
		fmt.Fprintf(out, "  ... and %d more, which --json lists.\n", len(items)-maxListed)
	}
}

// byCause groups waits by their root blocker or cycle, and keeps their order.
func byCause(waits []Wait) [][]Wait {
	type cause struct {
		root  string
		cycle *ctl.Cycle
	}
	var groups [][]Wait
	index := map[cause]int{}
	for _, w := range waits {
		key := cause{cycle: w.Cycle}
		if w.Cycle == nil && w.RootBlocker != nil {
			key.root = w.RootBlocker.Token
		}
		if _, ok := index[key]; !ok {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], w)
	}
	return groups
}

func (e *Explanation) writeChain(out io.Writer, w Wait) {
	fmt.Fprintln(out, sentence(e.party(w.Waiter)+" "+e.doing(w.Waiter)))
	previous := w.Waiter
	for _, row := range w.Chain {
		link := "It waits for"
		switch {
		case !isWaiting(previous):
			link = "That hold is kept open by"
		case isWaiting(row):
			link = "It is queued behind"
		}
		fmt.Fprintf(out, "  %s %s,\n    which %s.\n", link, e.party(row), e.doing(row))
		previous = row
	}
	switch {
	case w.Cycle != nil:
		fmt.Fprintln(out, sentence(cycleKind(*w.Cycle)+": "+prose(w.Cycle.Description)))
	case w.RootBlocker != nil:
		fmt.Fprintf(out, "The root blocker is %s.\n", e.party(*w.RootBlocker))
	}
}

// party names a row's owner.
func (e *Explanation) party(row ctl.Lock) string {
	party := fmt.Sprintf("pid %d", row.PID)
	if isThread(row) {
		party = fmt.Sprintf("thread %d of %s", row.TID, party)
	}
	if row.Command != "" {
		party += " (" + brief(row.Command) + ")"
	}
	if row.Job != "" {
		party += " in job " + ctl.Quote(row.Job)
	}
	return party + e.site.where(row)
}

// doing says what a row holds or waits for, as a predicate.
func (e *Explanation) doing(row ctl.Lock) string {
	resource := row.Resource()
	if row.RName == ctl.HiddenName {
		resource = "a resource that you may not see"
	}
	how := fmt.Sprintf("(%s, token %s)", ctl.Escape(row.Mode), ctl.Quote(row.Token))
	if isWaiting(row) {
		return fmt.Sprintf("has waited %s for %s %s", age(row.Since, e.now), resource, how)
	}
	return fmt.Sprintf("has held %s for %s %s", resource, age(row.Since, e.now), how)
}

// sentence gives a clause its capital and its full stop.
func sentence(clause string) string {
	_, first := utf8.DecodeRuneInString(clause)
	return strings.ToUpper(clause[:first]) + strings.TrimSuffix(clause[first:], ".") + "."
}
