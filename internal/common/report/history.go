package report

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
)

// historyRow has columns of fixed width, so that a long history can be streamed.
const historyRow = "%-15s  %-10s  %-10s  %-6s  %-6s  %s"

var historyHeader = fmt.Sprintf(historyRow, "ENDED", "KIND", "RESULT", "WAITED", "RAN", "NAME")

// History writes every entry that a query chooses, oldest first.
func History(w io.Writer, m *ctl.Mount, q history.Query) error {
	status, err := m.Status()
	if err != nil {
		return err
	}
	out, empty := bufio.NewWriter(w), true
	err = history.FetchEntries(m, q, func(e history.Entry) {
		if empty {
			fmt.Fprintln(out, historyHeader)
		}
		empty = false
		fmt.Fprintln(out, strings.Join(entryLines(e, status["system"]), "\n"))
	})
	if err != nil {
		return err
	}
	if empty {
		fmt.Fprintln(out, "Nothing in the history matches.")
	}
	return out.Flush()
}

// entryLines returns an entry's row, and below it the notes that explain it. It
// names the entry's system unless that is here.
func entryLines(e history.Entry, here string) []string {
	name, waited, ran := entryName(e), None, None
	if e.System != here {
		name += " on " + ctl.Quote(e.System)
	}
	if e.WaitedSeconds >= 0.1 {
		waited = Span(seconds(e.WaitedSeconds))
	}
	if e.Job != nil && e.Outcome != history.Refused {
		ran = Span(seconds(e.RanSeconds))
	}
	lines := []string{fmt.Sprintf(historyRow, e.Time.Local().Format(time.Stamp), Cell(string(e.Kind)), result(e), waited, ran, name)}
	for _, note := range []string{ctl.Escape(e.Detail), changeNote(e), waitNote(e), countNote(e)} {
		if note != "" {
			lines = append(lines, "    "+note)
		}
	}
	return lines
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func entryName(e history.Entry) string {
	switch {
	case e.Job == nil:
		return Cell(cmp.Or(e.Path, e.Enqueue))
	case e.Parent != "" && !strings.HasPrefix(e.Name, e.Parent+"/"):
		return Cell(e.Parent + "/" + jobName(e))
	}
	return Cell(jobName(e))
}

func jobName(e history.Entry) string { return cmp.Or(e.Name, history.Program(e.Command)) }

func result(e history.Entry) string {
	switch {
	case e.Job == nil:
		return Cell(cmp.Or(e.Ended, e.Evidence, map[history.Kind]string{history.KindWait: "granted", history.KindDeadlock: "refused"}[e.Kind]))
	case e.Skipped:
		return "skipped"
	case e.Outcome == history.Normal && e.Exit > 0:
		return fmt.Sprint("ok ", e.Exit)
	case e.Outcome == history.Normal:
		return "ok"
	case e.Outcome == history.Abnormal && e.Exit > 0:
		return fmt.Sprint("FAILED ", e.Exit)
	case e.Outcome == history.Abnormal:
		return "FAILED"
	}
	return Cell(strings.ToUpper(string(e.Outcome)))
}

// countNote says how many things an entry stands for, or which item.
func countNote(e history.Entry) string {
	switch {
	case e.Repeats > 0:
		return fmt.Sprintf("and %d more like it", e.Repeats)
	case e.Job == nil:
		return ""
	case e.Item != "":
		return "item " + brief(e.Item)
	case e.Items > 0 && e.Detail == "":
		return fmt.Sprintf("%s, %d failed", Count(e.Items, "item"), e.FailedItems)
	}
	return ""
}

// changeNote says what a job's dispositions took away.
func changeNote(e history.Entry) string {
	if e.Job == nil {
		return ""
	}
	var clauses []string
	if e.RolledBack {
		clauses = append(clauses, "rolled back")
	}
	for _, change := range [][2]string{{"delete", "deleted"}, {"restore", "restored"}, {"set-aside", "set aside"}, {"failed", "could not dispose of"}} {
		var names []string
		for _, d := range e.Datasets {
			if d.Disposition == change[0] && d.Name != "" {
				names = append(names, ctl.Quote(d.Name))
			}
		}
		if len(names) > 0 {
			clauses = append(clauses, change[1]+" "+someOf(names))
		}
	}
	return strings.Join(clauses, "; ")
}

// someOf lists the first few of some words, and counts the rest.
func someOf(words []string) string {
	const most = 3
	if len(words) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(words[:most], ", "), len(words)-most)
	}
	return strings.Join(words, ", ")
}

// waitNote says who was in the way.
func waitNote(e history.Entry) string {
	if e.Job != nil && e.Outcome != history.Refused && e.WaitedSeconds < history.MinWait.Seconds() {
		return ""
	}
	var note string
	if e.Job == nil {
		note = who(e.InJob, e.PID, e.Command) + " "
	}
	if len(e.BlockedBy) == 0 {
		return strings.TrimSpace(note)
	}
	b, verb, had := firstHolder(e.BlockedBy), "waited for ", "held"
	if e.Kind == history.KindObserved || e.Kind == history.KindDeadlock || e.Job != nil && e.WaitedSeconds < 0.1 {
		verb = "would have waited for "
	}
	if b.Queued {
		had = "was queued for"
	}
	note += verb + who(b.Job, b.PID, b.Command)
	if b.System != e.System {
		note += " on " + ctl.Quote(b.System)
	}
	if b.Path != "" && b.Path != e.Path {
		note += ", which " + had + " " + ctl.Quote(b.Path)
	}
	return note
}

// firstHolder prefers a hold to a waiter that was ahead in the queue.
func firstHolder(blockers []history.Blocker) history.Blocker {
	return blockers[max(0, slices.IndexFunc(blockers, func(b history.Blocker) bool { return !b.Queued }))]
}

func who(job string, pid int, command string) string {
	if job != "" {
		return fmt.Sprintf("job %s (%s)", ctl.Quote(job), brief(command))
	}
	return fmt.Sprintf("pid %d (%s)", pid, brief(command))
}

// brief escapes a command line, and cuts it to fit in a sentence.
func brief(command string) string {
	text := []rune(ctl.Escape(command))
	if len(text) > maxCommand {
		return string(text[:maxCommand]) + "..."
	}
	return string(text)
}
