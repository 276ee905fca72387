package proc

import "slices"

// Anchors is the one rule for how jobs nest. Each job has a process as its
// anchor, and a process is in every job whose anchor is in its lineage. The zero
// value is ready. It is not safe for concurrent use.
type Anchors[Job comparable] struct {
	jobs map[ID][]Job
}

// Add makes a process the anchor of a job.
func (a *Anchors[Job]) Add(anchor ID, job Job) {
	if a.jobs == nil {
		a.jobs = map[ID][]Job{}
	}
	a.jobs[anchor] = append(a.jobs[anchor], job)
}

// Remove undoes Add, if that was done.
func (a *Anchors[Job]) Remove(anchor ID, job Job) {
	if rest := slices.DeleteFunc(a.jobs[anchor], func(other Job) bool { return other == job }); len(rest) > 0 {
		a.jobs[anchor] = rest
	} else {
		delete(a.jobs, anchor)
	}
}

// Empty reports whether there is no job, so that no lineage need be read.
func (a *Anchors[Job]) Empty() bool { return len(a.jobs) == 0 }

// Around returns the jobs that a process with this Lineage is in, innermost first.
func (a *Anchors[Job]) Around(lineage []ID) (jobs []Job) {
	for _, id := range lineage {
		jobs = append(jobs, a.jobs[id]...)
	}
	return jobs
}
