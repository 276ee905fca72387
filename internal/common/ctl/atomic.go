package ctl

// Atomic is the part of a JobSpec that makes the job a transaction.
type Atomic struct {
	// Keep has the globs of the files that are outside the transaction, and Logs
	// the names of those that the client has as its outputs.
	Keep []Text `json:"keep,omitempty"`
	Logs []Text `json:"logs,omitempty"`
	// Wants is what an earlier attempt used. The job queues for as much of it as
	// its user may hold.
	Wants Wants `json:"wants,omitzero"`
}

// Wants has the datasets that a job held or waited for when it lost a deadlock.
type Wants struct {
	SHR []Text `json:"shr,omitempty"`
	OLD []Text `json:"old,omitempty"`
}
