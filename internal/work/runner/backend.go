package runner

import (
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/queue"
	"dsfs/internal/work/worker"
)

// backend is the queue.Backend of a real mount.
type backend struct {
	*ctl.Mount
	link    *wire.Conn
	journal *journal.Writer
}

func (b backend) Submit(spec ctl.JobSpec) (queue.Job, error) {
	j, err := b.Mount.Submit(spec)
	if err != nil {
		return nil, err
	}
	return job{j}, nil
}

func (b backend) StartWorker(dir string) (queue.Worker, error) {
	p, err := worker.Start(b.Mount, dir)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (b backend) Journal(entries []journal.Entry) {
	_ = b.journal.Add(false, entries...) // at worst, --resume runs them again
}

func (b backend) Failed(f wire.Failure) { b.signal(wire.Signal{Failure: &f}) }
func (b backend) Acquire()              { b.signal(wire.Signal{Acquire: true}) }
func (b backend) Release()              { b.signal(wire.Signal{Release: true}) }

// signal fails only if the link has ended, which Runner.listen deals with.
func (b backend) signal(s wire.Signal) { _ = wire.Send(b.link, s) }

type job struct{ *ctl.Job }

func (j job) Token() string        { return j.Job.Token }
func (j job) Datasets() []ctl.Text { return j.Job.Datasets }
