package lineage

import (
	"fmt"
	"io"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
)

// WriteText draws a tree from Up, or if down is set, one from Down.
func (f *File) WriteText(w io.Writer, down bool) error {
	d := drawing{verb: "made by"}
	if down {
		d.verb = "read by"
	}
	d.file(f, "", "")
	switch {
	case f.Jobs != nil:
	case down:
		d.WriteString("No job in the history read it and wrote a file that is still there.\n")
	case f.Writer == nil:
		d.WriteString("No job in the history made it, and dsfs does not remember its writer. To record one, run it under 'dsfs run'.\n")
	}
	_, err := io.WriteString(w, d.String())
	return err
}

type drawing struct {
	strings.Builder
	verb string
}

// branches returns what precedes the line of child i of n, and the lines beneath it.
func branches(indent string, i, n int) (first, rest string) {
	if i == n-1 {
		return indent + "`- ", indent + "   "
	}
	return indent + "|- ", indent + "|  "
}

func (d *drawing) line(prefix, subject string, notes []string) {
	if len(notes) > 0 {
		subject += "  (" + strings.Join(notes, "; ") + ")"
	}
	d.WriteString(prefix + subject + "\n")
}

func (d *drawing) file(f *File, prefix, indent string) {
	d.line(prefix, ctl.Quote(f.Path), f.notes())
	for i, j := range f.Jobs {
		first, rest := branches(indent, i, len(f.Jobs))
		d.line(first, d.verb+" job "+ctl.Quote(j.Name), j.notes())
		for k, next := range j.Files {
			prefix, indent := branches(rest, k, len(j.Files))
			d.file(next, prefix, indent)
		}
	}
}

const seeAbove = "see above"

func (f *File) notes() (notes []string) {
	switch {
	case f.Repeated:
		return []string{seeAbove}
	case strings.HasSuffix(f.Path, "/"):
		notes = append(notes, "some of its files")
	case f.Writer != nil:
		notes = append(notes, fmt.Sprintf("written by %s, user %d, %s", ctl.Quote(f.Writer.Program), f.Writer.UID, stamp(f.Writer.Time)))
	case !f.Modified.IsZero():
		notes = append(notes, "modified "+stamp(f.Modified))
	case f.Path != ctl.HiddenName:
		notes = append(notes, "gone")
	}
	if more := len(f.OlderThan) - 1; more > 0 {
		notes = append(notes, fmt.Sprintf("STALE: older than %s and %d more", ctl.Quote(f.OlderThan[0]), more))
	} else if more == 0 {
		notes = append(notes, "STALE: older than "+ctl.Quote(f.OlderThan[0]))
	}
	return notes
}

func (j *Job) notes() []string {
	notes := []string{fmt.Sprintf("user %d, ended %s", j.UID, stamp(j.Ended))}
	if j.Outcome != history.Normal {
		notes = append(notes, "FAILED")
	}
	if j.Repeated {
		notes = append(notes, seeAbove)
	}
	return notes
}

func stamp(t time.Time) string { return t.Local().Format(time.DateTime) }
