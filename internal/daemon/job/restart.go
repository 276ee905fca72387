package job

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"syscall"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/restart"
	"dsfs/internal/daemon/store"
)

// restartQName is the qname of the enqueue that a restart holds exclusively, and
// any other run of that job shares once it has a step.
const restartQName = "RESTART"

// A restartable is the present run of a named job. The goroutines of its steps
// use it too.
type restartable struct {
	m    *Manager
	user store.User
	// id is that of the job.
	id, name string
	// file is its place in the private directory.
	file string
	// variables is the job's environment, as ctl.StepIdentity has it.
	variables map[string]string
	// command is a digest of the job's command line.
	command string
	// input is the job's standard input, and output the dataset that is its standard output, if any.
	input, output string
	// held has the datasets that the job holds OLD. Any step may write to those,
	// though it declares nothing. Each has the Use that such a step starts with.
	held map[string]restart.Use
	// others has the failed runs of that name by other users, if a restart found none of its own.
	others map[uint32]*restart.Record

	mu sync.Mutex
	*restart.Run
	// stored is set if the file is this run's, and over once the run has ended.
	stored, over bool
	// attempts has the jobs that it has decided on, until they end. stepped is set from the first.
	attempts map[string]*attempt
	stepped  bool
	record   handover.Record
}

// An attempt is what a run knows of a job inside it, so that a successor need do nothing twice.
type attempt struct {
	// step is the job's record, and previous its record in the failed run, if any.
	step, previous *restart.Step
	// holds has the datasets that it must hold until it has taken back earlier work.
	holds, notes []string
	// wraps is set if it has turned out to be no step, but to have some.
	skip, begun, ended, wraps bool
}

func (j *job) newRun() *restartable {
	r := &restartable{m: j.m, user: j.user, id: j.id, name: string(j.spec.Name), attempts: map[string]*attempt{}}
	r.file, r.variables, r.output = recordFile(j.user.UID, r.name), j.identity().Variables, string(j.identity().Output)
	r.command, r.input = j.commandDigest(), string(j.identity().Input)
	return r
}

func digest(parts ...string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

func (j *job) restartClaim(mode enq.Mode) (enq.Claim, error) {
	rname := fmt.Sprintf("%d:%s", j.user.UID, j.spec.Name)
	if len(rname) > 255 {
		rname = digest(rname)
	}
	resource, err := j.m.Locks.Named("systems", restartQName, rname)
	return enq.Claim{Resource: resource, Mode: mode}, err
}

// beginRun gives a named job that has been granted its run. For a restart, that
// continues the failed one.
func (j *job) beginRun() error {
	if !j.spec.Restartable {
		return nil
	}
	var parent string
	override := restart.Override{At: string(j.spec.RestartAt), After: string(j.spec.RestartAfter)}
	if j.stepOf != nil {
		parent = j.stepOf.name
	}
	if j.previous != nil && j.previous.Nested && !j.spec.Restart {
		override = j.stepOf.Inner
	}
	r := cmp.Or(j.restart, j.newRun())
	r.Run, r.others, r.stored = restart.New(parent), nil, false
	j.restart = r
	if !j.spec.Restart && j.previous == nil {
		return nil
	}
	failed, err := loadRecord(j.m.Store, r.file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return r.startAfresh(override, j.spec.Restart)
	case err != nil:
		return fault.New(syscall.EIO, fmt.Sprintf("cannot read the record of the failed run, %s/%s: %v; leave out --restart to run every step", dataset.StateDir, r.file, err))
	case !j.spec.Restart && failed.Parent != parent: // a step of the same name, in another job
		return nil
	case len(failed.Steps) > 0 && (j.spec.Atomic != nil || j.insideAtomic()):
		return fault.New(syscall.ECANCELED, fmt.Sprintf("cannot restart job %s as an atomic job, which runs every step: its failed run was not one, "+
			"and has not been rolled back; restart it without --atomic", ctl.Quote(r.name)))
	}
	run, err := restart.Continue(failed, override)
	if err != nil {
		return fault.New(syscall.EINVAL, err.Error())
	}
	r.Run, r.stored = run, true
	return nil
}

// startAfresh deals with a restart whose user has no failed run.
func (r *restartable) startAfresh(o restart.Override, asked bool) error {
	if o != (restart.Override{}) {
		return fault.New(syscall.ENOENT, fmt.Sprintf("user %d has no failed run of job %s; restart it as the user who ran it, or run it with no --restart option", r.user.UID, ctl.Quote(r.name)))
	}
	if asked {
		r.others = othersRecords(r.m.Store, r.name)
	}
	return nil
}

// checkOthers refuses a restart that would repeat a step of another user's failed
// run. Users may choose the same names, so that run must have changed the datasets
// that this step declares, unless root is asking. The caller has r.mu.
func (r *restartable) checkOthers(s *restart.Step) {
	for uid, record := range r.others {
		if ran, changed := record.Ran(s); changed || ran && r.user.UID == 0 {
			r.Refusal = fmt.Errorf("cannot restart: the failed run of job %s is that of user %d, and step %s would be repeated; "+
				"restart it as that user, as with sudo -u '#%[2]d', or leave out --restart to run every step", ctl.Quote(r.name), uid, ctl.Quote(s.Name))
		}
	}
}

// refusal fails a job whose restart was refused, even if its script went on.
func (j *job) refusal() error {
	r := j.running.Load()
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Refusal == nil {
		return nil
	}
	return fault.New(syscall.ECANCELED, "the restart was refused, and the job's remaining steps have not run")
}

// rewind makes a group's relative generations mean what they did in the failed run.
// first is the lowest one that the job adds.
func (j *job) rewind(name string, g *dataset.Group, first int) *dataset.Group {
	r, was := j.restart, map[string]dataset.Group(nil)
	if j.previous != nil {
		r, was = j.stepOf, j.previous.Views
	} else if r != nil {
		was = r.Views
	}
	state, ok := was[restart.Encode(name)]
	if !ok {
		return g
	}
	return g.Rewind(state, first, func(name string) bool {
		r.mu.Lock()
		kept := r.Checkpoint()[restart.Encode(name)]
		r.mu.Unlock()
		return kept != restart.Unknown && kept != restart.Absent || r.leftBehind(name)
	})
}

// leftBehind reports whether the failed run created a dataset, and nothing has
// changed it since. r may be nil.
func (r *restartable) leftBehind(name string) bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	name = restart.Encode(name)
	was := r.Made[name]
	return r.Restarted && was != restart.Absent && was.Same(newLook(r.m.Store)(name))
}

// reuse lets a job take over a new dataset that its failed run left behind, since
// skipped steps may have filled it. With no such steps, it starts afresh.
func (j *job) reuse(dd *dataset.DD) error {
	if dd.Status != dataset.New || !j.restart.leftBehind(dd.Dataset) {
		return nil
	}
	if len(j.restart.Steps) > 0 {
		dd.Status = dataset.OLD
		return nil
	}
	return j.undo(restart.Undo{Name: restart.Encode(dd.Dataset), Step: j.restart.name, To: restart.Absent})
}

func (j *job) groupStates() map[string]dataset.Group {
	states := map[string]dataset.Group{}
	for name, v := range j.views {
		states[restart.Encode(name)] = v.Group
	}
	return states
}

// startRun makes this the run that a restart would continue, in place of any before.
func (j *job) startRun() {
	r := j.restart
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Views, r.held = j.groupStates(), map[string]restart.Use{}
	for _, name := range j.writable() {
		r.held[restart.Encode(name)] = restart.Use{}
	}
	keepsNew := false
	for i, dd := range j.spec.DDs {
		if dd.On("").Exclusive() {
			r.held[restart.Encode(j.datasets[i])] = restart.Use{How: howOf(dd), Undoable: dd.Abnormal != dataset.Keep}
		}
		keepsNew = keepsNew || dd.Status == dataset.New && dd.Abnormal == dataset.Keep
	}
	// Until it has a step, most jobs have nothing to record.
	if r.Restarted || j.stepOf == nil && (len(r.Views) > 0 || keepsNew) {
		r.saveOrWarn()
	} else {
		r.discard()
		r.keep()
	}
	j.running.Store(r)
}

// endRun forgets a run that has ended normally, and completes the record of any other.
func (j *job) endRun(outcome store.Outcome) {
	r := j.running.Load()
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !r.stored || j.hold.Check() != nil:
	case outcome == store.Normal, r.Refusal != nil && !r.Restarted:
		r.discard()
	default:
		r.noteMade(j, newLook(j.m.Store))
		r.saveOrWarn()
		r.prune()
	}
	r.over = true
}

// noteMade stamps the datasets that a job has created, or held OLD and the run had
// created before. The caller has r.mu.
func (r *restartable) noteMade(j *job, look restart.Look) {
	if r.Made == nil {
		r.Made = map[string]restart.State{}
	}
	for i, dd := range j.spec.DDs {
		if name := restart.Encode(j.datasets[i]); dd.Status == dataset.New || adds(dd) {
			r.Made[name] = look(name)
		}
	}
	for _, name := range j.writable() {
		if name := restart.Encode(name); r.Made[name] != restart.Unknown {
			r.Made[name] = look(name)
		}
	}
}
