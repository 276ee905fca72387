package locks

import "slices"

// AppendOnly makes every write to the named datasets append, while the job lasts.
func (h *Hold) AppendOnly(names []string) {
	h.s.mu.Lock()
	h.appends = names
	h.s.mu.Unlock()
	h.save()
}

// Appends reports whether the hold is inside a job that only appends to name.
func (h *Hold) Appends(name string) bool {
	if h == nil {
		return false
	}
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	return len(h.appendingJobs(name)) > 0
}

// appendingJobs returns those jobs. The caller has s.mu.
func (h *Hold) appendingJobs(name string) (jobs []*Hold) {
	for _, token := range h.graphState().Inside {
		if job := h.s.holds[token]; job != nil && slices.Contains(job.appends, name) {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// NoteMisuse tells the jobs that only append to name that a member tried something else.
func (h *Hold) NoteMisuse(name string, why error) {
	if h == nil {
		return
	}
	h.s.mu.Lock()
	jobs := h.appendingJobs(name)
	for _, job := range jobs {
		job.misuse = why
	}
	h.s.mu.Unlock()
	for _, job := range jobs {
		job.save()
	}
}

// Misuse returns what NoteMisuse last told a job, or nil.
func (h *Hold) Misuse() error {
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	return h.misuse
}
