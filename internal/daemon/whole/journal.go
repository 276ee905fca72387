// Package whole makes a write to a file, from its first change to its last close,
// happen entirely or not at all. A Write is a transaction on one name, which follows
// its file and tells the log and the history if it is undone.
//
// The package takes no enqueues; its callers hold them. Locks are taken in this
// order: a Write's mutex, those of package txn, the Journal's.
package whole

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"path"
	"strings"
	"sync"

	"dsfs/internal/common/history"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/verdict"
)

// A Journal has the writes that are in progress on this system.
type Journal struct {
	// Txns is the journal that they are part of.
	Txns *txn.Journal
	// Keeps reports whether a rule asks for a dataset's versions. It may be nil.
	Keeps func(name string) bool
	// ResumeOthers, if set, takes up the last daemon's writes that are not those of open datasets.
	// What it returns is called once the daemon serves.
	ResumeOthers func(*verdict.Watcher) (caughtUp func(), err error)

	store   *store.Store
	log     *slog.Logger
	history *history.Log

	mu     sync.Mutex
	writes map[*Write]struct{}
}

// Open returns the writes of a journal. From then on, its recovery reports those that
// it undoes. h may be nil.
func Open(s *store.Store, txns *txn.Journal, log *slog.Logger, h *history.Log) *Journal {
	j := &Journal{Txns: txns, store: s, log: log, history: h, writes: map[*Write]struct{}{}}
	txns.Handle(txn.Write, txn.Handler{Finish: j.recovered})
	return j
}

// A Writer is the program that began a write.
type Writer struct {
	UID     uint32 `json:"uid"`
	PID     int    `json:"pid"`
	Command string `json:"command"`
	// Within is the transaction of its job, if that takes the changes to the file.
	Within *txn.Txn `json:"-"`
	// Stop, if set, ends the write as a failure when the daemon stops.
	Stop func() `json:"-"`
}

func (j *Journal) recovered(t *txn.Txn, _ string, result txn.Result) error {
	if result.Committed || len(result.Records) == 0 || len(result.Left) > 0 || t.Unclaimed() {
		return nil
	}
	by := Writer{UID: t.Options().User.UID}
	_ = json.Unmarshal(t.Options().Note, &by) // the report can do without the program
	j.Report(result.Records[0].Name, by, "the daemon or its host died")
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

// RenameDirectory is that of the txn.Journal, and also renames the writes beneath it.
func (j *Journal) RenameDirectory(by *txn.Txn, from, to string, exchange bool, rename func() error) error {
	if err := j.Txns.RenameDirectory(by, from, to, exchange, rename); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for w := range j.writes {
		if rest, ok := strings.CutPrefix(w.name, from+"/"); ok {
			w.name = path.Join(to, rest)
		} else if rest, ok := strings.CutPrefix(w.name, to+"/"); ok && exchange {
			w.name = path.Join(from, rest)
		}
	}
	return nil
}

// Stop ends the writes that have a Stop. It calls settle first if there are any, so
// that those whose writers have closed them can succeed.
func (j *Journal) Stop(settle func()) {
	stops := func() (all []func()) {
		j.mu.Lock()
		defer j.mu.Unlock()
		for w := range j.writes {
			if w.stop != nil {
				all = append(all, w.stop)
			}
		}
		return all
	}
	if len(stops()) > 0 {
		settle()
	}
	for _, stop := range stops() {
		stop()
	}
}

// Report logs that a write was undone, and records it in the history.
func (j *Journal) Report(name string, by Writer, reason string) {
	j.log.Info("a write was undone", "name", name, "uid", by.UID, "pid", by.PID, "command", by.Command, "reason", reason)
	j.history.Append(history.Entry{Kind: history.KindUndone, UID: by.UID, PID: by.PID, Command: by.Command, Path: name, Detail: reason})
}

func (j *Journal) begin(name string, by Writer, fence func() error) (w *Write, err error) {
	w = &Write{journal: j, name: name, stop: by.Stop, file: -1}
	if by.Within != nil {
		w.txn, err = by.Within.Step()
	} else {
		note, _ := json.Marshal(by) // it has nothing that could fail
		w.txn, err = j.Txns.Begin(txn.Options{
			Kind: txn.Write, User: store.User{UID: by.UID}, Program: by.Command, Note: note,
			Keep: j.Keeps != nil && j.Keeps(name), Fence: fence,
		})
	}
	if err != nil {
		return nil, err
	}
	j.track(w, true)
	return w, nil
}

// start begins a write with a first step. If that fails, nothing is left of the write.
func (j *Journal) start(name string, by Writer, fence func() error, first func(*Write) error) (*Write, error) {
	w, err := j.begin(name, by, fence)
	if err != nil {
		return nil, err
	}
	if err := first(w); err != nil {
		_, failed := w.Undo(false)
		w.Abandon()
		return nil, cmp.Or(failed, err)
	}
	return w, nil
}

// Begin starts a write to the existing file that fd has open. The caller may change
// that after Protect or Replace. fence may be nil.
func (j *Journal) Begin(name string, fd int, by Writer, fence func() error) (*Write, error) {
	return j.start(name, by, fence, func(w *Write) error {
		if err := w.follow(fd); err != nil {
			return err
		}
		return w.Protect(txn.AtEnd)
	})
}

// Create starts a write that makes a file, as Write.Create does.
func (j *Journal) Create(name string, by Writer, fence func() error, create func() (int, error)) (*Write, error) {
	return j.start(name, by, fence, func(w *Write) error { return w.Create(create) })
}

// Remove starts a write by removing a file. If Create follows, an undo puts the old file
// back in place of the new. Otherwise call Commit.
func (j *Journal) Remove(name string, by Writer, fence func() error) (*Write, error) {
	return j.start(name, by, fence, func(w *Write) error {
		w.removed = true
		return w.txn.Remove(name)
	})
}
