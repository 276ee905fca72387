package atomicjob

import (
	"runtime"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/handover"
)

// A factRecord is one thing that a job has learned. Only one of its facts is set.
type factRecord struct {
	Job              string
	Included, Exempt string       `cbor:",omitempty"`
	Doom             *fault.Error `cbor:",omitempty"`
	Wanted           []enq.Claim  `cbor:",omitempty"`
	// Relies is set if Exemptions has the globs of Job.exemptions.
	Relies     bool     `cbor:",omitempty"`
	Exemptions []string `cbor:",omitempty"`
	// RolledBack outlasts the job, for the files that its processes still have open.
	RolledBack bool `cbor:",omitempty"`
}

func (factRecord) RecordKind() handover.Kind { return "atom" }

// An Estate has what the last daemon knew of its jobs. Only the goroutine that takes
// over may use it, until Settle. The nil Estate has nothing.
type Estate struct {
	memory *handover.Memory
	facts  map[string][]handover.Inherited[factRecord]
	jobs   map[string]*Job
}

// Inherit loads the last daemon's records.
func (e *Estate) Inherit(m *handover.Memory) error {
	facts, err := handover.Load[factRecord](m)
	*e = Estate{memory: m, facts: map[string][]handover.Inherited[factRecord]{}, jobs: map[string]*Job{}}
	for _, fact := range facts {
		if id := fact.Value.Job; fact.Value.RolledBack {
			e.jobs[id] = ended(id, rolledBack)
			e.jobs[id].keepWhileUsed(m, &fact.Record)
		} else {
			e.facts[id] = append(e.facts[id], fact)
		}
	}
	return err
}

func ended(id string, how state) *Job {
	j := New(Options{ID: id})
	j.state = how
	return j
}

// Resume is New for a job of the last daemon. If it is Doomed, call Doom again.
func (e *Estate) Resume(opts Options) *Job {
	j := New(opts)
	for _, fact := range e.facts[opts.ID] {
		j.records = append(j.records, &fact.Record)
		switch v := fact.Value; {
		case v.Doom != nil:
			j.doom = &Doom{v.Doom, v.Wanted}
		case v.Relies:
			j.exemptions = rules.NewSet(exempting(v.Exemptions)...)
		case v.Exempt != "":
			j.exempt[v.Exempt] = struct{}{}
		default:
			j.included[v.Included] = true
		}
	}
	delete(e.facts, opts.ID)
	e.jobs[opts.ID] = j
	return j
}

// Lineage names the job and those around it, innermost first, for Estate.Find.
func (j *Job) Lineage() (ids []string) {
	for ; j != nil; j = j.opts.Parent {
		ids = append(ids, j.opts.ID)
	}
	return ids
}

// Find returns the first job of a lineage that has not ended with a commit, or nil.
func (e *Estate) Find(lineage []string) *Job {
	for _, id := range lineage {
		if e != nil && e.jobs[id] != nil {
			return e.jobs[id]
		}
	}
	return nil
}

// Running is Find for a job that has not ended at all.
func (e *Estate) Running(lineage []string) *Job {
	for _, id := range lineage {
		if e.jobs[id].Log() != nil {
			return e.jobs[id]
		}
	}
	return nil
}

// Lose makes the open files of a job that cannot be resumed fail, as after a rollback.
func (e *Estate) Lose(id string) {
	e.jobs[id] = ended(id, rolledBack)
	e.jobs[id].opts.Memory = e.memory
	e.jobs[id].End()
}

// Settle deletes what no job has taken up.
func (e *Estate) Settle() {
	for _, facts := range e.facts {
		for _, fact := range facts {
			e.memory.Delete(&fact.Record)
		}
	}
	*e = Estate{}
}

// learn records a fact. The caller has j.mu.
func (j *Job) learn(fact factRecord) {
	if j.opts.Memory != nil && !j.over {
		fact.Job = j.opts.ID
		j.records = append(j.records, new(handover.Record))
		j.opts.Memory.Save(j.records[len(j.records)-1], fact)
	}
}

// End follows Close, once the verdict has been carried out.
func (j *Job) End() {
	j.gate.RLock()
	failed := j.state == rolledBack
	j.gate.RUnlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	m := j.opts.Memory
	if m != nil && failed && !j.over {
		record := new(handover.Record)
		m.Save(record, factRecord{Job: j.opts.ID, RolledBack: true})
		j.keepWhileUsed(m, record)
	}
	for _, record := range j.records {
		m.Delete(record)
	}
	j.records, j.over = nil, true
}

// keepWhileUsed deletes a record once no open file refers to the job.
func (j *Job) keepWhileUsed(m *handover.Memory, record *handover.Record) {
	runtime.AddCleanup(j, m.Delete, record)
}
