package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"slices"
	"strings"

	"dsfs/dataset"
)

// Recover completes the dispositions of the jobs that a dead system left in the
// journal: this one's last daemon, or another host's. It leaves the other
// systems of a sysplex alone. Outside a sysplex it completes every job.
//
// Each job is first passed to stop, which must end any of its processes that
// could still write, beyond those that NoteMembers listed. The caller grants none
// of their datasets until Recover returns an error other than ErrUnfinished, or
// none. Several systems may recover the same one at once. fence, which may be nil,
// is as in Job.
func (s *Store) Recover(system string, stop func(Job), fence func() error) error {
	all, err := s.journalled()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnfinished, err)
	}
	// No daemon serves alone beside a sysplex, so a job of no system is dead too.
	// So is one that this system took over at an earlier attempt.
	begun := func(a *Allocation) bool { return strings.HasPrefix(a.dir, systemDir(system)+"/") }
	dead := func(a *Allocation) bool {
		return a.system == system || a.system == "" || s.state.system == "" || begun(a) && a.system == s.state.system
	}
	all = slices.DeleteFunc(all, func(a *Allocation) bool { return !dead(a) && !begun(a) })
	for _, a := range all {
		if dead(a) {
			a.killMembers()
			stop(a.intent.Job)
		}
	}
	if err := s.recoverWritesOf(system, fence); err != nil {
		return fmt.Errorf("%w: %w", ErrUnfinished, err)
	}
	for _, a := range all {
		failed := errTaken
		if dead(a) {
			owner := a.system
			a.intent.Job.Fence = fence
			s.Refresh(a.Datasets()...)
			failed = a.End(Abnormal) // or the outcome that is journalled
			if a.complete && s.onRecovered != nil {
				s.onRecovered(Recovered{Job: a.intent.Job, System: owner, Note: a.intent.Note, Ending: EndingOf(a), Err: failed})
			}
		}
		if errors.Is(failed, errTaken) {
			failed = fmt.Errorf("%w: %w", ErrUnfinished, failed)
		}
		err = errors.Join(err, failed)
		if errors.Is(err, ErrUnfinished) {
			break // an older job may enclose this one, and must come after it
		}
	}
	return err
}

// Unfinished returns the systems, live or dead, that have jobs in the journal
// or whole-file writes in progress.
func (s *Store) Unfinished() (systems []string, err error) {
	all, err := s.journalled()
	if err == nil {
		systems, err = s.writing()
	}
	for _, a := range all {
		systems = append(systems, a.system)
	}
	slices.Sort(systems)
	return slices.Compact(systems), err
}

// journalled returns the allocations in the journals of all systems, live or
// dead. They are newest first, which is the order to recover them in, so that
// a job undoes more than its steps do.
func (s *Store) journalled() ([]*Allocation, error) {
	systems, err := Systems(s)
	if err != nil {
		return nil, err
	}
	var all []*Allocation
	for _, system := range systems {
		dirs, err := s.state.list(path.Join(systemDir(system), journalDir))
		if err != nil {
			return nil, err
		}
		for _, dir := range dirs {
			if a, err := s.readAllocation(dir); err != nil {
				return nil, fmt.Errorf("cannot read the journal in %s/%s; repair it, or remove it to leave its datasets as they are: %w", dataset.StateDir, dir, err)
			} else if a != nil {
				all = append(all, a)
			}
		}
	}
	slices.SortFunc(all, func(a, b *Allocation) int { return cmp.Compare(path.Base(b.dir), path.Base(a.dir)) })
	return all, nil
}

// readAllocation returns nil if dir has no intent, yet or any longer.
func (s *Store) readAllocation(dir string) (*Allocation, error) {
	for {
		name, err := s.state.findIntent(dir)
		if name == "" {
			return nil, err
		}
		data, err := s.state.dir.ReadFile(name)
		if gone(err) {
			continue // it has just been renamed or removed
		} else if err != nil {
			return nil, err
		}
		outcome, system, _ := strings.Cut(path.Base(name), "@")
		a := &Allocation{store: s, dir: dir, outcome: Outcome(outcome)}
		if !slices.Contains([]Outcome{running, Normal, Abnormal, Unstarted}, a.outcome) {
			return nil, fmt.Errorf("%q is not an outcome", outcome)
		}
		a.system, err = url.PathUnescape(system)
		a.resumed = a.outcome != running
		return a, cmp.Or(err, json.Unmarshal(data, &a.intent), a.intent.check())
	}
}

func (st *state) findIntent(dir string) (string, error) {
	names, err := st.list(dir)
	for _, name := range names {
		if strings.Contains(path.Base(name), "@") {
			return name, nil
		}
	}
	return "", err
}

// openJournal clears away what a daemon that died had half written or half
// removed. Only a system itself begins allocations in its journal.
func (st *state) openJournal() error {
	journal := path.Join(st.ownName, journalDir)
	if err := st.dir.Mkdir(journal, 0o700); err == nil {
		return errors.Join(st.sync(st.ownName), st.sync(path.Dir(st.ownName)), st.sync("."))
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	dirs, err := st.list(journal)
	for _, dir := range dirs {
		name, failed := st.findIntent(dir)
		if name == "" && failed == nil {
			failed = st.dir.RemoveAll(dir)
		}
		err = errors.Join(err, failed)
	}
	return err
}
