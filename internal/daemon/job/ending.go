package job

import (
	"cmp"
	"errors"
	"fmt"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/restart"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
)

// An ending is how a job's command ended, or why it never ran.
type ending struct {
	outcome store.Outcome
	exit    int
	// why is for the history, and may be empty.
	why string
}

func endingOf(e *ctl.End) ending {
	how := ending{outcome: store.Normal, exit: unknownExit, why: string(e.Why)}
	if e.Exit != nil {
		how.exit = *e.Exit
	}
	switch {
	case e.Unstarted:
		how.outcome = store.Unstarted
	case e.Abnormal:
		how.outcome = store.Abnormal
	}
	return how
}

// end applies the dispositions, records the job and releases the holds. It then
// sends a reply in the given state, with cause and whatever else has gone wrong.
func (j *job) end(how ending, state ctl.State, cause error) {
	if veto := j.veto(); veto != nil {
		how.outcome, cause = store.Abnormal, errors.Join(cause, veto)
	}
	how = j.closeTransaction(how)
	cause = errors.Join(cause, j.doom())
	j.beforeVerdict(how.outcome)
	err := j.dispose(how.outcome)
	done := j.allocation.Ending()
	done.Outcome = cmp.Or(done.Outcome, how.outcome)
	if done.Outcome == store.Normal && j.hold.Check() != nil {
		done.Outcome = store.Abnormal
	}
	if done.Outcome == store.Normal {
		j.pinAdded()
	}
	j.endRun(done.Outcome)
	j.endStep(done.Outcome, how.exit)
	reply := ctl.Reply{State: state}
	if j.recorded() {
		e := j.entry()
		e.Exit, e.Detail = how.exit, how.why
		if failure := errors.Join(cause, err); failure != nil {
			e.Detail = failure.Error()
		}
		conclude(&e, done)
		j.activity.End(e.Job)
		if j.announced {
			j.hold.Announce(locks.EventJobEnd, string(e.Outcome), e.Exit)
			if deadlock := j.hold.Deadlocked(); deadlock != nil && j.doom() == nil { // the command saw only the errno
				reply.Notes, e.Detail = []string{deadlock.Error()}, cmp.Or(e.Detail, deadlock.Error())
			}
		}
		if j.spec.Atomic == nil {
			reply.Undone = undone(e)
		}
		j.reportAtomic(&reply, &e)
		j.record(e)
	}
	if state == ctl.Lost && j.hold.Check() != nil {
		err = nil // it only repeats the cause
	}
	if errors.Is(err, txn.ErrUnfinished) {
		j.lastReply(reply, errors.Join(cause, fmt.Errorf("%w; its datasets stay held until they are", err)))
		j.persist(how.outcome)
		return
	}
	j.release()
	j.lastReply(reply, errors.Join(cause, err))
}

// veto returns why a job has failed, even if its command thinks that it has not.
func (j *job) veto() error {
	if j.granted.IsZero() {
		return nil
	}
	return errors.Join(j.refusal(), j.hold.Misuse())
}

// record puts the job in the history, unless its recovery will. The entry goes to
// the disk in the background, so that a slow disk does not prolong the holds.
func (j *job) record(e history.Entry) {
	if j.hold.Check() != nil && j.journalled() {
		return
	}
	j.m.History.Append(e)
}

// lastReply answers once the job's entry has been written.
func (j *job) lastReply(r ctl.Reply, err error) {
	if j.recorded() {
		j.m.History.Flush()
	}
	j.reply(r, err)
}

// undone returns what an abnormal end has done to the datasets.
func undone(e history.Entry) (all []ctl.Undone) {
	seen := map[string]bool{}
	for _, d := range e.Datasets {
		effect := dataset.Effect(d.Disposition)
		if e.Outcome == history.Abnormal && d.Disposition != string(dataset.Keep) && effect != dataset.Failed && !seen[d.Name] {
			all, seen[d.Name] = append(all, ctl.Undone{Dataset: ctl.Text(d.Name), Effect: effect}), true
		}
	}
	return all
}

// lose ends a job whose client has not. Its members die before its holds go.
func (j *job) lose(cause error) {
	if j.hold.Check() != nil {
		j.m.members(j.session).Kill(j.party.Process()) // the client lives to say why
	} else if j.hold != nil {
		j.m.awaitAnchor(j.session)
		j.m.members(j.session).Kill()
	}
	j.end(ending{outcome: store.Abnormal, exit: unknownExit}, ctl.Lost, cause)
}

// skip answers a step that a restart leaves out.
func (j *job) skip(earlier *restart.Step) {
	e := j.entry()
	e.Exit, e.Outcome, e.Skipped, e.Datasets = earlier.Exit, history.Normal, true, nil
	e.Detail = "skipped by the restart"
	j.record(e)
	j.lastReply(ctl.Reply{State: ctl.Skipped, Exit: earlier.Exit}, nil)
}

func (j *job) release() {
	j.allocation.Abandon() // if its hold is lost
	j.endTransaction()
	j.batch.release()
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
