package versions

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"time"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
)

// runsDir has a directory for each user, with a file for each of the user's named
// atomic jobs. Package undo decides what is in the file.
const runsDir = "runs"

func runFile(uid uint32, job string) string {
	return fmt.Sprintf("%s/%d/%x", runsDir, uid, sha256.Sum256([]byte(job)))
}

// SaveRun durably replaces the record of a job's last successful run.
func (s *Store) SaveRun(uid uint32, job string, record []byte) error {
	return s.writeFile(runFile(uid, job), record)
}

// LoadRun returns what SaveRun stored.
func (s *Store) LoadRun(uid uint32, job string) ([]byte, error) {
	if s.shared() {
		s.files.Refresh(path.Join(dataset.StateDir, runFile(uid, job)))
	}
	return store.Private(s.files).ReadFile(runFile(uid, job))
}

// DropRun removes what SaveRun stored, if anything.
func (s *Store) DropRun(uid uint32, job string) error {
	if err := store.Private(s.files).Remove(runFile(uid, job)); !gone(err) {
		return err
	}
	return nil
}

// RunOwners returns the users who have a stored run of a job.
func (s *Store) RunOwners(job string) (uids []uint32) {
	files, _ := fs.Glob(store.Private(s.files).FS(), path.Join(runsDir, "*", path.Base(runFile(0, job)))) // the pattern is valid
	for _, file := range files {
		if uid, err := strconv.ParseUint(path.Base(path.Dir(file)), 10, 32); err == nil {
			uids = append(uids, uint32(uid))
		}
	}
	return uids
}

// expireRuns removes the records that are older than any version can be.
func (s *Store) expireRuns(now time.Time) {
	state := store.Private(s.files)
	files, _ := fs.Glob(state.FS(), runsDir+"/*/*") // the pattern is valid
	for _, file := range files {
		if info, err := state.Lstat(file); err == nil && now.Sub(info.ModTime()) > time.Duration(s.Bounds().Time) {
			_ = state.Remove(file) // another host may have been first
		}
	}
}
