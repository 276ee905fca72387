package txn

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A phase is how far a transaction has come.
type phase string

const (
	running phase = "running"
	// closing means that the transaction has succeeded, and is being flushed. If only
	// the daemon dies meanwhile, the next one finishes the flush.
	closing   phase = "closing"
	committed phase = "committed"
	undoing   phase = "undoing"
)

// errTaken means that the log no longer has the name that this system gave it.
var errTaken = errors.New("another system has taken over the transaction")

// A state is what the name of a transaction's log says.
type state struct {
	phase phase
	// system must bring the transaction to its end. It is empty outside a sysplex.
	system string
	// at is the index from which on all records have been undone, while undoing.
	at int64
	// step is being rolled back, and its records from stepAt on have been undone.
	step, stepAt int64
	// from and to bound the time, in nanoseconds, during which no daemon looked after
	// the transaction. A file that changed then was changed by an outsider.
	from, to int64
	// held is 1 if recovery could not end the transaction, and its system holds the names.
	held int64
	// ended is 1 once all that remains is to move saved content out of the journal.
	ended int64
}

type stateField struct {
	key   string
	value *int64
}

func (s *state) fields() []stateField {
	return []stateField{
		{"at", &s.at}, {"step", &s.step}, {"stepat", &s.stepAt},
		{"from", &s.from}, {"to", &s.to}, {"held", &s.held}, {"ended", &s.ended},
	}
}

// fileName returns a name such as "running@" or "undoing,at=7@host".
func (s state) fileName() string {
	parts := []string{string(s.phase)}
	for _, field := range s.fields() {
		if *field.value != 0 {
			parts = append(parts, field.key+"="+strconv.FormatInt(*field.value, 10))
		}
	}
	return strings.Join(parts, ",") + "@" + url.PathEscape(s.system)
}

func parseState(name string) (s state, err error) {
	text, system, _ := strings.Cut(name, "@")
	parts := strings.Split(text, ",")
	// A part that cannot be parsed fails the comparison at the end.
	s.phase = phase(parts[0])
	s.system, _ = url.PathUnescape(system)
	for _, field := range s.fields() {
		for _, part := range parts {
			if number, ok := strings.CutPrefix(part, field.key+"="); ok {
				*field.value, _ = strconv.ParseInt(number, 10, 64)
			}
		}
	}
	if s.fileName() != name || !slices.Contains([]phase{running, closing, committed, undoing}, s.phase) {
		return s, fmt.Errorf("%q is not the name of a log", name)
	}
	return s, nil
}

// setState renames the log. The caller has t.mu.
func (t *shared) setState(change func(*state)) error {
	next := t.state
	change(&next)
	t.journal.crashPoint()
	err := unix.Renameat(t.dir, t.state.fileName(), t.dir, next.fileName())
	if err == unix.ENOENT || err == unix.ESTALE {
		return errTaken
	} else if err != nil {
		return err
	}
	t.state = next
	t.journal.crashPoint()
	return nil
}
