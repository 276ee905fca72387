package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"strings"
	"time"

	"dsfs/dataset"
)

// The journal has a directory for each allocation. That holds the saved copies
// and one intent, whose file name is OUTCOME@SYSTEM. Renaming the intent records
// the outcome and claims the work in one step, which needs no free space and
// which only one system can take. docs/format.md has the whole layout.
const (
	journalDir = "journal"
	// keptDir takes the allocations whose content could not be restored.
	keptDir = "unrestored"
)

// An intent is all that is needed to end a job. It never changes.
type intent struct {
	Job     Job     `json:"job"`
	Entries []entry `json:"datasets"`
	// Note is the caller's. Recovery hands it back.
	Note json.RawMessage `json:"note,omitempty"`
}

// check reports why an intent that was read cannot be one that dsfs wrote.
func (in intent) check() error {
	if len(in.Entries) == 0 {
		return errors.New("its intent names no dataset")
	}
	for _, e := range in.Entries {
		dd := dataset.DD{Name: e.DD, Status: dataset.OLD, Normal: e.Normal, Abnormal: e.Abnormal}
		if err := cmp.Or(dd.Check(), dataset.CheckName(string(e.Dataset))); err != nil {
			return err
		}
	}
	return nil
}

// An entry is one dataset of an intent.
type entry struct {
	DD       string              `json:"dd"`
	Dataset  escaped             `json:"name"`
	Normal   dataset.Disposition `json:"normal"`
	Abnormal dataset.Disposition `json:"abnormal"`
	// Created means that it did not exist before the job.
	Created bool `json:"created,omitempty"`
	// Generation means that it rolls in when the intent is removed.
	Generation bool `json:"generation,omitempty"`
	// InPlace is the inode to restore into, if another would not do as well.
	InPlace uint64 `json:"in_place,omitempty,string"`
	// Saved describes the saved copy. An older dsfs did not record it.
	Saved *savedCopy `json:"saved,omitempty"`
}

func (e entry) disposes() bool { return e.Normal != dataset.Keep || e.Abnormal != dataset.Keep }

func (e entry) restores(outcome Outcome) bool {
	return outcome == Abnormal && e.Abnormal == dataset.Restore && !e.Created
}

func (e entry) wrap(verb string, err error) error {
	if err == nil {
		return nil
	}
	return dataset.DD{Name: e.DD}.Wrap(fmt.Errorf("cannot %s %q: %w", verb, e.Dataset, err))
}

// escaped is a name that passes through JSON intact even if it is not UTF-8.
type escaped string

func (e escaped) MarshalText() ([]byte, error) {
	return []byte(strings.ReplaceAll(url.PathEscape(string(e)), "%2F", "/")), nil
}

func (e *escaped) UnmarshalText(text []byte) error {
	name, err := url.PathUnescape(string(text))
	*e = escaped(name)
	return err
}

func (a *Allocation) intentName(outcome Outcome, system string) string {
	return a.dir + "/" + string(outcome) + "@" + url.PathEscape(system)
}

// begin saves what may be restored, and then journals the intent.
func (a *Allocation) begin(ctx context.Context) error {
	st := &a.store.state
	a.dir, a.outcome = path.Join(st.ownName, journalDir, st.nextID()), running
	if err := st.dir.Mkdir(a.dir, 0o700); err != nil {
		return fmt.Errorf("cannot journal the job: %w", err)
	}
	if err := a.save(ctx); err != nil {
		return err
	}
	data, err := json.Marshal(a.intent)
	// If another system has already recovered this one, an intent written now
	// would later undo the work of other jobs.
	err = cmp.Or(err, a.fenced())
	if err == nil {
		err = st.writeDurably(a.intentName(running, a.system), append(data, '\n'))
	}
	err = cmp.Or(err, st.sync(path.Dir(a.dir)), a.fenced())
	if err != nil {
		return fmt.Errorf("cannot journal the job: %w", err)
	}
	return nil
}

// nextID returns a name that sorts after those before it, even if the clock is
// set back.
func (st *state) nextID() string {
	for {
		last := st.lastID.Load()
		if id := max(last+1, time.Now().UnixNano()); st.lastID.CompareAndSwap(last, id) {
			return fmt.Sprintf("%016x", id)
		}
	}
}

// record journals the outcome, and that this system is applying it.
func (a *Allocation) record(outcome Outcome) error {
	st := &a.store.state
	err := st.dir.Rename(a.intentName(a.outcome, a.system), a.intentName(outcome, st.system))
	if errors.Is(err, fs.ErrNotExist) {
		return errTaken
	} else if err == nil {
		a.outcome, a.system = outcome, st.system
		err = st.sync(a.dir)
	}
	return unfinished(err)
}

// unfinished explains a failure to update the journal.
func unfinished(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w, because %s in the backing directory cannot be written: %w", ErrUnfinished, dataset.StateDir, err)
}

// forget removes the allocation from the journal. That must be durable before
// the datasets are granted again, or recovery would undo the next job's work.
func (a *Allocation) forget() error {
	st := &a.store.state
	err := st.dir.Remove(a.intentName(a.outcome, a.system))
	if err == nil {
		err = st.sync(a.dir)
	} else if taken, _ := st.findIntent(a.dir); taken != "" && errors.Is(err, fs.ErrNotExist) {
		return nil // the system that has renamed it needs the copies
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return unfinished(err)
	}
	_ = st.dir.RemoveAll(a.dir) // or else at the next mount
	return nil
}

// keep takes the allocation out of the journal, but leaves it for a person.
func (a *Allocation) keep() error {
	st := &a.store.state
	if err := st.dir.MkdirAll(keptDir, 0o700); err != nil {
		return err
	}
	if err := st.dir.Rename(a.dir, path.Join(keptDir, path.Base(a.dir))); err != nil {
		return err
	}
	return errors.Join(st.sync(keptDir), st.sync(path.Dir(a.dir)))
}

func (a *Allocation) keptName(i int) string {
	return path.Join(keptDir, path.Base(a.dir), savedDir, fmt.Sprint(i))
}
