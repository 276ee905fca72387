package dispose

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
)

// An intent is all that is needed to end a job. It is the note of the job's transaction.
type intent struct {
	Job     store.Job `json:"job"`
	ID      string    `json:"id,omitempty"`
	Entries []entry   `json:"datasets"`
	// Note is the caller's. Recovery hands it back.
	Note        json.RawMessage `json:"note,omitempty"`
	SharedCache bool            `json:"shared_cache,omitempty"`
	// Unstarted is set only by the migration, for a job whose command never ran.
	Unstarted bool `json:"unstarted,omitempty"`
}

// readIntent fails if a note cannot be one that dsfs wrote.
func readIntent(note []byte) (in intent, err error) {
	if err := json.Unmarshal(note, &in); err != nil {
		return in, err
	}
	for _, e := range in.Entries {
		dd := dataset.DD{Name: e.DD, Status: dataset.OLD, Normal: e.Normal, Abnormal: e.Abnormal}
		if err := cmp.Or(dd.Check(), dataset.CheckName(e.name())); err != nil {
			return in, err
		}
	}
	return in, nil
}

// An entry is one dataset of an intent.
type entry struct {
	DD       string              `json:"dd"`
	Dataset  escaped             `json:"name"`
	Normal   dataset.Disposition `json:"normal"`
	Abnormal dataset.Disposition `json:"abnormal"`
	// Created means that it did not exist before the job.
	Created bool `json:"created,omitempty"`
	// Generation means that it rolls in when the transaction ends.
	Generation bool `json:"generation,omitempty"`
	Directory  bool `json:"directory,omitempty"`
	// Enclosed means that its changes are part of an enclosing job's transaction. After a
	// crash that is rolled back, so recovery applies no disposition to it.
	Enclosed bool `json:"enclosed,omitempty"`
}

func (e entry) name() string { return string(e.Dataset) }

func (e entry) disposes() bool { return e.Normal != dataset.Keep || e.Abnormal != dataset.Keep }

func (e entry) restores(outcome store.Outcome) bool {
	return outcome == store.Abnormal && e.Abnormal == dataset.Restore && !e.Created
}

func (e entry) deletes(outcome store.Outcome) bool {
	switch outcome {
	case store.Normal:
		return e.Normal == dataset.Delete
	case store.Abnormal:
		return e.Abnormal != dataset.Keep && !e.restores(outcome)
	default:
		return e.Created
	}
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
