// Package atomicjob joins a job's hold to its transaction. It decides which changes
// by the job's processes belong to the transaction, keeps those apart from the
// verdict, and remembers why a job cannot end normally.
//
// Lock order: a lock of package namelock, then Job.gate from the innermost job
// outwards, then Job.mu.
package atomicjob

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/txn"
)

// maxExempt is how many changed exempt files a job remembers.
const maxExempt = 1000

// A Hold is the job's enqueue. It is a *locks.Hold, except in tests.
type Hold interface {
	IsProvisional(name string) bool
	MarkProvisional(name string, before locks.Before) error
}

// Options describe a job.
type Options struct {
	// ID tells it from all others, in the records that Memory keeps for a successor.
	ID     string
	Memory *handover.Memory
	Hold   Hold
	Log    *txn.Txn
	// Parent is the job that this one is a step of, or nil.
	Parent *Job
	// Keep has the globs of the files that are outside the transaction.
	Keep []string
	// Logs has the names of more such files.
	Logs []string
	// Scope, unless it is nil, has the only directories that are inside it.
	Scope []string
	// Members says how to find the job's processes.
	Members func() proc.Members
	// Strike kills the job's processes. It does not wait for them to die.
	Strike func()
}

type state uint8

const (
	running state = iota
	committed
	rolledBack
)

// A Job is a transaction over all that a job's processes change. The nil Job is
// that of a process in none.
type Job struct {
	opts Options
	keep *rules.Set

	// gate is held shared during each change, and exclusively to change state.
	gate  sync.RWMutex
	state state

	strike sync.Once

	mu     sync.Mutex
	doom   *Doom
	exempt map[string]struct{}
	// included has the names that are inside the transaction, with all that is beneath
	// them, whatever Options say.
	included map[string]bool
	// exemptions has the exempt rules as they were at the job's first rename or link, or is nil.
	exemptions *rules.Set
	// records has those of the above, until the job is over.
	records []*handover.Record
	over    bool
}

// A Doom is why a job cannot end normally.
type Doom struct {
	Cause error
	// Wanted is what the job was refused, if it lost a conflict with another.
	Wanted []enq.Claim
}

// New returns a running job. A step also keeps what the jobs around it keep.
func New(opts Options) *Job {
	kept := exempting(opts.Keep)
	if opts.Parent != nil && opts.Scope == nil {
		kept = append(kept, opts.Parent.keep.Rules()...)
		opts.Logs = slices.Concat(opts.Logs, opts.Parent.opts.Logs)
	}
	return &Job{opts: opts, keep: rules.NewSet(kept...), exempt: map[string]struct{}{}, included: map[string]bool{}}
}

func exempting(globs []string) (all []rules.Rule) {
	for _, glob := range globs {
		all = append(all, rules.Rule{Kind: rules.Exempt, Glob: glob})
	}
	return all
}

// Log returns the job's transaction, for a step to join. It is nil if the job is.
func (j *Job) Log() *txn.Txn {
	if j == nil {
		return nil
	}
	return j.opts.Log
}

// Outside implements locks.Atomic.
func (j *Job) Outside(name string) bool {
	inScope := func(dir string) bool { return dir == "." || name == dir || strings.HasPrefix(name, dir+"/") }
	kept := j.keep.Match(rules.Exempt, name) || slices.Contains(j.opts.Logs, name)
	return (kept || j.Scoped() && !slices.ContainsFunc(j.opts.Scope, inScope)) && !j.includes(name)
}

func (j *Job) includes(name string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for ; len(j.included) > 0 && name != "."; name = path.Dir(name) {
		if j.included[name] {
			return true
		}
	}
	return false
}

// Include brings a name into the transaction. A rollback can put back a file that the
// job has moved there only if it knows what became of that.
func (j *Job) Include(name string) {
	if j.Outside(name) {
		j.include(name)
	}
}

func (j *Job) include(name string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.included[name] {
		j.learn(factRecord{Included: name})
		j.included[name] = true
	}
}

// Follow comes before a directory is renamed. What is beneath it stays in the
// transactions that it is in, of the job and those around it, under the new names.
func (j *Job) Follow(from, to string) {
	for ; j != nil; j = j.opts.Parent {
		hasLog := slices.ContainsFunc(j.opts.Logs, func(log string) bool { return strings.HasPrefix(log, to+"/") })
		if j.includes(from) || !j.Outside(from) && (hasLog || GoesByPath(j.keep)) {
			j.include(to)
			continue
		}
		j.mu.Lock()
		inside := slices.AppendSeq(slices.Clone(j.opts.Scope), maps.Keys(j.included))
		j.mu.Unlock()
		for _, name := range inside {
			if rest, beneath := strings.CutPrefix(name, from+"/"); beneath {
				j.include(path.Join(to, rest))
			}
		}
	}
}

// RelyOn comes before a rename or link, which the present rules allow.
func (j *Job) RelyOn(present *rules.Set) {
	for ; j != nil; j = j.opts.Parent {
		j.mu.Lock()
		if j.exemptions == nil {
			fact := factRecord{Relies: true}
			for _, r := range present.Rules() {
				if r.Kind == rules.Exempt {
					fact.Exemptions = append(fact.Exemptions, r.Glob)
				}
			}
			j.learn(fact)
			j.exemptions = rules.NewSet(exempting(fact.Exemptions)...)
		}
		j.mu.Unlock()
	}
}

// MayHaveMovedTo reports whether a name was not yet exempt when the job, or one around
// it, began to move files.
func (j *Job) MayHaveMovedTo(name string) bool {
	for ; j != nil; j = j.opts.Parent {
		j.mu.Lock()
		then := j.exemptions
		j.mu.Unlock()
		if then != nil && !then.Match(rules.Exempt, name) {
			return true
		}
	}
	return false
}

// GoesByPath reports whether a file can come to match an exempt rule by the rename of a
// directory above it, though that directory's new name does not match.
func GoesByPath(set *rules.Set) bool {
	return slices.ContainsFunc(set.Rules(), func(r rules.Rule) bool { return r.Kind == rules.Exempt && strings.Contains(r.Glob, "/") })
}

// Members implements locks.Atomic.
func (j *Job) Members() proc.Members { return j.opts.Members() }

// Scoped implements locks.Atomic.
func (j *Job) Scoped() bool { return j.opts.Scope != nil }

// For returns the innermost of j and the jobs around it that has a name in its
// transaction, or nil.
func (j *Job) For(name string) *Job {
	for j != nil && j.Outside(name) {
		j = j.opts.Parent
	}
	return j
}

// Mark makes a name provisional for the job and those around it, before it is
// changed. It reports whether the name was not provisional yet.
func (j *Job) Mark(name string, before locks.Before) (first bool, err error) {
	for job := j.For(name); job != nil; job = job.opts.Parent.For(name) {
		if job.opts.Log.IsStep() { // its parent's rollback undoes all of it, in scope or not
			job.opts.Parent.Include(name)
		}
		if job.opts.Hold.IsProvisional(name) {
			continue
		}
		first = true
		err := job.whileRunning(func() error { return job.opts.Hold.MarkProvisional(name, before) })
		if err != nil && err != errCommitted {
			job.Doom(err, nil)
			return first, err
		}
	}
	return first, nil
}

// HasMarked reports whether a name is provisional for the job, which so holds it OLD.
func (j *Job) HasMarked(name string) bool { return j != nil && j.opts.Hold.IsProvisional(name) }

var errCommitted = errors.New("the job has ended normally")

func (j *Job) whileRunning(step func() error) error {
	j.gate.RLock()
	defer j.gate.RUnlock()
	switch j.state {
	case committed:
		return errCommitted
	case rolledBack:
		return syscall.EIO
	}
	return step()
}

// Do makes one change, which is then wholly before the job's verdict. A process may
// outlive its job. After a commit its changes go to the enclosing job, or else are
// made by plain. After a rollback they fail.
func (j *Job) Do(logged func(*txn.Txn) error, plain func() error) error {
	for job := j; job != nil; job = job.opts.Parent {
		err := job.whileRunning(func() error { return logged(job.opts.Log) })
		if err == errCommitted {
			continue
		}
		// A script may ignore the error, and its end would then pass half its work off as whole.
		if errors.Is(err, txn.ErrTooMany) {
			job.Doom(err, nil)
		} else if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			errno, _ := errors.AsType[syscall.Errno](err)
			job.Doom(fault.New(errno, fmt.Sprintf("a write failed: %v; make room, and run the job again", errno)), nil)
		}
		return err
	}
	return plain()
}

// Doom implements locks.Atomic. Only the first cause is kept.
func (j *Job) Doom(cause error, wanted []enq.Claim) {
	j.mu.Lock()
	if j.doom == nil {
		j.learn(factRecord{Doom: fault.From(cause), Wanted: wanted})
		j.doom = &Doom{cause, wanted}
	}
	j.mu.Unlock()
	j.strike.Do(j.opts.Strike)
}

// Lose dooms the outermost atomic job, since only its end frees what j holds. It
// reports false if there is none.
func (j *Job) Lose(cause error, wanted []enq.Claim) bool {
	var outermost *Job
	for ; j != nil; j = j.opts.Parent {
		if !j.Scoped() {
			outermost = j
		}
	}
	if outermost != nil {
		outermost.Doom(cause, wanted)
	}
	return outermost != nil
}

// Doomed returns why the job cannot end normally, or nil.
func (j *Job) Doomed() *Doom {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.doom
}

// Close waits for the changes in progress, and takes no more. It reports whether
// the job is to commit, which it is if it ended normally and is not doomed.
func (j *Job) Close(normal bool) (commit bool) {
	j.gate.Lock()
	defer j.gate.Unlock()
	j.state = rolledBack
	if normal && j.Doomed() == nil {
		j.state = committed
	}
	return j.state == committed
}

// NoteExempt records a change to an exempt file, which no rollback will undo.
func (j *Job) NoteExempt(name string) {
	for job := j.For(name); job != nil; job = job.opts.Parent.For(name) {
		job.mu.Lock()
		if _, known := job.exempt[name]; !known && len(job.exempt) < maxExempt {
			job.learn(factRecord{Exempt: name})
			job.exempt[name] = struct{}{}
		}
		job.mu.Unlock()
	}
}

// Exempt returns the first exempt files that the job changed, sorted.
func (j *Job) Exempt() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Sorted(maps.Keys(j.exempt))
}
