package job

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/store"
)

const (
	// restartDir, in the store's private directory, has the progress of each named
	// job that is running or has failed.
	restartDir = "restart"
	// restartLife is how long a failed run can be restarted.
	restartLife = 90 * 24 * time.Hour
	// restartQName is the qname of the enqueue that a restart holds exclusively,
	// and any other run of that job shares once it has a step.
	restartQName = "RESTART"
)

// A restartable is the present run of a named job. The goroutines of its steps
// use it too.
type restartable struct {
	m    *Manager
	user store.User
	name string
	// file is its place in the private directory.
	file string
	// undoable has the job's datasets that an abnormal end would restore or delete.
	// Any step may have written to those, though it declares nothing.
	undoable []string

	mu sync.Mutex
	progress
	// plan is nil unless the run restarts a failed one.
	plan *plan
	// stored is set if the file is this run's, and over once the run has ended.
	stored, over bool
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
	r := &restartable{m: j.m, user: j.user, name: string(j.spec.Name)}
	r.file = path.Join(restartDir, strconv.Itoa(int(j.user.UID)), digest(r.name))
	if j.stepOf != nil {
		r.Parent = j.stepOf.name
	}
	j.restart, j.notes = r, nil
	if !j.spec.Restart && j.previous == nil {
		return nil
	}
	j.m.Store.Refresh(path.Join(dataset.StateDir, r.file))
	var failed progress
	data, err := store.Private(j.m.Store).ReadFile(r.file)
	if err == nil {
		err = json.Unmarshal(data, &failed)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil || slices.Contains(slices.Concat(failed.Steps, failed.Due), nil):
		return fault.New(syscall.EIO, fmt.Sprintf("cannot read the record of the failed run, %s/%s; leave out --restart to run every step", dataset.StateDir, r.file))
	case !j.spec.Restart && failed.Parent != r.Parent: // a step of the same name, in another job
		return nil
	}
	r.plan, r.stored = failed.plan(j.m.stamper(j.user)), true
	r.Views, r.Made, r.Steps = failed.Views, failed.Made, slices.Clone(r.plan.skip)
	if r.plan.changed != "" {
		j.notes = append(j.notes, fmt.Sprintf("%s has changed or been undone since, so step %s runs again, and those after it",
			ctl.Quote(decode(r.plan.changed)), ctl.Quote(ended(r.plan.rerun)[0].Name)))
	}
	return nil
}

// rewind makes a group's relative generations mean what they did in the failed run.
func (j *job) rewind(name string, g *dataset.Group) *dataset.Group {
	r, was := j.restart, views(nil)
	if j.previous != nil {
		r, was = j.stepOf, j.previous.Views
	} else if r != nil {
		was = r.Views
	}
	state, ok := was[encode(name)]
	if !ok {
		return g
	}
	return g.Rewind(state, func(name string) bool {
		r.mu.Lock()
		kept := checkpoint(r.Steps)[encode(name)]
		r.mu.Unlock()
		return kept != "" && kept != absent || r.leftBehind(name)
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
	was := r.Made[encode(name)]
	return r.plan != nil && was != "" && was != absent && was == r.m.stamper(r.user)(encode(name))
}

// reuse deals with a new dataset that the failed run left behind. The job takes its
// own over, since skipped steps may have filled it. A step starts its own afresh.
func (j *job) reuse(owner store.Job, dd *dataset.DD) error {
	switch {
	case dd.Status != dataset.New:
	case j.restart.leftBehind(dd.Dataset):
		dd.Status = dataset.OLD
	case j.stepOf.leftBehind(dd.Dataset):
		j.notes = append(j.notes, fmt.Sprintf("%s, which the failed run created, is created afresh", ctl.Quote(dd.Dataset)))
		return store.Remove(j.m.Store, owner, dd.Dataset)
	}
	return nil
}

func (j *job) groupStates() views {
	states := views{}
	for name, v := range j.views {
		states[encode(name)] = *v.Group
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
	r.Views = j.groupStates()
	keepsNew := false
	for i, dd := range j.spec.DDs {
		if dd.Abnormal != dataset.Keep {
			r.undoable = append(r.undoable, encode(j.datasets[i]))
		}
		keepsNew = keepsNew || dd.Status == dataset.New && dd.Abnormal == dataset.Keep
	}
	// Until it has a step, most jobs have nothing to record.
	if r.plan != nil || j.stepOf == nil && (len(r.Views) > 0 || keepsNew) {
		r.save()
	} else {
		r.discard()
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
	case outcome == store.Normal:
		r.discard()
	default:
		r.noteMade(j, j.m.stamper(r.user))
		r.save()
		r.prune()
	}
	r.over = true
}

// noteMade stamps the datasets that a job has created, or held OLD and the run had
// created before. The caller has r.mu.
func (r *restartable) noteMade(j *job, stamp func(name string) string) {
	made := stamps{}
	for i, dd := range j.spec.DDs {
		if dd.Status == dataset.New || adds(dd) {
			made[encode(j.datasets[i])] = stamp(encode(j.datasets[i]))
		}
	}
	for _, name := range j.exclusive {
		name = encode(name)
		if r.Made[name] != "" {
			made[name] = stamp(name)
		}
	}
	if r.Made == nil {
		r.Made = stamps{}
	}
	maps.Copy(r.Made, made)
}

// save stores the progress durably. The caller has r.mu.
func (r *restartable) save() {
	if r.over {
		return
	}
	if r.plan != nil {
		r.Due = r.plan.due()
	}
	s := r.m.Store
	data, err := json.Marshal(r.progress)
	if err == nil && !r.stored {
		err = errors.Join(store.Private(s).MkdirAll(path.Dir(r.file), 0o700), store.SyncDir(s, restartDir), store.SyncDir(s, "."))
	}
	if err == nil {
		err = store.WriteFile(s, r.file, data)
	}
	r.stored = true
	if err != nil {
		r.m.Log.Warn("cannot record a job's progress, so a restart may repeat steps", "job", r.name, "error", err)
	}
}

// discard removes whatever run of the job is recorded.
func (r *restartable) discard() {
	if store.Private(r.m.Store).Remove(r.file) == nil { // mostly there is none
		_ = store.SyncDir(r.m.Store, path.Dir(r.file)) // or a power cut brings it back, to be checked by its stamps
	}
}

// prune removes the user's failed runs that nobody has restarted.
func (r *restartable) prune() {
	private, dir := store.Private(r.m.Store), path.Dir(r.file)
	files, _ := fs.ReadDir(private.FS(), dir) // the next failure tries again
	for _, file := range files {
		if info, err := private.Stat(path.Join(dir, file.Name())); err == nil && time.Since(info.ModTime()) > restartLife {
			_ = private.Remove(path.Join(dir, file.Name()))
		}
	}
}
