// Package supervise runs a command as a job: it obtains the job's holds, starts
// the command, and sees that neither outlasts the other.
//
// Its one mutex, relay.mu, orders the start of the command and its signals.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"dsfs/internal/command/catalog"
	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
)

const (
	// noticeDelay is how long a job waits before it tells the terminal why.
	noticeDelay = time.Second
	// maxShown is how much of the command the tables show.
	maxShown = 200
)

// Options are what the daemon need not know of a job.
type Options struct {
	// Normal has the exit statuses of a normal end.
	Normal Statuses
	// TimeLimit is how long the command may run, unless it is 0.
	TimeLimit time.Duration
	// Retries is how many more times an atomic job runs if it loses a deadlock.
	Retries int
	// Records has the job's DCBs, and whether to check its datasets.
	Records catalog.Records
}

// attempt is Run without retries. In-stream DDs are read from in.
func attempt(ctx context.Context, m *ctl.Mount, spec ctl.JobSpec, argv []string, opts Options, in io.Reader) error {
	signals, strangers := newRelay(), findStrangers()
	spec.HasChildren = len(strangers) > 0
	var err error
	spec.Mark, err = proc.Mark()
	if err != nil {
		return err
	}
	// In-stream data is read now, so that a slow source prolongs no hold.
	devices, err := opts.Records.OpenDevices(in, output{})
	if err != nil {
		return err
	}
	defer devices.Close()
	describe(&spec, argv)
	spec.Identity = identify(m, argv, devices.Digest, spec.Restartable)
	job, err := m.Submit(spec)
	if err != nil {
		return err
	}
	if err := await(ctx, m, job); err != nil {
		job.Close()
		return err
	}
	if job.Skipped != nil {
		job.Close()
		say("step %s is skipped: it was done, with status %d, in the run that failed", ctl.Quote(string(spec.Name)), *job.Skipped)
		return exit(*job.Skipped, nil)
	}
	announce(job, spec)
	unstarted := func(err error) error {
		ended := job.EndWith(ctl.End{Unstarted: true, Why: ctl.Text(err.Error())})
		if job.Wants != nil { // its own open of the program, or of an input, has lost
			return &lostConflictError{ended, *job.Wants}
		}
		return errors.Join(err, ended)
	}
	step, err := opts.Records.Prepare(m, spec, job.Datasets, func(err error) { say("warning: %v", err) })
	if err != nil {
		return unstarted(err)
	}
	defer step.Close()
	pid, err := start(m, argv, slices.Concat(step.Env(), devices.Env(), []string{ctl.TokenVariable + "=" + job.Token}), signals)
	if err != nil {
		return unstarted(err)
	}
	job.Census()
	guarded, stopGuard := job.Guard(context.Background())
	spare := context.AfterFunc(guarded, strangers.killOthers)
	stopClock := limitTime(opts.TimeLimit, signals, strangers)
	status := reap(pid)
	signals.end()
	timedOut := stopClock()
	spare()
	if lost := stopGuard(); lost {
		strangers.killOthers() // the command is dead, but perhaps not yet all the rest
		err := job.End(true)
		announce(job, spec)
		return cli.Exit(cli.StatusRefused, fmt.Errorf("the job was stopped, since its holds are lost: %w", err))
	}
	r := run{job: job, spec: spec, argv: argv, opts: opts, step: step, devices: devices, strangers: strangers}
	return r.finish(status, timedOut)
}

// describe gives spec the command, as the tables show it, and what its DDs need.
func describe(spec *ctl.JobSpec, argv []string) {
	shown := strings.Join(argv, " ")
	if len(shown) > maxShown {
		spec.CommandDigest = strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(shown))), 16)
		shown = strings.ToValidUTF8(shown[:maxShown], "") + "..."
	}
	spec.Command = ctl.Text(shown)
	if len(spec.DDs) > 0 {
		umask := syscall.Umask(0) // reading it sets it
		syscall.Umask(umask)
		spec.Umask = uint32(umask)
	}
}

// output is standard output. Unlike os.Stdout, it answers a closed pipe with an error,
// and does not end this process before it has ended the job.
type output struct{}

func (output) Write(p []byte) (written int, err error) {
	for written < len(p) {
		n, err := unix.Write(unix.Stdout, p[written:])
		written += max(n, 0)
		if err == unix.EAGAIN {
			_, _ = unix.Poll([]unix.PollFd{{Fd: 1, Events: unix.POLLOUT}}, -1) // the next write reports any error
		} else if err != nil && err != unix.EINTR {
			return written, fmt.Errorf("write to standard output: %w", err)
		}
	}
	return written, nil
}

// say writes a line of dsfs's own among the command's errors.
func say(format string, args ...any) { fmt.Fprintf(os.Stderr, "dsfs: "+format+"\n", args...) }

func await(ctx context.Context, m *ctl.Mount, job *ctl.Job) error {
	if job.Waiting() && term.IsTerminal(int(os.Stderr.Fd())) {
		token := job.Token
		defer time.AfterFunc(noticeDelay, func() { tell(m, token) }).Stop()
	}
	return job.Wait(ctx)
}

// tell says what a job waits for, and who has it.
func tell(m *ctl.Mount, token string) {
	rows, _ := m.Locks() // the wait itself will fail, and say why
	for _, row := range rows {
		if row.Token != token || len(row.BlockedBy) == 0 {
			continue
		}
		if i := slices.IndexFunc(rows, func(l ctl.Lock) bool { return l.Token == row.BlockedBy[0] }); i >= 0 {
			verb := "held"
			if rows[i].State == ctl.StateWait {
				verb = "wanted first"
			}
			say("waiting for %s, %s by %s; see 'dsfs why %d'", row.Resource(), verb, rows[i].Party(), row.PID)
		}
		return
	}
}
