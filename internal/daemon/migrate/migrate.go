// Package migrate converts what daemons of format version 1 have left in a backing
// directory: their unfinished jobs and whole writes become transactions, and their
// failed writes become versions.
//
// The format's number is raised first, so no older daemon can come between. Each thing
// is removed only once its successor is durable, and each step can be repeated. So every
// mount runs the migration, which mostly finds nothing to do.
package migrate

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
)

// These are version 1's directories. The first two are in each system's own.
const (
	jobsDir   = "journal"
	writesDir = "writes"
	failedDir = "failed"
)

// lockFile keeps the hosts of a sysplex from migrating at once.
const lockFile = "migrate.lock"

// errDamaged means that an entry cannot be one that dsfs wrote.
var errDamaged = errors.New("it is damaged")

type migration struct {
	store    *store.Store
	private  *os.Root
	journal  *txn.Journal
	versions *versions.Store
	log      *slog.Logger
}

// Run converts all that is left. Call it before the journal is recovered.
func Run(s *store.Store, j *txn.Journal, v *versions.Store, log *slog.Logger) error {
	m := &migration{store: s, private: store.Private(s), journal: j, versions: v, log: log}
	if err := m.run(); err != nil {
		return fmt.Errorf("convert what an older dsfs left in %s; nothing is lost, so cure this and mount again: %w", dataset.StateDir, err)
	}
	return nil
}

func (m *migration) run() error {
	systems, err := store.Systems(m.store)
	if err != nil || !m.anythingLeft(systems) {
		return err
	}
	if store.System(m.store) != "" {
		lock, err := m.private.OpenFile(lockFile, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		defer lock.Close()
		if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
			return err
		}
	}
	for _, system := range systems {
		if err := errors.Join(m.convertJobs(system), m.convertWrites(system)); err != nil {
			return err
		}
	}
	m.convertFailures()
	return nil
}

func (m *migration) anythingLeft(systems []string) bool {
	found := m.exists(failedDir)
	for _, system := range systems {
		own := store.SystemDir(system)
		found = found || m.exists(path.Join(own, jobsDir)) || m.exists(path.Join(own, writesDir))
	}
	return found
}

func (m *migration) exists(name string) bool {
	_, err := m.private.Lstat(name)
	return err == nil
}

// list returns the names in a directory of the private state, if there is one.
func (m *migration) list(dir string) ([]string, error) {
	entries, err := fs.ReadDir(m.private.FS(), dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// retire durably removes an intent whose successor is in the journal. Were it to come
// back after a power cut, it would be converted again, and undo later work.
func (m *migration) retire(intent string) error {
	if err := m.private.Remove(intent); err != nil {
		return err
	}
	return store.SyncDir(m.store, path.Dir(intent))
}

// leave reports an entry that cannot be converted. It stays where it is.
func (m *migration) leave(name string, cause error) {
	m.log.Error("an older dsfs left work unfinished that cannot be undone, so its files are left as they are; its entry has any old content, and can then be removed",
		"entry", path.Join(dataset.StateDir, name), "error", cause)
}
