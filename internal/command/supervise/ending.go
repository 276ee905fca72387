package supervise

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"dsfs/dataset"
	"dsfs/internal/command/catalog"
	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/launch"
)

const (
	// killDelay is how long a command that is out of time has to end by itself.
	killDelay = 2 * time.Second
	// maxAnnounced is how many datasets an abnormal end names.
	maxAnnounced = 20
)

// limitTime ends the command once it has run for limit, unless that is 0. stop
// reports whether it had to.
func limitTime(limit time.Duration, signals *relay, strangers strangers) (stop func() (timedOut bool)) {
	if limit == 0 {
		return func() bool { return false }
	}
	var expired atomic.Bool
	term := time.AfterFunc(limit, func() {
		expired.Store(true)
		signals.pass(syscall.SIGTERM)
	})
	kill := time.AfterFunc(max(limit, limit+killDelay), strangers.killOthers)
	return func() bool {
		term.Stop()
		kill.Stop()
		return expired.Load()
	}
}

// A run is a granted job whose command has been started.
type run struct {
	job       *ctl.Job
	spec      ctl.JobSpec
	argv      []string
	opts      Options
	step      *catalog.Step
	devices   *catalog.Devices
	strangers strangers
}

// finish ends a job whose command has, and returns the error that carries its status.
func (r run) finish(status syscall.WaitStatus, timedOut bool) error {
	code := launch.Status(status)
	killed := status.Signaled() || timedOut
	end := ctl.End{Abnormal: killed || !r.opts.Normal.normal(code), Exit: &code}
	if killed { // what it leaves running is not a daemon, but work half done
		r.strangers.killOthers()
	}
	failure := r.inspect(code, end.Abnormal)
	if timedOut {
		code, failure = statusTimedOut, fmt.Errorf("the job reached its --time-limit of %v, and was stopped", r.opts.TimeLimit)
	} else if failure != nil && !end.Abnormal {
		code = cli.StatusRefused
	}
	if failure != nil {
		end.Abnormal, end.Why = true, ctl.Text(failure.Error())
	}
	// Nothing may go on writing to a dataset that is restored or deleted.
	undoes := r.spec.Atomic != nil || slices.ContainsFunc(r.spec.DDs, func(dd ctl.DD) bool { return dd.Abnormal != dataset.Keep })
	if !killed && end.Abnormal && undoes {
		r.strangers.killOthers()
	}
	err := r.job.EndWith(end)
	announce(r.job, r.spec)
	if hint := r.opts.Normal.hint(code); len(r.job.Undone) > 0 && err == nil && hint != "" {
		say("%s", hint)
	}
	switch {
	case r.job.Wants != nil:
		return &lostConflictError{err, *r.job.Wants}
	case err != nil:
		return cli.Exit(cli.StatusRefused, err)
	// After Ctrl-C, a shell stops its script only if the wrapper too dies of it.
	case status.Signaled() && status.Signal() == syscall.SIGINT && inForeground(os.Getpid()):
		return cli.Interrupted(syscall.SIGINT, nil)
	}
	return exit(code, failure)
}

// inspect returns what is wrong with the command's work, whatever its status said.
func (r run) inspect(code int, abnormal bool) error {
	if err := r.devices.Close(); err != nil {
		return fmt.Errorf("the job ended abnormally, since some of its output was lost: %w", err)
	}
	if r.opts.Normal.hidesCOBOLError(code, r.argv) && !abnormal {
		return errors.New("the job ended abnormally, since status 1 is that of a GnuCOBOL run-time error; if the program means it as a warning, list it in --ok-rc")
	}
	if err := r.step.Verify(abnormal); err != nil {
		return fmt.Errorf("the job ended abnormally, since an output does not fit its record format: %w; correct the program or the format, or give --no-check", err)
	}
	return nil
}

func exit(code int, err error) error {
	if code == 0 {
		return nil
	}
	return cli.Exit(code, err)
}

// announce passes on what the daemon has said, and done to the job's datasets.
func announce(job *ctl.Job, spec ctl.JobSpec) {
	for _, note := range job.Notes {
		say("%s", note)
	}
	job.Notes = nil
	verbs := map[dataset.Effect]string{dataset.Deleted: "deleted", dataset.Restored: "restored", dataset.SetAside: "set aside, as a .failed file"}
	for i, u := range job.Undone {
		if i == maxAnnounced {
			say("so were %d more datasets; 'dsfs history --json' lists them", len(job.Undone)-i)
			break
		}
		say("job %s ended abnormally, so %s was %s", ctl.Quote(string(spec.Name)), ctl.Quote(string(u.Dataset)), verbs[u.Effect])
	}
}
