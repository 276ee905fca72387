package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"dsfs/internal/common/ctl"
)

// An Explanation says who waits, for whom, and what can be done about it.
type Explanation struct {
	Mount string `json:"mount"`
	// Waits has the longest wait first.
	Waits []Wait `json:"waits"`
	// Holds are the holds on the path, or those of the process.
	Holds []ctl.Lock `json:"holds"`
	// Incomplete is set if the path is a file that a crashed writer has left so.
	Incomplete *Incomplete `json:"incomplete,omitempty"`

	// idle is the sentence that says that nothing waits.
	idle string
	site site
	now  time.Time
}

// A Wait is one waiter, and what keeps it waiting.
type Wait struct {
	Waiter        ctl.Lock `json:"waiter"`
	WaitedSeconds float64  `json:"waited_seconds"`
	// Chain leads away from the waiter. Each waiter is blocked by the next
	// row, and each hold lasts as long as the next row waits.
	Chain []ctl.Lock `json:"chain"`
	// RootBlocker is the hold at the end of Chain, if its owner is not known to wait.
	RootBlocker *ctl.Lock `json:"root_blocker"`
	// Cycle is the deadlock that the waiter is in, or is stuck behind.
	Cycle    *ctl.Cycle `json:"cycle"`
	Remedies []string   `json:"remedies"`
}

// IsPID reports whether the subject of Why is a pid, and so not a path.
func IsPID(subject string) bool { return subject != "" && strings.Trim(subject, "0123456789") == "" }

// Why explains the waits for a path, or those of a process, a thread or their
// descendants. If subject is empty it explains every wait on the mount.
func Why(m *ctl.Mount, subject string) (*Explanation, error) {
	here, err := locate(m)
	if err != nil {
		return nil, err
	}
	entries, err := m.Contention()
	if err != nil {
		return nil, err
	}
	rows, err := m.Locks()
	if err != nil {
		return nil, err
	}
	e := &Explanation{Mount: m.Root, Holds: []ctl.Lock{}, site: here, now: time.Now()}
	chosen, err := e.choose(m, subject, rows)
	if err != nil {
		return nil, err
	}
	e.Waits = newGraph(entries).waits(chosen, here, e.now)
	if subject != "" {
		e.Holds = slices.DeleteFunc(chosen.of(rows), isWaiting)
	}
	return e, nil
}

func isWaiting(row ctl.Lock) bool { return row.State == ctl.StateWait }

// choose returns the filter for a subject, and words its idle sentence.
func (e *Explanation) choose(m *ctl.Mount, subject string, rows []ctl.Lock) (Filter, error) {
	switch {
	case subject == "":
		e.idle = fmt.Sprintf("Nothing waits on %s.", ctl.Quote(m.Root))
		return Paths(m)
	case IsPID(subject):
		e.idle = fmt.Sprintf("Pid %s waits for no enqueue on %s, and nor does any process that it started.", subject, ctl.Quote(m.Root))
		return e.site.process(subject, rows)
	}
	e.idle = fmt.Sprintf("Nothing waits for %s.", ctl.Quote(subject))
	name, err := m.Resolve(subject)
	if err != nil {
		return nil, err
	}
	switch _, err := m.Identify(name); {
	case err == nil:
		e.Incomplete = IncompleteAt(m, name)
	case errors.Is(err, syscall.ENOENT):
		e.idle += " There is no such file."
	case errors.Is(err, syscall.ETIMEDOUT):
		e.idle += " But the backing storage does not answer for it, so a program may be waiting for that."
	}
	return Paths(m, subject)
}
