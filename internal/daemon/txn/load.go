package txn

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

var (
	// errNoLog means that a transaction has not yet begun, or has ended.
	errNoLog   = errors.New("it has no log")
	errDamaged = errors.New("its log is damaged")
)

// dirs returns the directories of the transactions of all systems, live or dead. They
// are newest first, which is the order to recover them in: a job undoes more than the
// writes and steps inside it do.
func (j *Journal) dirs() ([]string, error) {
	systems, err := store.Systems(j.store)
	if err != nil {
		return nil, err
	}
	var all []string
	for _, system := range systems {
		dir := path.Join(store.SystemDir(system), journalDir)
		entries, err := fs.ReadDir(j.private.FS(), dir)
		if err != nil && !gone(err) {
			return nil, err
		}
		for _, entry := range entries {
			all = append(all, path.Join(dir, entry.Name()))
		}
	}
	slices.SortFunc(all, func(a, b string) int { return cmp.Compare(path.Base(b), path.Base(a)) })
	return all, nil
}

// gone reports whether an error means that a file has been removed. NFS gives ESTALE
// if another host removes it, or its directory, while this one has that open.
func gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESTALE) || errors.Is(err, unix.ENOTDIR)
}

// peek opens a transaction that is on the disk, and reads the name of its log. Unless
// that fails, the caller must call Abandon or End.
func (j *Journal) peek(dir string) (*Txn, error) {
	t := j.newTxn(dir)
	err := t.openDir()
	for err == nil && t.log.fd < 0 {
		err = t.openLog()
	}
	if gone(err) {
		err = errNoLog
	}
	if err != nil {
		t.closeFiles()
		return nil, err
	}
	return t, nil
}

// openLog leaves the log closed if it has just been renamed.
func (t *shared) openLog() error {
	name, err := findLog(t.dir)
	if name == "" {
		return cmp.Or(err, errNoLog)
	}
	t.state, err = parseState(name)
	if err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	t.log.fd, err = place{t.dir, name}.open(unix.O_RDWR)
	if gone(err) {
		return nil
	}
	return err
}

// readHeader returns the lines that follow the header.
func (t *shared) readHeader() ([][]byte, error) {
	lines, err := readLines(t.log.fd)
	if gone(err) {
		return nil, errNoLog
	} else if err != nil {
		return nil, err
	}
	if len(lines) == 0 {
		// A crash can tear the header only before anything else is in the directory.
		if names, err := (place{t.dir, "."}).list(0); err != nil || len(names) > 1 || t.state.phase != running {
			return nil, cmp.Or(err, errDamaged)
		}
		return nil, errNoLog
	}
	if err := json.Unmarshal(lines[0], &t.header); err != nil || t.header.Kind == "" {
		return nil, fmt.Errorf("%w at line 1", errDamaged)
	}
	return lines[1:], nil
}

// read reads the log, and works out how far any rollback had come.
func (t *shared) read() error {
	lines, err := t.readHeader()
	if err != nil {
		return err
	}
	t.records = make([]Record, 0, len(lines))
	undoneSteps := map[int]bool{}
	for i, line := range lines {
		r, err := decodeRecord(line, i)
		if err == nil {
			err = t.admit(&r, undoneSteps)
		}
		if err != nil {
			return fmt.Errorf("%w at line %d: %w", errDamaged, i+2, err)
		}
	}
	t.stuck, err = t.slots(stuckSuffix)
	t.markDone(undoneSteps)
	t.doomed = errTornLog // its end may be torn, or only in its attribute, so nothing is appended
	return err
}

func (t *shared) admit(r *Record, undoneSteps map[int]bool) error {
	if r.Op == stepBegan && r.Step == len(t.parents) && r.Parent >= 0 {
		t.parents = append(t.parents, r.Parent)
	}
	if r.Step < 0 || r.Step >= len(t.parents) {
		return fmt.Errorf("step %d has not begun", r.Step)
	}
	if r.Op == stepUndone {
		undoneSteps[r.Step] = true
	}
	if r.Op == spared {
		t.spared[r.Name] = true
	}
	t.records = append(t.records, *r)
	t.reach.add(r)
	return nil
}

// markDone marks the records that have been undone, and those that a crash may have come in.
func (t *shared) markDone(undoneSteps map[int]bool) {
	for step, parent := range t.parents {
		undoneSteps[step] = undoneSteps[step] || undoneSteps[parent]
	}
	s := t.state
	t.doubtful = map[int]bool{}
	var passedNewest, passedNewestOfStep bool
	for i := len(t.records) - 1; i >= 0; i-- {
		r := &t.records[i]
		inStep := s.step != 0 && t.within(r.Step, int(s.step))
		passed := s.phase == undoing && int64(i) >= s.at || inStep && int64(i) >= s.stepAt
		r.done = undoneSteps[r.Step] || passed && !t.stuck[i]
		if r.done || !r.isChange() {
			continue
		}
		// A copy is in the journal before its record is.
		newest := !passedNewest && (r.Op != Updated || s.phase == undoing)
		if newest || t.stuck[i] || t.header.Resumed || inStep && !passedNewestOfStep {
			t.doubtful[i] = true
		}
		if !t.stuck[i] {
			passedNewest, passedNewestOfStep = true, passedNewestOfStep || inStep
		}
	}
}
