package report

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"dsfs/internal/common/advice"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/rules"
)

// A Review is what the history says of the conflicts on a mount.
type Review struct {
	Mount string `json:"mount"`
	// Findings has those that need a rule first, and then the most frequent.
	Findings []*Finding `json:"findings"`

	observing bool
}

// A Finding is the conflicts that have one cause and one remedy.
type Finding struct {
	Cause  advice.Cause `json:"cause"`
	Reason string       `json:"reason"`
	// Paths, Holders and Waiters have the first few files and programs.
	Paths   []string `json:"paths"`
	Holders []string `json:"holders"`
	Waiters []string `json:"waiters"`
	// Counts has the number of entries of each kind.
	Counts         map[history.Kind]int `json:"counts"`
	LongestSeconds float64              `json:"longest_wait_seconds"`
	// Command adds the rule. It is empty if none is needed, or if InForce is set.
	Command string `json:"command"`
	InForce bool   `json:"in_force"`

	advice advice.Advice
	total  int
}

// Advise reviews the history from a time onwards.
func Advise(m *ctl.Mount, since time.Time) (*Review, error) {
	status, err := m.Status()
	if err != nil {
		return nil, err
	}
	inForce, err := rulesInForce(m)
	if err != nil {
		return nil, err
	}
	found := findings{}
	err = history.Fetch(m, history.Query{Since: since}, func(lines []byte) error {
		for line := range bytes.Lines(lines) {
			if g := history.GlanceAt(line); g.Kind == history.KindJob && g.WaitedSeconds < history.MinWait.Seconds() {
				continue
			}
			if e, err := history.Decode(line); err == nil {
				found.add(e)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &Review{Mount: m.Root, Findings: found.ranked(m.Root, inForce), observing: status["on_contention"] == rules.ContentionObserve.String()}, nil
}

func rulesInForce(m *ctl.Mount) (*rules.Set, error) {
	rows, err := m.Rules()
	var all []rules.Rule
	for _, row := range rows {
		if r, err := rules.Parse(row.Kind, row.Pattern()); err == nil {
			all = append(all, r)
		}
	}
	return rules.NewSet(all...), err
}

// findings are keyed by their rule or, if they have none, by their cause and file.
type findings map[string]*Finding

func (all findings) add(e history.Entry) {
	if e.Kind == history.KindIncomplete && e.Path != ctl.HiddenName {
		all.count(e, advice.ForIncomplete(e.Path, e.Command), e.Command, "")
	}
	if len(e.BlockedBy) == 0 {
		return
	}
	holder := firstHolder(e.BlockedBy)
	if e.Job != nil { // it waited before it ran, and for whichever dataset was held
		e.Kind, e.Time, e.Path = history.KindWait, e.Time.Add(-seconds(e.RanSeconds)), holder.Path
	}
	if e.Path == "" { // no rule applies to a named enqueue
		return
	}
	// Of several holders, one that will never finish matters most.
	a := advice.For(advice.Conflict{WaiterMode: e.Mode, Holder: holder, At: e.Time})
	for _, b := range e.BlockedBy[1:] {
		if other := advice.For(advice.Conflict{WaiterMode: e.Mode, Holder: b, At: e.Time}); other.Endless() && !a.Endless() {
			holder, a = b, other
		}
	}
	if e.Kind == history.KindSelfWait && a.Cause == advice.HalfWritten {
		return // the reader is part of the writer's own work, so neither a wait nor a rule would keep it out
	}
	all.count(e, a, holder.Command, e.Command)
}

// count adds an entry to the finding for its advice. holder and waiter are commands.
func (all findings) count(e history.Entry, a advice.Advice, holder, waiter string) {
	key := cmp.Or(a.Command(""), string(a.Cause)+" "+e.Path)
	f := all[key]
	if f == nil {
		f = &Finding{Cause: a.Cause, Reason: a.Reason(), Waiters: []string{}, Counts: map[history.Kind]int{}, advice: a}
		all[key] = f
	}
	note := func(list *[]string, item string) {
		if len(*list) < maxListed && !slices.Contains(*list, item) {
			*list = append(*list, item)
		}
	}
	note(&f.Paths, cmp.Or(a.Path, e.Path))
	note(&f.Holders, strings.TrimSuffix(history.Program(holder), ":"))
	if waiter != "" {
		note(&f.Waiters, strings.TrimSuffix(history.Program(waiter), ":"))
	}
	if a.Cause == advice.Crashed { // the same rule may suit a lesser cause too
		f.Cause, f.Reason, f.advice = a.Cause, a.Reason(), a
	}
	f.Counts[e.Kind] += 1 + e.Repeats
	f.total += 1 + e.Repeats
	f.LongestSeconds = max(f.LongestSeconds, e.WaitedSeconds)
}

func (all findings) ranked(root string, inForce *rules.Set) []*Finding {
	// A file that must be exempt gets no other advice, even if a young hold on it
	// looked like some other case.
	var exempt []rules.Rule
	for _, f := range all {
		for _, glob := range f.advice.Globs {
			if f.advice.Kind == rules.Exempt {
				exempt = append(exempt, rules.Rule{Kind: rules.Exempt, Glob: glob})
			}
		}
	}
	advised, ranked := rules.NewSet(exempt...), []*Finding{}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		f, a := all[key], all[key].advice
		hasRule := len(a.Globs) > 0
		covered := func(s *rules.Set, kind rules.Kind) bool {
			return !slices.ContainsFunc(f.Paths, func(name string) bool { return !s.Match(kind, name) })
		}
		if (!hasRule || a.Kind != rules.Exempt) && covered(advised, rules.Exempt) {
			continue
		}
		f.InForce = covered(inForce, rules.Exempt) || hasRule && covered(inForce, a.Kind)
		if !f.InForce {
			f.Command = a.Command(root)
		}
		ranked = append(ranked, f)
	}
	slices.SortStableFunc(ranked, func(a, b *Finding) int { return cmp.Or(a.urgency()-b.urgency(), b.total-a.total) })
	return ranked
}

// The headings of a review, in order of urgency.
var headings = []string{
	"Waits that may never end, unless you act",
	"Files that a crash left incomplete",
	"Overlaps that waiting prevents",
	"Already covered by a rule",
}

func (f *Finding) urgency() int {
	switch {
	case f.InForce:
		return 3
	case f.Cause == advice.Ordinary || f.Cause == advice.HalfWritten:
		return 2
	case f.Cause == advice.Crashed:
		return 1
	}
	return 0
}

// WriteText writes the review. Each command is alone on its line.
func (r *Review) WriteText(w io.Writer) error {
	// maxOverlaps keeps a busy directory's ordinary turns from burying the rest.
	const maxOverlaps = 30
	out := bufio.NewWriter(w)
	if len(r.Findings) == 0 {
		fmt.Fprintln(out, "The history has no overlap or long wait, so no rule is needed.")
	}
	for urgency, heading := range headings {
		group := slices.DeleteFunc(slices.Clone(r.Findings), func(f *Finding) bool { return f.urgency() != urgency })
		if len(group) > 0 {
			fmt.Fprintf(out, "%s:\n\n", heading)
		}
		for i, f := range group {
			if urgency > 0 && i == maxOverlaps {
				fmt.Fprintf(out, "... and %d more, which --json lists.\n\n", len(group)-i)
				break
			}
			f.writeText(out, r.Mount)
		}
	}
	if r.observing {
		fmt.Fprintf(out, "Nothing waits while the mount only observes. To begin locking:\n    dsfs set --on-contention wait --mount %s\n", ctl.ShellWord(r.Mount))
	}
	return out.Flush()
}

func (f *Finding) writeText(out io.Writer, root string) {
	quoted := func(words []string) string {
		words = slices.Clone(words)
		for i, word := range words {
			words[i] = ctl.Quote(word)
		}
		return someOf(words)
	}
	var counts []string
	for _, kind := range slices.Sorted(maps.Keys(f.Counts)) {
		noun := map[history.Kind]string{history.KindObserved: "observed overlap", history.KindIncomplete: "incomplete write"}[kind]
		counts = append(counts, Count(f.Counts[kind], cmp.Or(noun, string(kind))))
	}
	if f.LongestSeconds >= history.MinWait.Seconds() {
		counts = append(counts, "the longest "+Span(seconds(f.LongestSeconds)))
	}
	parties := "Written by " + quoted(f.Holders)
	if len(f.Waiters) > 0 {
		parties = fmt.Sprintf("Held by %s, wanted by %s", quoted(f.Holders), quoted(f.Waiters))
	}
	fmt.Fprintf(out, "%s: %s. %s.\n", quoted(f.Paths), strings.Join(counts, ", "), parties)
	if !f.InForce {
		fmt.Fprintf(out, "  %s\n", f.Reason)
		for _, step := range f.advice.Steps(root) {
			fmt.Fprintf(out, "  %s:\n    %s\n", step.Purpose, step.Command)
		}
	}
	fmt.Fprintln(out)
}
