package job

import (
	"fmt"
	"sync"
	"syscall"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/vfile"
)

// maxAside is how many items a batch may have set aside.
const maxAside = 256

// A batch lets one job serve several items of a map, one after another. Each item
// still has a hold of its own, but costs one request and wakes no goroutine.
//
// The job's goroutine lends the job to the handler of Next, and takes it back for
// good before it next uses the hold. A nil batch is that of any other job.
type batch struct {
	// mu is held while a Next is handled. lent is nil when none is allowed.
	mu   sync.Mutex
	lent *job
	// aside has the holds of the items whose outputs are yet to be published.
	aside map[string]*locks.Hold
}

// OpenBatch is Open for ctl.BatchFile.
func (m *Manager) OpenBatch(call vfile.Call) vfile.Stream { return m.open(call, newBatch()) }

func newBatch() *batch { return &batch{aside: map[string]*locks.Hold{}} }

func (b *batch) lend(j *job) {
	if b != nil && j.spec.Deferred && len(j.spec.DDs) == 0 {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.lent = j
	}
}

func (b *batch) takeBack() {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.lent = nil
	}
}

// next gives the job the hold of another item, if that can be had at once. The
// caller has s.mu.
func (s *session) next(spec *ctl.JobSpec) error {
	b := s.batch
	if b == nil || s.adopted == nil {
		return syscall.EINVAL
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	j := b.lent
	if j == nil || len(j.exclusive) > 1 || len(b.aside) == maxAside || len(j.exclusive) == 1 && b.aside[j.exclusive[0]] != nil {
		return syscall.EINVAL
	}
	hold, err := j.holdAtOnce(spec)
	if err != nil {
		return err
	}
	if len(j.exclusive) == 0 {
		s.spent = append(s.spent, j.hold)
	} else {
		s.dismiss()
		b.aside[j.exclusive[0]] = j.hold
	}
	j.hold, s.adopted, j.exclusive = hold, hold, nil
	for _, name := range spec.OLD {
		j.exclusive = append(j.exclusive, string(name))
	}
	s.pinned.forget()
	hold.Admit(s.anchor.process)
	s.changes = append(s.changes[:0], j.progress()) // in place of that of an earlier Next in the write
	return nil
}

// holdAtOnce returns another hold under the job's lease, or EAGAIN. The client
// submits a refused item as a job of its own, which waits or gives the reason.
func (j *job) holdAtOnce(spec *ctl.JobSpec) (*locks.Hold, error) {
	claims, err := j.m.Claims(j.user, spec)
	if err != nil {
		return nil, syscall.EAGAIN
	}
	hold, err := j.m.Locks.Submit(locks.Request{Kind: locks.Item, Party: j.party, Claims: claims, Job: string(spec.Name), Command: string(spec.Command)})
	if err != nil {
		return nil, syscall.EAGAIN
	}
	if hold.Waiting() || hold.Lease() != j.hold.Lease() || j.hold.Check() != nil || j.m.checkComplete(spec.SHR, nil) != nil {
		hold.Release()
		return nil, syscall.EAGAIN
	}
	return hold, nil
}

// dismiss leaves the adopted hold with no members. The caller has s.mu.
func (s *session) dismiss() {
	if s.adopted != nil {
		s.adopted.Admit(proc.ID{})
	}
}

// publishAside publishes outputs side by side, so that they share their flushes.
func (j *job) publishAside(outputs []ctl.Publish) {
	if j.batch == nil || len(outputs) > maxAside {
		j.answer(ctl.Reply{State: ctl.Failed}, syscall.EINVAL)
		return
	}
	errs := make([]*fault.Error, len(outputs))
	var all sync.WaitGroup
	for i, p := range outputs {
		all.Go(func() {
			var err error = syscall.EPERM
			if hold := j.batch.aside[string(p.Name)]; hold != nil {
				err = j.publish(hold, &p)
				j.m.Files.AwaitWrites([]string{string(p.Name)})
			}
			if err != nil {
				errs[i] = fault.From(fmt.Errorf("publish %s: %w", ctl.Quote(string(p.Name)), err))
			}
		})
	}
	all.Wait()
	// A successor needs the holds until the answer is recorded, and the client must not read it before they have gone.
	j.mu.Lock()
	defer j.mu.Unlock()
	done := batch{aside: j.batch.aside}
	j.pending, j.batch.aside = j.pending[1:], map[string]*locks.Hold{}
	j.send(replyLine(ctl.Reply{State: ctl.Done, Token: string(j.hold.Token()), Errors: errs}, nil))
	done.release()
}

// release releases the holds that have been set aside. The job is not lent.
func (b *batch) release() {
	if b != nil {
		for _, hold := range b.aside {
			hold.Release()
		}
		clear(b.aside)
	}
}
