package fs

// A jobRecord names the job whose transaction takes a handle's changes.
type jobRecord struct {
	Lineage []string
}

// jobRecordOf describes that. The caller has the node's mu.
func jobRecordOf(h *handle) jobRecord { return jobRecord{h.job.Lineage()} }

// resumeJob restores it.
func (f *fileSystem) resumeJob(h *handle, r jobRecord) { h.job = f.Jobs.Find(r.Lineage) }

// OpenWrite is FreshWrite for a job that has joined the write under an earlier daemon.
func (s *Server) OpenWrite(name string) (fail func(reason string)) {
	st, err := s.files.Store.Stat(name)
	n := s.files.nodes.find(&st)
	if err != nil || n == nil {
		return nil
	}
	w := n.currentWrite()
	if w == nil {
		return nil
	}
	return w.verdict.Fail
}
