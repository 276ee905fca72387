package report

import (
	"fmt"
	"io"
	"time"

	"dsfs/internal/common/advice"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/mark"
)

// An Incomplete is a file that a crashed writer has left half written.
type Incomplete struct {
	// Time is when the write ended, and Cause says how.
	Time  time.Time `json:"time"`
	Cause string    `json:"cause"`
	// Readable is set if only jobs and maps refuse the file. It was new, or empty.
	Readable bool     `json:"readable"`
	Remedies []string `json:"remedies"`

	name string
}

// IncompleteAt describes a dataset if it is an incomplete file, and otherwise returns nil.
func IncompleteAt(m *ctl.Mount, name string) *Incomplete {
	found := mark.At(m.Path(name))
	if found == nil {
		return nil
	}
	in := &Incomplete{Time: found.Time, Cause: found.Cause(), Readable: !found.Emptied, name: name}
	in.Remedies = []string{"To mend it: " + mark.Remedies(m.Root, name)}
	for _, step := range advice.ForIncomplete(name, string(found.Program)).Steps(m.Root) {
		in.Remedies = append(in.Remedies, step.Purpose+": "+step.Command)
	}
	return in
}

func (in *Incomplete) writeText(out io.Writer) {
	effect := "Opening it to read fails with EOWNERDEAD (Owner died), and jobs and maps refuse it."
	if in.Readable {
		effect = "Programs can read it, but jobs and maps refuse it."
	}
	fmt.Fprintf(out, "%s is incomplete: at %s, %s.\n%s\nWhat to do:\n", ctl.Quote(in.name), in.Time.Local().Format(time.Stamp), in.Cause, effect)
	for _, remedy := range in.Remedies {
		fmt.Fprintln(out, " ", remedy)
	}
	fmt.Fprintln(out)
}
