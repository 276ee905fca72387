package fs

// A jobRecord names the job whose transaction takes a handle's changes.
type jobRecord struct{}

// jobRecordOf describes that. The caller has the node's mu.
func jobRecordOf(*handle) jobRecord { return jobRecord{} }

// resumeJob restores it.
func (f *fileSystem) resumeJob(*handle, jobRecord) {}
