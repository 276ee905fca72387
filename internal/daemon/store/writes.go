package store

import "path"

// WritesDir is in a system's own directory. It has an entry for each whole-file write
// in progress. The store only looks whether it is empty.
const WritesDir = "writes"

// A WriteRecovery completes or undoes the writes that a dead system left in its
// WritesDir, and empties that. Several systems may run it at once. fence, which
// may be nil, is as in Job. After an error nothing is granted, and it runs again.
type WriteRecovery func(system string, fence func() error) error

// OnRecoverWrites has Recover call f after it has stopped the processes of jobs,
// and before it applies their dispositions. Call it before Recover.
func OnRecoverWrites(s *Store, f WriteRecovery) { s.recoverWrites = f }

func (s *Store) recoverWritesOf(dead string, fence func() error) error {
	if s.recoverWrites == nil {
		return nil
	}
	systems, err := s.writing()
	for _, system := range systems {
		// No daemon serves alone beside a sysplex, so one of the two is dead.
		if err == nil && (system == dead || system == "" || s.state.system == "") {
			err = s.recoverWrites(system, fence)
		}
	}
	return err
}

// writing returns the systems that have something in their WritesDir.
func (s *Store) writing() (writing []string, err error) {
	systems, err := Systems(s)
	if err != nil {
		return nil, err
	}
	for _, system := range systems {
		if entries, err := s.state.list(path.Join(systemDir(system), WritesDir)); err != nil {
			return nil, err
		} else if len(entries) > 0 {
			writing = append(writing, system)
		}
	}
	return writing, nil
}
