package verdict

import (
	"errors"
	"slices"
	"syscall"
)

// answerers are the programs for which status 1 is an answer, and no failure.
var answerers = []string{"grep", "egrep", "fgrep", "zgrep", "diff", "cmp", "test", "[", "expr"}

// nobody is the pid of no process, not even of one that cannot be seen.
const nobody = -1

// A tally is what has been seen of a whole write, and the rules that judge it.
type tally struct {
	// upload is set if the writer must close the file before it exits.
	upload bool
	opener int
	// writers has the last process that wrote and then its ancestors, or is empty.
	writers []int
	// answered has the ancestors of one of the answerers, if that was the last to use
	// the file. A script that ends with it passes on its status.
	answered []int

	// lost is the error with which some data was not stored. Nothing makes up for it.
	lost error
	// fatal is a failure that stands, and failure one that a later write forgives.
	fatal, failure string
	// leftOpen is set if the writer has exited without closing the file.
	leftOpen bool
	// used is set once a program has written or closed the file. If its opener is
	// killed within open(2), the kernel reports only the release.
	used bool
}

// wrote notes that a process has gone on writing. So a script that handles a command's
// failure succeeds.
func (t *tally) wrote(line []int) {
	t.writers, t.answered, t.failure, t.used = line, nil, "", true
}

func (t *tally) wroteLast(pid int) bool { return len(t.writers) > 0 && t.writers[0] == pid }

// isWriter is false for a process that has only inherited the file.
func (t *tally) isWriter(pid int) bool { return pid == t.opener || t.wroteLast(pid) }

// answers reports whether a closer's status 1 would be an answer.
func (c closer) answers() bool { return slices.Contains(answerers, c.name) }

// closed notes a close. If the closer answers, line has it and its ancestors.
func (t *tally) closed(c closer, line []int) {
	t.used = true
	if t.isWriter(c.pid) {
		t.leftOpen = c.Exiting && !c.stdout
	}
	if c.answers() {
		t.answered = line
	} else if !slices.Contains(t.answered, c.pid) {
		t.answered = nil
	}
	if !t.abnormal(c) {
		return
	}
	// When a script is killed, the command that it was running may go on writing,
	// but the rest of the script never will.
	if c.pid == t.opener && c.Status.Signaled() {
		t.fail(c.String())
	}
	if t.failsWithItOpen(c) {
		t.failure = c.String()
	}
}

// failsWithItOpen reports whether the write fails with a process that has ended
// abnormally, and had the file open.
func (t *tally) failsWithItOpen(c closer) bool {
	switch {
	case c.pid == t.opener, slices.Contains(t.writers, c.pid):
		return true
	case !c.stdout:
		return false
	case c.forked: // a pool stops its idle workers with SIGTERM, and a failed spawn exits with 127
		return c.crashed()
	}
	return len(t.writers) == 0 || c.Status.Signaled() || c.Unread
}

// dependsOn reports whether the write would fail with a process that has closed the
// file, if that ended abnormally soon after.
func (t *tally) dependsOn(c closer) bool {
	if len(t.writers) > 0 {
		return t.wroteLast(c.pid)
	}
	return c.pid == t.opener || c.stdout
}

// ended notes the end of a process that the write depends on, or that had it mapped.
func (t *tally) ended(c closer) {
	if t.abnormal(c) {
		t.failure = c.String()
	}
}

func (t *tally) abnormal(c closer) bool {
	// This is how a shell reports that its last command died of SIGPIPE.
	const shellsSIGPIPE = 128 + int(syscall.SIGPIPE)
	switch {
	case !c.Failed(), c.Status.Signal() == syscall.SIGPIPE, c.Status.ExitStatus() == shellsSIGPIPE:
		return false
	case c.Status.ExitStatus() == 1:
		passesOn := slices.Contains(t.answered, c.pid) && !t.wroteLast(c.pid)
		return !c.answers() && !passesOn
	}
	return true
}

// erred notes an error from the backing filesystem.
func (t *tally) erred(err error) {
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EIO, syscall.EOWNERDEAD} {
		if t.lost == nil && errors.Is(err, errno) {
			t.lost = errno
		}
	}
}

func (t *tally) fail(reason string) {
	if t.fatal == "" {
		t.fatal = reason
	}
}

// reason says why the write must be undone if it ends now, or is empty.
func (t *tally) reason() string {
	switch {
	case t.lost == syscall.EOWNERDEAD:
		return "it resumed an upload that had been undone"
	case t.lost != nil:
		return "it could not be stored: " + t.lost.Error()
	case t.fatal != "":
		return t.fatal
	case !t.used:
		return "its open did not complete"
	case t.failure == "" && t.upload && t.leftOpen:
		return "its writer exited without closing it"
	}
	return t.failure
}

// startAfresh follows a commit. What happens to the writers so far no longer matters.
func (t *tally) startAfresh() { *t = tally{upload: t.upload, opener: nobody, used: true} }
