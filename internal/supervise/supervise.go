// Package supervise runs a command as a job: it obtains the job's holds, starts
// the command, and sees that neither outlasts the other.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"dsfs/dataset"
	"dsfs/internal/cli"
	"dsfs/internal/ctl"
	"dsfs/internal/launch"
	"dsfs/internal/proc"
)

const (
	// noticeDelay is how long a job waits before it tells the terminal why.
	noticeDelay = time.Second
	// maxShown is how much of the command the tables show.
	maxShown = 200
)

// Run runs argv as a job. The error carries the command's status, unless that is
// 0. A status above maxRC is an abnormal end.
func Run(ctx context.Context, m *ctl.Mount, spec ctl.JobSpec, argv []string, maxRC int) error {
	signals := newRelay()
	var err error
	if spec.Mark, err = proc.Mark(); err != nil {
		return err
	}
	shown := strings.Join(argv, " ")
	if len(shown) > maxShown {
		shown = strings.ToValidUTF8(shown[:maxShown], "") + "..."
	}
	spec.Command = ctl.Text(shown)
	if len(spec.DDs) > 0 {
		umask := syscall.Umask(0) // reading it sets it
		syscall.Umask(umask)
		spec.Umask = uint32(umask)
	}
	job, err := m.Submit(spec)
	if err != nil {
		return err
	}
	if err := await(ctx, m, job); err != nil {
		job.Close()
		return err
	}
	pid, err := start(m, argv, settings(m, spec, job), signals)
	if err != nil {
		return errors.Join(err, job.EndUnstarted())
	}
	job.Census()
	guarded, stop := job.Guard(context.Background())
	spare := context.AfterFunc(guarded, func() { proc.KillDescendants(os.Getpid()) })
	status := reap(pid)
	spare()
	if lost := stop(); lost {
		proc.KillDescendants(os.Getpid()) // the command is dead, but perhaps not yet all the rest
		return cli.Exit(cli.StatusFailed, fmt.Errorf("the job was stopped, since its holds are lost: %w", job.End(true)))
	}
	return finish(job, spec, status, maxRC)
}

// settings returns what the command's environment gains.
func settings(m *ctl.Mount, spec ctl.JobSpec, job *ctl.Job) []string {
	env := []string{"DSFS_TOKEN=" + job.Token}
	for i, dd := range spec.DDs {
		if dd.Name != "" {
			env = append(env, "DD_"+dd.Name+"="+m.Path(string(job.Datasets[i])))
		}
	}
	return env
}

func finish(job *ctl.Job, spec ctl.JobSpec, status syscall.WaitStatus, maxRC int) error {
	code := launch.Status(status)
	abnormal := status.Signaled() || code > maxRC
	// What a killed command leaves running is not a daemon, but work half done.
	// Nor may anything go on writing to a dataset that is restored or deleted.
	if status.Signaled() || abnormal && slices.ContainsFunc(spec.DDs, func(dd ctl.DD) bool { return dd.Abnormal != dataset.Keep }) {
		proc.KillDescendants(os.Getpid())
	}
	if err := job.End(abnormal); err != nil {
		return cli.Exit(cli.StatusFailed, err)
	}
	// After Ctrl-C, a shell stops its script only if the wrapper too dies of it.
	if status.Signaled() && status.Signal() == syscall.SIGINT && inForeground(os.Getpid()) {
		return cli.Interrupted(syscall.SIGINT, nil)
	}
	if code != 0 {
		return cli.Exit(code, nil)
	}
	return nil
}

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
			fmt.Fprintf(os.Stderr, "dsfs: waiting for %s, %s by %s; see 'dsfs why %d'\n", row.Resource(), verb, rows[i].Party(), row.PID)
		}
		return
	}
}
