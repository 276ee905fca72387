package supervise

import (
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
	// statusTimedOut is the one that timeout(1) gives.
	statusTimedOut = 124
	// killDelay is how long a command that is out of time has to end by itself.
	killDelay = 2 * time.Second
	// maxWarningRC is the highest status that batch programs use by convention.
	maxWarningRC = 16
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

// finish ends a job whose command has, and returns the error that carries its status.
func finish(job *ctl.Job, spec ctl.JobSpec, step *catalog.Step, strangers strangers, status syscall.WaitStatus, timedOut bool, opts Options) error {
	code := launch.Status(status)
	killed := status.Signaled() || timedOut
	end := ctl.End{Abnormal: killed || code > opts.MaxRC, Exit: &code}
	if killed { // what it leaves running is not a daemon, but work half done
		strangers.killOthers()
	}
	var failure error
	if misfit := step.Verify(end.Abnormal); misfit != nil {
		code, failure = cli.StatusFailed, fmt.Errorf("the job ended abnormally, since --check found: %w", misfit)
	} else if timedOut {
		code, failure = statusTimedOut, fmt.Errorf("the job reached its --time-limit of %v, and was stopped", opts.TimeLimit)
	}
	if failure != nil {
		end.Abnormal, end.Why = true, ctl.Text(failure.Error())
	}
	// Nothing may go on writing to a dataset that is restored or deleted.
	if !killed && end.Abnormal && slices.ContainsFunc(spec.DDs, func(dd ctl.DD) bool { return dd.Abnormal != dataset.Keep }) {
		strangers.killOthers()
	}
	err := job.EndWith(end)
	announce(job, spec)
	if len(job.Undone) > 0 && failure == nil && code > opts.MaxRC && code <= maxWarningRC {
		say("if exit status %d is only a warning, give --max-rc %d to make it a normal end", code, code)
	}
	switch {
	case err != nil:
		return cli.Exit(cli.StatusFailed, err)
	// After Ctrl-C, a shell stops its script only if the wrapper too dies of it.
	case status.Signaled() && status.Signal() == syscall.SIGINT && inForeground(os.Getpid()):
		return cli.Interrupted(syscall.SIGINT, nil)
	}
	return exit(code, failure)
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
