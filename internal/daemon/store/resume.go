package store

import "os"

// resumeDir, in a daemon's own directory, records what maps have finished.
const resumeDir = "resume"

// ResumeDir opens the private directory in which the work manager records what
// maps have finished.
func (s *Store) ResumeDir() (*os.Root, error) {
	if err := s.state.own.MkdirAll(resumeDir, 0o700); err != nil {
		return nil, err
	}
	return s.state.own.OpenRoot(resumeDir)
}
