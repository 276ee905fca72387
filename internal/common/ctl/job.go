package ctl

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/jsonl"
)

// A Job is the client's end of one job. It is not safe for concurrent use.
// While it waits, or is watched, it occupies a thread.
type Job struct {
	// Token names the job's enqueue in the tables.
	Token string
	// Datasets has the name that each DD means, once the job is granted.
	Datasets []Text
	// Skipped is the status of a step that a restart leaves out. It holds nothing.
	Skipped *int
	// Notes and Undone gather those of the daemon's replies.
	Notes  []string
	Undone []Undone
	// Wants is set once a deadlock has rolled an atomic job back.
	Wants *Wants

	file    *os.File
	replies *bufio.Reader
	waiting bool
	ahead   *readAhead
}

// readAhead is a reply being read in the background.
type readAhead struct {
	done  chan struct{}
	reply Reply
	err   error
}

// Submit queues a job for all its resources in one step, and returns at once.
// A job that is refused fails with EAGAIN or EDEADLK, and holds nothing.
func (m *Mount) Submit(spec JobSpec) (*Job, error) {
	path := m.Control(JobFile)
	if spec.Batch {
		path = m.Control(BatchFile)
	}
	// os.OpenFile would spend a round trip offering the file to the poller.
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, explainDead(&fs.PathError{Op: "open", Path: path, Err: err})
	}
	j := AttachJob(os.NewFile(uintptr(fd), path))
	err = j.send(Message{Start: &spec})
	if err == nil {
		err = j.receiveStart()
	}
	if err != nil {
		j.Close()
		return nil, err
	}
	return j, nil
}

// AttachJob returns the granted job whose File another process has passed on.
func AttachJob(file *os.File) *Job { return &Job{file: file, replies: bufio.NewReader(file)} }

// File returns the job's descriptor. The job lasts until End, or until the
// last copy of it is closed.
func (j *Job) File() *os.File { return j.file }

// Waiting reports whether Wait has yet to see the grant.
func (j *Job) Waiting() bool { return j.waiting }

// Wait returns nil once the job is granted. If ctx ends first, the job keeps
// its place, and Wait may be called again.
func (j *Job) Wait(ctx context.Context) error {
	if !j.waiting {
		return nil
	}
	select {
	case <-j.Watch():
		return j.receiveStart()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (j *Job) receiveStart() error {
	reply, err := j.receive()
	if err != nil {
		return err
	}
	j.Token, j.Datasets, j.waiting = reply.Token, reply.Datasets, reply.State == Waiting
	if reply.State == Skipped {
		j.Skipped = &reply.Exit
	}
	return nil
}

// Watch returns a channel that is closed when the daemon has news. For a
// granted job the only news is that its holds are lost: stop the command, and
// End gives the reason.
func (j *Job) Watch() <-chan struct{} {
	if j.ahead == nil {
		ahead := &readAhead{done: make(chan struct{})}
		j.ahead = ahead
		go func() {
			ahead.reply, ahead.err = j.read()
			close(ahead.done)
		}()
	}
	return j.ahead.done
}

// Adopt makes this process and its descendants the members of a deferred job.
func (j *Job) Adopt(mark uint64) error { return j.send(Message{Adopt: &Adopt{Mark: mark}}) }

// Publish makes a temporary file a dataset. The job must hold that OLD.
func (j *Job) Publish(p Publish) error {
	err := j.send(Message{Publish: &p})
	if err == nil {
		_, err = j.receive()
	}
	return err
}

// End withdraws or finishes the job, and closes it. When it returns nil, the
// dispositions are applied and the holds are gone.
func (j *Job) End(abnormal bool) error { return j.EndWith(End{Abnormal: abnormal}) }

// EndUnstarted is End for a job whose command never ran.
func (j *Job) EndUnstarted() error { return j.EndWith(End{Unstarted: true}) }

// EndWith is End, with more for the history.
func (j *Job) EndWith(how End) error {
	defer j.Close()
	if err := j.send(Message{End: &how}); err != nil {
		return err
	}
	for {
		// Answers to Start may still be on their way.
		reply, err := j.receive()
		if reply.State == Ended || reply.State == Lost || reply.State == "" {
			return err
		}
	}
}

// Close drops this process's descriptor. Use End instead, unless another
// process has taken the job over. A job that is being watched stays open.
func (j *Job) Close() { _ = j.file.Close() }

func (j *Job) send(m Message) error {
	line := jsonl.Line(m)
	if len(line) > MaxMessage {
		return fmt.Errorf("the job's names take more than %d MiB; hold their directory instead", MaxMessage>>20)
	}
	_, err := j.file.Write(line)
	return Explain(err)
}

func (j *Job) receive() (reply Reply, err error) {
	if ahead := j.ahead; ahead == nil {
		reply, err = j.read()
	} else {
		<-ahead.done
		j.ahead, reply, err = nil, ahead.reply, ahead.err
	}
	j.Notes, j.Undone = append(j.Notes, reply.Notes...), append(j.Undone, reply.Undone...)
	j.Wants = cmp.Or(reply.Wants, j.Wants)
	return reply, err
}

func (j *Job) read() (Reply, error) {
	reply, err := jsonl.Read[Reply](j.replies)
	if err != nil {
		return Reply{}, explainDead(err)
	}
	if reply.Error != nil {
		return reply, reply.Error
	}
	return reply, nil
}
