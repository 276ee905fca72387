package job

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/history"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/atomicjob"
	"dsfs/internal/daemon/dispose"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/restart"
	"dsfs/internal/daemon/store"
)

// A job is the part of a session that only its own goroutine touches.
type job struct {
	*session
	user store.User
	hold *locks.Hold
	// lease is that of the hold, once it is granted.
	lease   locks.Lease
	phase   phase
	verdict verdict
	// resumed is set for a job of the last daemon, and forsaken if it cannot go on.
	// resumes is its place in a queue, until it has asked again.
	resumed, forsaken bool
	resumes           enq.Token
	// datasets has the name that each DD means, or "" until that is known.
	datasets   []string
	allocation *dispose.Allocation
	// within is the innermost job with a transaction that the client is a member of, and
	// transaction the job's own. Either may be nil.
	within      *atomicjob.Job
	transaction *transaction
	// failWrites fail the whole writes that stand in for saved copies, of the joined datasets.
	joined     []string
	failWrites []func(reason string)
	// exclusive has the datasets that the job holds OLD.
	exclusive []string
	// waited is set once the client has been told that the job waits.
	waited bool
	// These are for the history. granted is zero until then.
	submitted, granted time.Time
	blockers           []history.Blocker
	parent, parentID   string
	// activity gathers the files that a granted job uses.
	activity *activity.Run
	// announced is set once the job's start is an event, so that its end must be.
	announced bool
	// notes are for the client, with the grant.
	notes []string

	// restart is the run of a named job, once it is granted.
	restart *restartable
	// asked is the run that has decided on the job, and attempt is what it knows of the job.
	asked   *restartable
	attempt *attempt
	// stepOf is the run that the job is a step of, and step its record there.
	// previous is its record in the failed run, if stepOf restarts one.
	stepOf         *restartable
	step, previous *restart.Step
	// takesBack has the datasets that a step of a restart holds until it has undone earlier work.
	takesBack []string
}

// run takes a job from its start to its release.
func (j *job) run() {
	if j.survives(j.proceed) || j.survives(func() { j.lose(errPanic) }) {
		return
	}
	// To die here would only have each successor die in the same place.
	j.survives(j.release)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.output = append(j.output, replyLine(ctl.Reply{State: ctl.Lost}, errPanic)...)
	signal(j.news)
}

var errPanic = fault.New(syscall.EIO, "the daemon failed; see its log")

// survives reports whether work has returned without a panic.
func (j *job) survives(work func()) bool {
	defer func() {
		if cause := recover(); cause != nil {
			j.m.Log.Error("a job failed with a panic", "cause", cause, "stack", string(debug.Stack()))
		}
	}()
	work()
	return true
}

// proceed goes on from the phase that the job has reached.
func (j *job) proceed() {
	j.awaitWrite()
	j.catchUp()
	switch {
	case j.forsaken:
		j.forsake()
	case j.phase < running:
		j.ask()
	case j.phase == running:
		j.serve()
	case j.phase == disposing:
		j.conclude()
	default:
		j.finish()
	}
}

// ask takes a job to its grant, and goes on from there.
func (j *job) ask() {
	var err error
	if j.phase == unbegun {
		j.nest()
		j.within, _ = j.m.Locks.AtomicOf(j.party).(*atomicjob.Job)
		j.reach(asking)
	}
	if j.hold == nil && j.resumes == "" { // or else the last daemon has done this
		err = j.beginStep()
		if j.attempt != nil && j.attempt.skip {
			j.skip(j.attempt.previous)
			return
		}
		if err == nil {
			err = j.prepare()
		}
	}
	if err == nil && j.spec.Locate {
		j.reply(over, replyLine(ctl.Reply{State: ctl.Done, Datasets: j.datasetNames()}, nil))
		return
	} else if err == nil {
		err = j.obtain()
	}
	if err != nil {
		j.end(ending{outcome: store.Unstarted, exit: unknownExit}, ctl.Failed, err)
		return
	}
	j.announced, j.lease = j.recorded(), j.hold.Lease()
	if j.announced {
		j.hold.Announce(locks.EventJobStart, "", 0)
		j.activity = j.m.Activity.Begin(j.party.Process(), j.entry())
	}
	j.reply(running, replyLine(ctl.Reply{State: ctl.Granted, Token: string(j.hold.Token()), Datasets: j.datasetNames(), Notes: j.notes}, nil))
	j.serve()
}

// serve looks after a granted job until it has ended.
func (j *job) serve() {
	lease, stepped := j.leaseOf(), j.stepped
	j.batch.lend(j)
	for {
		select {
		case m := <-j.inbox:
			j.awaitWrite()
			j.batch.takeBack()
			if j.handle(m) {
				return
			}
		case <-stepped:
			stepped = nil
			j.shareRestart()
		case <-j.censusDue:
			j.m.census(j.session)
			j.keepCensus()
		case <-j.counted:
			if j.allocation != nil { // on a full disk, recovery still has the mark
				_ = j.allocation.NoteMembers(j.m.members(j.session).Known)
			}
		case <-lease.Done():
			j.batch.takeBack()
			j.lose(j.hold.Check())
			return
		case <-j.life.Done():
			j.batch.takeBack()
			if len(j.inbox) == 0 { // a client need not wait for the answer to its End
				j.lose(context.Cause(j.life))
				return
			}
		}
	}
}

// prepare checks the job's DDs, and finds their datasets as far as it can.
func (j *job) prepare() (err error) {
	if err := j.checkAtomic(); err != nil || len(j.spec.DDs) == 0 {
		return err
	}
	if err := ctl.CheckDDs(j.spec.DDs); err != nil {
		return fault.New(syscall.EINVAL, err.Error())
	}
	j.datasets, err = j.locate(true)
	return err
}

func (j *job) datasetNames() (names []ctl.Text) {
	for _, name := range j.datasets {
		names = append(names, ctl.Text(name))
	}
	return names
}

// enqueue returns once the job holds its claims.
func (j *job) enqueue(policy locks.Policy) error {
	claims, err := j.claims()
	if err != nil {
		return err
	}
	r := locks.Request{Kind: locks.Job, Party: j.party, Claims: claims, Job: string(j.spec.Name), Command: string(j.spec.Command), Policy: policy}
	// A downgrade would let readers in before the dispositions.
	r.Writes = j.spec.Atomic != nil || slices.ContainsFunc(j.spec.DDs, func(dd ctl.DD) bool { return dd.On("").Exclusive() })
	if j.spec.Deferred {
		r.Kind = locks.Item
	}
	r.Resumes, j.resumes = j.resumes, ""
	j.hold, err = j.m.Locks.Submit(r)
	if err != nil {
		return err
	}
	j.reach(asking)
	if !j.hold.Waiting() {
		return nil
	}
	j.waiter.Store(new(j.hold.Token()))
	defer j.waiter.Store(nil)
	if !j.waited {
		j.waited = true
		j.noteBlockers()
		j.reply(asking, replyLine(ctl.Reply{State: ctl.Waiting, Token: string(j.hold.Token())}, nil))
	}
	return j.hold.Wait(j)
}

// holdsClaims reports whether a hold of the last daemon has what the job now needs.
func (j *job) holdsClaims() bool {
	claims, err := j.claims()
	return err == nil && j.hold.TryBecome(claims) == nil
}

// acquire returns once the job holds all that it asked for.
func (j *job) acquire() error {
	policy := locks.Policy{NoWait: j.spec.NoWait || j.spec.Test, Timeout: j.spec.Timeout}
	for fixed, held := false, j.hold != nil && j.holdsClaims(); !fixed; held = false {
		var err error
		if !held {
			if j.hold != nil {
				j.hold.Release()
			}
			err = j.enqueue(policy)
		}
		if err == nil {
			err = j.takeBack()
		}
		if err == nil {
			err = j.beginRun()
		}
		if err == nil {
			fixed, err = j.fix()
		}
		if err != nil {
			return err
		}
	}
	j.granted = time.Now()
	if r := j.restart; r != nil {
		r.keep() // no step knows of it yet
	}
	j.reach(allocating)
	return nil
}

// obtain returns once the job has its holds, its datasets and its members.
func (j *job) obtain() error {
	if j.phase == asking {
		if err := j.acquire(); err != nil {
			return err
		}
	} else if j.allocation != nil { // the last daemon's
		if err := j.allocation.End(store.Unstarted); !j.allocation.Ended() {
			return err
		}
		j.allocation = nil
	}
	if !j.spec.Test {
		if err := j.checkInputs(); err != nil {
			return err
		}
		if err := j.startStep(); err != nil {
			return err
		}
		if err := j.allocate(); err != nil {
			return err
		}
		j.startRun()
	}
	switch {
	case j.spec.Test:
		j.release()
	case j.spec.Deferred:
		j.mu.Lock()
		defer j.mu.Unlock()
		j.adoptable = j.hold
	default:
		j.m.admit(j.session, j.hold, j.party.Process(), j.spec.Mark)
	}
	return nil
}

// handle answers a message, and reports whether it was the job's last.
func (j *job) handle(m ctl.Message) bool {
	if m.End != nil {
		j.end(endingOf(m.End), ctl.Ended, nil)
		return true
	}
	if m.Aside != nil {
		j.publishAside(m.Aside.Outputs)
	} else if err := j.publish(j.hold, m.Publish); err != nil {
		j.answer(ctl.Reply{State: ctl.Failed}, fmt.Errorf("publish %s: %w", ctl.Quote(string(m.Publish.Name)), err))
	} else {
		j.answer(ctl.Reply{State: ctl.Done}, nil)
	}
	return false
}

func (j *job) publish(hold *locks.Hold, p *ctl.Publish) error {
	name := string(p.Name)
	if err := dataset.CheckName(name); err != nil {
		return err
	}
	if hold == nil || !hold.Covers(j.m.Locks.Claims(nil, locks.File{Name: name}, enq.Exclusive)) {
		return fault.New(syscall.EPERM, "the job does not hold it OLD")
	}
	if err := j.m.Files.Publish(j.user, *p, hold.Check); err != nil {
		return err
	}
	j.m.Activity.Note(j.party.Actor(), activity.Replace, name)
	return nil
}
