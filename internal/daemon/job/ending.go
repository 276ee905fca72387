package job

import (
	"cmp"
	"errors"
	"fmt"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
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
	j.verdict = verdict{Outcome: how.outcome, Exit: how.exit, Why: how.why, State: string(state), Cause: fault.From(errors.Join(cause, j.doom()))}
	j.reach(disposing)
	j.conclude()
}

// conclude carries out the verdict.
func (j *job) conclude() {
	how, state := ending{j.verdict.Outcome, j.verdict.Exit, j.verdict.Why}, ctl.State(j.verdict.State)
	var cause error
	if j.verdict.Cause != nil {
		cause = j.verdict.Cause
	}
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
	var entry *history.Entry
	if j.recorded() {
		e := j.entry()
		e.Exit, e.Detail = how.exit, how.why
		if failure := errors.Join(cause, err); failure != nil {
			e.Detail = failure.Error()
		}
		complete(&e, done)
		j.activity.Stop(e.Job)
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
		if j.hold.Check() == nil || !j.journalled() { // or else its recovery will record it
			entry = &e
		}
	}
	if state == ctl.Lost && j.hold.Check() != nil {
		err = nil // it only repeats the cause
	}
	j.verdict.Stuck = errors.Is(err, txn.ErrUnfinished)
	if j.verdict.Stuck {
		err = fmt.Errorf("%w; its datasets stay held until they are", err)
	}
	j.prepareLast(reply, errors.Join(cause, err), entry)
	j.finish()
}

// prepareLast records the job's last reply and its entry, which may be nil.
func (j *job) prepareLast(r ctl.Reply, err error, e *history.Entry) {
	j.verdict.Reply = replyLine(r, err)
	if e != nil && j.recorded() {
		j.verdict.Entry = e.Line()
	}
	j.resumed = j.forsaken // of all others, no daemon has written the entry
	j.reach(concluded)
}

// finish puts the job in the history, releases its holds and answers. The entry goes to
// the disk in the background, so that a slow disk does not prolong the holds.
func (j *job) finish() {
	v := &j.verdict
	if e, err := history.Decode(v.Entry); err == nil && j.phase == concluded && (!j.resumed || !j.inHistory()) {
		j.m.History.Append(e)
	}
	if !v.Stuck {
		j.release()
	}
	if j.phase == concluded {
		if j.recorded() {
			j.m.History.Flush()
		}
		line := v.Reply
		v.Reply, v.Entry = nil, nil
		j.reply(answered, line)
	}
	if v.Stuck {
		j.persist(v.Outcome)
	}
	if j.phase == answered && ctl.State(v.State) == ctl.Failed {
		j.awaitEnd()
	}
}

// veto returns why a job has failed, even if its command thinks that it has not.
func (j *job) veto() error {
	if j.granted.IsZero() || j.hold == nil {
		return nil
	}
	return errors.Join(j.refusal(), j.hold.Misuse())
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
	j.prepareLast(ctl.Reply{State: ctl.Skipped, Exit: earlier.Exit}, nil, &e)
	j.finish()
}

func (j *job) release() {
	j.allocation.Abandon() // if its hold is lost
	j.endTransaction()
	j.batch.release()
	j.m.Locks.Abandon(j.resumes)
	if j.hold != nil {
		j.hold.Release()
	}
}

// awaitEnd answers the End of a job that was never granted.
func (j *job) awaitEnd() {
	select {
	case <-j.inbox:
		j.reply(over, replyLine(ctl.Reply{State: ctl.Ended}, nil))
	case <-j.life.Done():
	}
}
