package job

import (
	"context"
	"fmt"
	"runtime/debug"
	"syscall"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/ctl"
	"dsfs/internal/locks"
	"dsfs/internal/proc"
)

// A job is the part of a session that only its own goroutine touches.
type job struct {
	*session
	spec *ctl.JobSpec
	user dataset.User
	hold *locks.Hold
}

// run takes a job from its start to its release.
func (j *job) run() {
	defer func() {
		if cause := recover(); cause != nil {
			j.m.Log.Error("a job failed with a panic", "cause", cause, "stack", string(debug.Stack()))
			j.lose(failure(syscall.EIO, "the daemon failed; see its log"))
		}
	}()
	if err := j.obtain(); err != nil {
		j.release()
		j.reply(ctl.Reply{State: ctl.Failed}, err)
		j.awaitEnd()
		return
	}
	j.reply(ctl.Reply{State: ctl.Granted, Token: string(j.hold.Token())}, nil)
	lease := j.hold.Lease()
	for {
		select {
		case m := <-j.inbox:
			if j.handle(m) {
				return
			}
		case <-lease.Done():
			j.lose(j.hold.Check())
			return
		case <-j.life.Done():
			if len(j.inbox) == 0 { // a client need not wait for the answer to its End
				j.lose(context.Cause(j.life))
				return
			}
		}
	}
}

// obtain returns once the job holds all that it asked for, and has its members.
func (j *job) obtain() error {
	claims, err := j.m.Claims(j.user, j.spec)
	if err != nil {
		return err
	}
	r := locks.Request{
		Kind: locks.Job, Party: j.party, Claims: claims, Job: string(j.spec.Name), Command: string(j.spec.Command),
		Policy: locks.Policy{NoWait: j.spec.NoWait || j.spec.Test, Timeout: j.spec.Timeout},
	}
	if j.spec.Deferred {
		r.Kind = locks.Item
	}
	if j.hold, err = j.m.Locks.Submit(r); err != nil {
		return err
	}
	if j.hold.Waiting() {
		j.reply(ctl.Reply{State: ctl.Waiting, Token: string(j.hold.Token())}, nil)
		if err := j.hold.Wait(j); err != nil {
			return err
		}
	}
	switch {
	case j.spec.Test:
		j.release()
	case j.spec.Deferred:
		j.mu.Lock()
		defer j.mu.Unlock()
		j.adoptable = j.hold
	default:
		j.admit(j.hold, proc.Lineage(j.party.Process().PID), j.spec.Mark)
	}
	return nil
}

// handle answers a message, and reports whether it was the job's last.
func (j *job) handle(m ctl.Message) bool {
	if m.End != nil {
		err := j.end(m.End.Abnormal)
		j.reply(ctl.Reply{State: ctl.Ended}, err)
		return true
	}
	if err := j.publish(m.Publish); err != nil {
		j.reply(ctl.Reply{State: ctl.Failed}, fmt.Errorf("publish %s: %w", ctl.Quote(string(m.Publish.Name)), err))
	} else {
		j.reply(ctl.Reply{State: ctl.Done}, nil)
	}
	return false
}

func (j *job) publish(p *ctl.Publish) error {
	name := string(p.Name)
	if err := dataset.CheckName(name); err != nil {
		return err
	}
	if !j.hold.Covers(j.m.Locks.Claims(nil, locks.File{Name: name}, enq.Exclusive)) {
		return failure(syscall.EPERM, "the job does not hold it OLD")
	}
	return j.m.Files.Publish(j.user, p.Inode, name, p.InPlace, j.hold.Check)
}

// end releases the holds, and reports whether they had lasted.
func (j *job) end(bool) error {
	defer j.release()
	return j.hold.Check()
}

// lose ends a job whose client has not. Its members die before its holds go.
func (j *job) lose(cause error) {
	if j.hold != nil {
		j.m.kill(j.session)
		_ = j.end(true) // cause is the thing to report
	}
	j.reply(ctl.Reply{State: ctl.Lost}, cause)
}

func (j *job) release() {
	if j.hold != nil {
		j.hold.Release()
	}
}

// awaitEnd answers the End of a job that was never granted.
func (j *job) awaitEnd() {
	select {
	case <-j.inbox:
		j.reply(ctl.Reply{State: ctl.Ended}, nil)
	case <-j.life.Done():
	}
}
