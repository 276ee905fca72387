package job

import (
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"path"
	"strconv"
	"time"

	"dsfs/dataset"
	"dsfs/internal/daemon/restart"
	"dsfs/internal/daemon/store"
)

const (
	// restartDir, in the store's private directory, has the record of each named
	// job that is running or has failed.
	restartDir = "restart"
	// restartLife is how long a failed run can be restarted.
	restartLife = 90 * 24 * time.Hour
)

func recordFile(uid uint32, job string) string {
	return path.Join(restartDir, strconv.FormatUint(uint64(uid), 10), digest(job))
}

func loadRecord(s *store.Store, file string) (*restart.Record, error) {
	s.Refresh(path.Join(dataset.StateDir, file))
	data, err := store.Private(s).ReadFile(file)
	if err != nil {
		return nil, err
	}
	return restart.Parse(data)
}

func storeRecord(s *store.Store, file string, record *restart.Record) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return store.WriteFile(s, file, data)
}

// othersRecords returns each user's record of a job.
func othersRecords(s *store.Store, job string) map[uint32]*restart.Record {
	records := map[uint32]*restart.Record{}
	users, _ := fs.ReadDir(store.Private(s).FS(), restartDir) // mostly there is no such directory
	for _, user := range users {
		uid, _ := strconv.ParseUint(user.Name(), 10, 32) // any other name leads to root's record again
		if record, err := loadRecord(s, recordFile(uint32(uid), job)); err == nil {
			records[uint32(uid)] = record
		}
	}
	return records
}

// SealSteps notes how the steps that died with a daemon have left their datasets, so
// that a restart can tell their work from later changes. Call it after recovery and
// before anything is granted, and not in a sysplex.
func SealSteps(s *store.Store, log *slog.Logger) {
	files, _ := fs.Glob(store.Private(s).FS(), restartDir+"/*/*") // the pattern is valid
	for _, file := range files {
		record, err := loadRecord(s, file)
		if err != nil || !record.Seal(newLook(s)) { // a restart reports a damaged record
			continue
		}
		if err := storeRecord(s, file, record); err != nil {
			log.Warn("cannot record what an unfinished step left, so its restart may be refused", "error", err)
		}
	}
}

// save stores the record durably. The caller has r.mu.
func (r *restartable) save() error {
	if r.over {
		return nil
	}
	s := r.m.Store
	r.keep()
	if !r.stored {
		err := errors.Join(store.Private(s).MkdirAll(path.Dir(r.file), 0o700), store.SyncDir(s, restartDir), store.SyncDir(s, "."))
		if err != nil {
			return err
		}
		r.stored = true
		r.keep()
	}
	return r.m.Versions.WithRoom(r.user.UID, func() error { return storeRecord(s, r.file, &r.Record) })
}

// saveOrWarn is save where the record that is stored already errs on the safe side.
func (r *restartable) saveOrWarn() {
	if err := r.save(); err != nil {
		r.m.Log.Warn("cannot record a job's progress, so its restart may be refused", "job", r.name, "error", err)
	}
}

// discard removes whatever run of the job is recorded.
func (r *restartable) discard() {
	if store.Private(r.m.Store).Remove(r.file) == nil { // mostly there is none
		_ = store.SyncDir(r.m.Store, path.Dir(r.file)) // or a power cut brings it back, to be checked by its stamps
	}
}

// prune removes the user's failed runs that nobody has restarted.
func (r *restartable) prune() {
	private, dir := store.Private(r.m.Store), path.Dir(r.file)
	files, _ := fs.ReadDir(private.FS(), dir) // the next failure tries again
	for _, file := range files {
		if info, err := private.Stat(path.Join(dir, file.Name())); err == nil && time.Since(info.ModTime()) > restartLife {
			_ = private.Remove(path.Join(dir, file.Name()))
		}
	}
}
