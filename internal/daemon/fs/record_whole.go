package fs

// A writeRecord is a handle's part in a whole write, or its watch for a crash.
type writeRecord struct{}

// writeRecordOf describes that. The caller has the node's mu.
func (f *fileSystem) writeRecordOf(*handle) writeRecord { return writeRecord{} }

// resumeWrite restores it.
func (f *fileSystem) resumeWrite(*handle, writeRecord) {}
