// Package advice recognizes why one program is in another's way, and gives the
// rule that suits the case. It judges by names and modes alone, so 'dsfs why',
// the daemon's log and 'dsfs advise' all say the same.
package advice

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/rules"
)

// A Cause is a kind of conflict.
type Cause string

// The causes. Ordinary is any conflict that needs no rule.
const (
	Ordinary Cause = "ordinary"
	Database Cause = "database"
	OwnHold  Cause = "own-hold"
	Viewer   Cause = "viewer"
	LiveLog  Cause = "live-log"
	KeptOpen Cause = "kept-open"
	// HalfWritten is a reader that came while a file was being written.
	HalfWritten Cause = "half-written"
	// Crashed is a writer that left a file incomplete.
	Crashed Cause = "crashed"
)

const (
	// longAppend is how long a file is open for appending before it counts as a log.
	longAppend = 5 * time.Second
	// longHold is how long any file is open before its holder counts as a server.
	longHold = time.Hour
)

// A Conflict is a waiter and the hold in its way.
type Conflict struct {
	// WaiterMode is SHR or OLD.
	WaiterMode string
	Holder     history.Blocker
	// At is when the hold was last seen.
	At time.Time
}

// Between returns the conflict of two rows of the lock table. local says that the
// waiter's pid can be looked up here, to learn whether the holder is its ancestor.
func Between(waiter, holder ctl.Lock, local bool, now time.Time) Conflict {
	c := Conflict{WaiterMode: waiter.Mode, Holder: history.BlockerOf(holder), At: now}
	c.Holder.Own = holder.PID > 0 && holder.System == waiter.System && (holder.PID == waiter.PID ||
		local && slices.ContainsFunc(proc.Lineage(waiter.PID), func(id proc.ID) bool { return id.PID == holder.PID }))
	return c
}

// Advice is what to do about a conflict.
type Advice struct {
	Cause Cause
	// Path is the dataset that was held.
	Path string
	// Kind and Globs are the rule that suits the case, if Globs has any.
	Kind  rules.Kind
	Globs []string
	// program is the holder's.
	program string
}

// For returns the advice on a conflict.
func For(c Conflict) Advice {
	h := c.Holder
	a := Advice{Cause: Ordinary, Path: h.Path, program: strings.TrimSuffix(history.Program(h.Command), ":")}
	if h.Path == "" || h.Path == ctl.HiddenName || h.Queued || h.Declared {
		return a
	}
	with := func(cause Cause, kind rules.Kind, globs ...string) Advice {
		a.Cause, a.Kind, a.Globs = cause, kind, globs
		return a
	}
	writes, held := h.Mode == "OLD", c.At.Sub(h.Since)
	uploads, copies := slices.Contains(uploaders, a.program), slices.Contains(copiers, a.program)
	isLog := logName().MatchString(h.Path)
	appendsToLog := writes && isLog && h.Append
	server, isServer := servers[a.program]
	switch {
	case writes && isServer && !appendsToLog:
		return with(Database, rules.Exempt, treeGlob(dataDirectory(h.Path, server)))
	case writes && !uploads && !copies && (a.program == "sqlite3" || embeddedDatabase().MatchString(h.Path)):
		name := exactGlob(databaseCompanion().ReplaceAllString(h.Path, ""))
		return with(Database, rules.Exempt, name, name+"-{wal,shm,journal}")
	case h.Own && !appendsToLog:
		return with(OwnHold, rules.Process, seriesGlob(h.Path))
	case !writes && slices.Contains(viewers, a.program):
		if isLog {
			return with(Viewer, rules.Exempt, logGlobs(h.Path)...)
		}
		return with(Viewer, rules.Exempt)
	case writes && !uploads && !copies && (isLog || h.Append && held >= longAppend):
		return with(LiveLog, rules.Exempt, logGlobs(h.Path)...)
	case writes && uploads:
		return with(HalfWritten, rules.Upload, seriesGlob(h.Path))
	case !copies && held >= longHold:
		return with(KeptOpen, rules.Exempt, exactGlob(h.Path))
	case writes && c.WaiterMode == "SHR" && !h.Append:
		return with(HalfWritten, rules.Whole, seriesGlob(h.Path))
	}
	return a
}

// ForIncomplete returns the advice on a dataset that a program's crash has left incomplete.
func ForIncomplete(name, program string) Advice {
	return Advice{Cause: Crashed, Path: name, Kind: rules.Whole, Globs: []string{seriesGlob(name)}, program: program}
}

// Endless reports whether the holder is not expected to finish by itself.
func (a Advice) Endless() bool {
	return a.Cause == Database || a.Cause == Viewer || a.Cause == LiveLog || a.Cause == OwnHold
}

// Command returns the command that adds the rule to the mount at root, if there is a rule.
func (a Advice) Command(root string) string {
	if len(a.Globs) == 0 {
		return ""
	}
	words := []string{"dsfs", "rule", "add", a.Kind.String()}
	for _, glob := range a.Globs {
		if strings.HasPrefix(glob, "-") { // or it would be taken for a flag
			glob = "./" + glob
		}
		words = append(words, ctl.ShellWord(glob))
	}
	return strings.Join(append(words, "--mount", ctl.ShellWord(root)), " ")
}

// Reason says in a sentence what the case is.
func (a Advice) Reason() string {
	name, program := ctl.Quote(a.Path), ctl.Quote(a.program)
	switch a.Cause {
	case Database:
		return fmt.Sprintf("%s looks like part of a database, which %s keeps open and locks for itself.", name, program)
	case OwnHold:
		return fmt.Sprintf("%s may be waiting for itself: its own process, or one that it started, opens %s while it has that open.", program, name)
	case Viewer:
		return fmt.Sprintf("%s keeps %s open for as long as it shows it, which holds up every writer.", program, name)
	case LiveLog:
		return fmt.Sprintf("%s looks like a live log, which %s keeps open for as long as it runs.", name, program)
	case KeptOpen:
		return fmt.Sprintf("%s has kept %s open for over an hour, and may never close it.", program, name)
	case Crashed:
		return fmt.Sprintf("%s crashed while it was writing %s, and left it incomplete.", program, name)
	case HalfWritten:
		return fmt.Sprintf("%s was wanted while %s was still writing it.", name, program)
	}
	return "These programs need the same file, and take turns."
}

// A Step is something to do, and the command that does it.
type Step struct{ Purpose, Command string }

// Steps returns what to do on the mount at root, the best first.
func (a Advice) Steps(root string) []Step {
	peek := ctl.ShellWord(path.Join(root, ctl.Dir, "peek", a.Path))
	var steps []Step
	if a.Cause == Viewer {
		steps = append(steps, Step{"Quit it, and view the file with no enqueue", cmp.Or(map[string]string{"tail": "tail -F"}[a.program], ctl.ShellWord(a.program)) + " " + peek})
	}
	if command := a.Command(root); command != "" {
		steps = append(steps, Step{purposes[a.Cause], command})
	}
	if a.Cause == LiveLog {
		steps = append(steps, Step{"Or only to read it", "tail -F " + peek})
	}
	return steps
}

var purposes = map[Cause]string{
	Database:    "To leave the locking to the database",
	OwnHold:     "If it cannot go on without that, let a process and its descendants share their holds",
	Viewer:      "Or, to stop locking this log",
	LiveLog:     "To let others read and rotate it",
	KeptOpen:    "If others may safely use it meanwhile",
	Crashed:     "To keep the old content when a write fails",
	HalfWritten: "Waiting cures that. To also hide it until it is complete, and undo a write that fails",
}

// Remedies returns the sentences that say how to end a wait. There are none
// where the wait is what dsfs is for.
func (a Advice) Remedies(root string) []string {
	if a.Cause == Ordinary || a.Cause == HalfWritten {
		return nil
	}
	remedies := []string{a.Reason()}
	for _, step := range a.Steps(root) {
		remedies = append(remedies, step.Purpose+": "+step.Command)
	}
	return remedies
}
