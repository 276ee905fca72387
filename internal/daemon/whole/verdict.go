package whole

import (
	"errors"
	"fmt"
	"syscall"

	"dsfs/internal/common/proc"
)

// A Verdict decides, from what is seen of a write, whether it has failed.
type Verdict struct {
	// Upload is set if the writer must close the file before it exits.
	Upload bool

	// lost is the error with which some data was not stored. Nothing makes up for it.
	lost error
	// fatal is a failure that stands, and failure one that a later write forgives.
	fatal, failure string
	// leftOpen is set if the latest close was that of an exit.
	leftOpen bool
	// used is set once a program has written or closed the file. If its opener is
	// killed within open(2), the kernel reports only the release.
	used bool
}

// Wrote notes that a program has gone on writing. So a script that handles a
// command's failure succeeds.
func (v *Verdict) Wrote() { v.failure, v.used = "", true }

// Erred notes an error from the backing filesystem.
func (v *Verdict) Erred(err error) {
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EIO} {
		if v.lost == nil && errors.Is(err, errno) {
			v.lost = errno
		}
	}
}

// Closed notes that a process has closed a descriptor of the file. isOpener says
// that it is the one that began the write.
func (v *Verdict) Closed(process string, isOpener bool, ending proc.Ending) {
	v.leftOpen, v.used = ending.Exiting, true
	if !ending.Failed() {
		return
	}
	v.failure = fmt.Sprintf("%s %s", process, ending)
	// When a script is killed, the command that it was running may go on writing,
	// but the rest of the script never will.
	if isOpener && ending.Status.Signaled() {
		v.Fail(v.failure)
	}
}

// Fail notes a failure that nothing forgives.
func (v *Verdict) Fail(reason string) {
	if v.fatal == "" {
		v.fatal = reason
	}
}

// Lost returns the error with which data was lost, or nil.
func (v *Verdict) Lost() error { return v.lost }

// Failure says why the write must be undone if it ends now, or is empty.
func (v *Verdict) Failure() string {
	switch {
	case v.lost != nil:
		return "it could not be stored: " + v.lost.Error()
	case v.fatal != "":
		return v.fatal
	case !v.used:
		return "its open did not complete"
	case v.failure == "" && v.Upload && v.leftOpen:
		return "its writer exited without closing it"
	}
	return v.failure
}
