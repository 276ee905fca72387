// Package whole makes a write to a file, from its first change to its last close,
// happen entirely or not at all.
//
// The new content always goes to the file at the dataset's name. Before the first
// change, a Write records on disk how to take it back:
//
//	a new file          remove it
//	an append           cut the file to its old size
//	a rewrite           rename the old file back; it was moved aside, not copied
//	any other change    put back a copy, made just before the first such change
//
// Commit flushes the file and removes that record. A record that a dead daemon
// leaves is undone by the next. The package takes no enqueues; its callers hold them.
//
// Locks are taken in this order: a Write's mutex, the Journal's.
package whole

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/history"
	"dsfs/internal/daemon/store"
)

// A Journal has the writes that are in progress on this system.
type Journal struct {
	store   *store.Store
	private *os.Root
	// dir is this system's directory of intents, in private.
	dir     string
	log     *slog.Logger
	history *history.Log
	// Failed keeps what undone writes had written.
	Failed *Failed

	mu     sync.Mutex
	hasDir bool
	writes map[*Write]struct{}
}

// Open returns a store's journal. From then on the store's Recover also undoes
// the writes of dead systems.
func Open(s *store.Store, log *slog.Logger, h *history.Log) *Journal {
	j := &Journal{
		store: s, private: store.Private(s), dir: writesDir(store.System(s)), log: log, history: h,
		Failed: newFailed(store.Private(s), defaultLimits), writes: map[*Write]struct{}{},
	}
	store.OnRecoverWrites(s, j.recover)
	return j
}

func writesDir(system string) string { return path.Join(store.SystemDir(system), store.WritesDir) }

// makeDir makes the directory at the first write, so that a mount without one
// needs no room for it.
func (j *Journal) makeDir() error {
	j.mu.Lock()
	hasDir := j.hasDir
	j.mu.Unlock()
	if hasDir {
		return nil
	}
	if err := j.private.Mkdir(j.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := store.SyncDir(j.store, path.Dir(j.dir)); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.hasDir = true
	return nil
}

func (j *Journal) track(w *Write, active bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.writes[w] = struct{}{}
	if !active {
		delete(j.writes, w)
	}
}

// RenameDirectory runs rename, which moves a directory, and keeps the intents of
// the writes beneath it true. The caller lets no write begin there meanwhile.
func (j *Journal) RenameDirectory(from, to string, exchange bool, rename func() error) error {
	j.mu.Lock()
	moves := map[*Write]string{}
	for w := range j.writes {
		if rest, ok := strings.CutPrefix(w.name, from+"/"); ok {
			moves[w] = path.Join(to, rest)
		} else if rest, ok := strings.CutPrefix(w.name, to+"/"); ok && exchange {
			moves[w] = path.Join(from, rest)
		}
	}
	j.mu.Unlock()

	// A crash may come on either side of the rename, so the intents first get both names.
	var err error
	for w, name := range moves {
		err = errors.Join(err, w.setNames(w.name, name))
	}
	if err == nil {
		err = rename()
	}
	if err == nil && len(moves) > 0 && errors.Join(j.syncParent(from), j.syncParent(to)) != nil {
		j.setName(moves) // the intents keep both names, since a crash could still take the rename back
		return nil       //nolint:nilerr // the rename has been made
	}
	for w := range moves {
		name := w.name
		if err == nil {
			name = moves[w]
		}
		if err := w.setNames(name); err != nil { // recovery can still tell the two apart
			j.log.Warn("the journal of a whole write could not be updated", "name", name, "error", err)
		}
	}
	return err
}

func (j *Journal) setName(names map[*Write]string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for w, name := range names {
		w.name = name
	}
}

func (j *Journal) syncParent(name string) error {
	dir, err := j.store.OpenAt(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return store.SyncParent(j.store, dir)
}

// Report logs that a write was undone, and records it in the history.
func (j *Journal) Report(name string, by Writer, reason string) {
	j.log.Info("a write was undone", "name", name, "uid", by.UID, "pid", by.PID, "command", by.Command, "reason", reason)
	j.history.Append(history.Entry{Kind: history.KindUndone, UID: by.UID, PID: by.PID, Command: by.Command, Path: name, Detail: reason})
}

func (j *Journal) sync(dir string) error {
	if err := store.SyncDir(j.store, dir); err != nil {
		return fmt.Errorf("flush the journal: %w", err)
	}
	return nil
}
