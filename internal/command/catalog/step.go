package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"dsfs/dataset"
	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/stamp"
)

// Records is what a job asks for its datasets' records.
type Records struct {
	// DCBs has the formats given for DDs, by name.
	DCBs map[string]record.Format
	// Devices has the DDs that have no dataset.
	Devices []dataset.DeviceDD
	// Check makes a dataset that does not fit its format fail the job.
	Check bool
}

// ParseDCBs reads formats given as NAME:FORMAT for some of the named DDs.
func ParseDCBs(texts, dds []string) (map[string]record.Format, error) {
	dcbs := map[string]record.Format{}
	for _, text := range texts {
		name, format, found := strings.Cut(text, ":")
		f, err := record.ParseFormat(format)
		switch _, twice := dcbs[name]; {
		case !found || name == "":
			err = errors.New("write it as NAME:RECFM[,LRECL[,CODEPAGE]]")
		case twice:
			err = errors.New("the DD has a format already; give it once")
		case !slices.Contains(dds, name):
			err = errors.New("no --dd has that name")
		}
		if err != nil {
			return nil, fmt.Errorf("--dcb %s: %w", ctl.Quote(text), err)
		}
		dcbs[name] = f
	}
	return dcbs, nil
}

// A Step looks after the records of a granted job's datasets, from before its
// command starts until after it has ended.
type Step struct {
	Records
	mount *ctl.Mount
	warn  func(error)
	// held has every dataset that the job names, in order.
	held        []held
	env         []string
	definitions []io.Closer
}

// held is a dataset that a job holds. One from --shr or --old has a DD with no name.
type held struct {
	dd   ctl.DD
	name string
	// appendsAt is the size that it had at the start, if its status is mod.
	appendsAt int64
	// checked is its stamp when it was found to fit its format, if that took reading it.
	checked stamp.Stamp
}

func (h held) wrap(err error) error {
	if err == nil {
		return nil
	}
	return h.dd.Wrap(fmt.Errorf("%s: %w", ctl.Quote(h.name), err))
}

// Prepare labels, checks and concatenates the datasets of a job, whose DDs have
// come to mean datasets. If it fails, the command must not start.
func (r Records) Prepare(m *ctl.Mount, spec ctl.JobSpec, datasets []ctl.Text, warn func(error)) (*Step, error) {
	s := &Step{Records: r, mount: m, warn: warn}
	if err := s.prepare(spec, datasets); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Step) prepare(spec ctl.JobSpec, datasets []ctl.Text) error {
	var names []string
	parts, joined := map[string][]held{}, map[string]bool{}
	for i, dd := range spec.DDs {
		found, err := s.expand(dd, string(datasets[i]))
		if err != nil {
			return dd.Wrap(err)
		}
		s.held = append(s.held, found...)
		if dd.Name == "" {
			continue
		}
		_, again := parts[dd.Name]
		if !again {
			names = append(names, dd.Name)
		}
		parts[dd.Name], joined[dd.Name] = append(parts[dd.Name], found...), again || dd.All
	}
	s.addHolds(dataset.SHR, spec.SHR)
	s.addHolds(dataset.OLD, spec.OLD)
	for i, h := range s.held {
		if err := s.ready(&s.held[i]); err != nil {
			return h.wrap(err)
		}
	}
	for _, name := range names {
		path, err := s.pathOf(parts[name], joined[name])
		if err != nil {
			return err
		}
		s.env = append(s.env, "DD_"+name+"="+path)
	}
	return nil
}

func (s *Step) addHolds(status dataset.Status, names []ctl.Text) {
	for _, name := range names {
		s.held = append(s.held, held{dd: ctl.DD{Status: status, Normal: dataset.Keep, Abnormal: dataset.Keep}, name: string(name)})
	}
}

// ready labels a dataset that the job creates, and checks one that it finds.
func (s *Step) ready(h *held) error {
	dcb, given := s.DCBs[h.dd.Name]
	if !given && !s.Check {
		return nil
	}
	path := s.mount.Path(h.name)
	info, err := os.Stat(path)
	switch {
	case (err != nil || !info.Mode().IsRegular()) && !given:
		return nil // a name may be held before it exists, and a directory has no records
	case err != nil:
		return withoutPath(err)
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file, so it cannot have a --dcb")
	case h.dd.Status == dataset.Mod:
		h.appendsAt = info.Size()
	}
	if given {
		if err := applyDCB(path, dcb, info.Size() == 0 && h.dd.Status != dataset.SHR); err != nil {
			return err
		}
	}
	if !s.Check {
		return nil
	}
	if err := s.verify(h, 0); err != nil {
		return fmt.Errorf("%w; mend the file or its label ('dsfs alloc'), or give --no-check", err)
	}
	return nil
}

// applyDCB labels an empty output. Any other dataset's label must agree with the
// DCB, if it has a label.
func applyDCB(path string, dcb record.Format, emptyOutput bool) error {
	old, err := record.FormatOf(path)
	if err != nil {
		return err
	}
	f := complete(dcb, old)
	switch {
	case emptyOutput:
		if f.Variable() {
			f.RDW = cmp.Or(f.RDW, record.ZOS)
		}
		return label(path, Definition{Format: f})
	case old.RecFM != "" && !f.Agrees(old):
		return fmt.Errorf("it has %s, but --dcb says %s; correct the --dcb, or relabel it with 'dsfs alloc'", old.Flags(), f.Flags())
	}
	return nil
}

// format returns a dataset's label or, if it has none, its DD's DCB.
func (s *Step) format(h held) (record.Format, error) {
	f, err := record.FormatOf(s.mount.Path(h.name))
	if err == nil && f.RecFM == "" {
		f = s.DCBs[h.dd.Name]
	}
	return f, err
}

// verify reports how a dataset, from an offset on, fails to be whole records. One
// that is gone, or that the user may not read, passes.
func (s *Step) verify(h *held, from int64) error {
	f, err := s.format(*h)
	if err == nil && (f.Fixed() || f.Variable()) {
		err = s.verifyAs(f, h, from)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

func (s *Step) verifyAs(f record.Format, h *held, from int64) error {
	path := s.mount.Path(h.name)
	info, err := os.Stat(path)
	switch {
	case err != nil || !info.Mode().IsRegular():
		return withoutPath(err)
	case f.Fixed():
		return peek(s.mount, h.name, func(file *os.File, size int64) error { return record.Verify(file, size, f) })
	}
	now, err := stamp.At(path)
	if err != nil || now == h.checked { // the job has not written it, and it may be large
		return err
	}
	err = peek(s.mount, h.name, func(file *os.File, size int64) error { return record.VerifyFrom(file, min(from, size), size, f) })
	if err == nil {
		h.checked = now
	}
	return err
}

// Env returns the DD_NAME settings for the command.
func (s *Step) Env() []string { return s.env }

// Verify returns an error for each dataset that the job could write, will leave
// behind, and that does not fit its format. If the job has failed already, it only warns.
func (s *Step) Verify(abnormal bool) (failures error) {
	if !s.Check {
		return nil
	}
	seen := map[string]bool{}
	for _, h := range s.held {
		disposition := h.dd.Normal
		if abnormal {
			disposition = h.dd.Abnormal
		}
		if h.dd.Status == dataset.SHR || disposition != dataset.Keep || seen[h.name] {
			continue
		}
		seen[h.name] = true
		if s.verify(&h, h.appendsAt) == nil {
			continue
		}
		// Reading the table waits for the closes that the daemon has yet to finish.
		_, _ = s.mount.Locks()
		misfit := h.wrap(s.verify(&h, 0))
		if !abnormal {
			failures = errors.Join(failures, misfit)
		} else if misfit != nil {
			s.warn(misfit)
		}
	}
	return failures
}

// Close removes the job's concatenations.
func (s *Step) Close() {
	for _, definition := range s.definitions {
		_ = definition.Close() // nothing was stored in it
	}
}
