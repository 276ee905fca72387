package migrate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/dispose"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
)

// A jobIntent is the file OUTCOME@SYSTEM in a job's directory. It is also a valid note
// of a job's transaction.
type jobIntent struct {
	Job       store.Job       `json:"job"`
	Datasets  []jobDataset    `json:"datasets"`
	Note      json.RawMessage `json:"note,omitempty"`
	Unstarted bool            `json:"unstarted,omitempty"`
}

type jobDataset struct {
	DD         string              `json:"dd"`
	Name       ctl.Text            `json:"name"`
	Normal     dataset.Disposition `json:"normal"`
	Abnormal   dataset.Disposition `json:"abnormal"`
	Created    bool                `json:"created,omitempty"`
	Generation bool                `json:"generation,omitempty"`
	InPlace    uint64              `json:"in_place,omitempty,string"`
	// Saved describes the file saved/N. The first release did not record it.
	Saved *struct {
		Size int64  `json:"size,string"`
		CRC  uint32 `json:"crc"`
	} `json:"saved,omitempty"`
}

func (m *migration) convertJobs(system string) error {
	journal := path.Join(store.SystemDir(system), jobsDir)
	ids, err := m.list(journal)
	if err != nil {
		return err
	}
	for _, id := range ids {
		dir := path.Join(journal, id)
		err := m.convertJob(system, dir)
		if err == nil {
			err = m.private.RemoveAll(dir)
		}
		if errors.Is(err, errDamaged) {
			m.leave(dir, err)
		} else if err != nil {
			return err
		}
	}
	_ = m.private.Remove(journal) // unless an entry is damaged
	return nil
}

func (m *migration) convertJob(system, dir string) error {
	names, err := m.list(dir)
	i := slices.IndexFunc(names, func(name string) bool { return strings.Contains(name, "@") })
	if i < 0 { // the job had not begun, or had ended
		return err
	}
	outcome, escapedOwner, _ := strings.Cut(names[i], "@")
	owner, err := url.PathUnescape(escapedOwner)
	if err != nil || !slices.Contains([]string{"running", "normal", "abnormal", "unstarted"}, outcome) {
		return fmt.Errorf("%w: %q is not the name of an intent", errDamaged, names[i])
	}
	in, err := m.readJob(path.Join(dir, names[i]))
	if err != nil {
		return err
	}
	in.Unstarted = outcome == "unstarted"
	f := txn.Foundling{
		Options: txn.Options{Kind: txn.Job, User: in.Job.User, Job: in.Job.Name},
		Home:    system, Owner: owner, ID: path.Base(dir), Committed: outcome == "normal",
		Saved: map[int]string{}, Files: map[string]string{dispose.MembersFile: path.Join(dir, "members")},
	}
	f.Note, err = json.Marshal(in)
	if err != nil {
		return err
	}
	if outcome == "running" || outcome == "abnormal" {
		m.addRestores(&f, in, dir)
		f.Resumed = outcome == "abnormal"
	}
	if err := m.journal.Adopt(f); err != nil {
		return err
	}
	return m.retire(path.Join(dir, names[i]))
}

func (m *migration) readJob(name string) (in jobIntent, err error) {
	data, err := m.private.ReadFile(name)
	if err != nil {
		return in, err
	}
	err = json.Unmarshal(data, &in)
	if err == nil && len(in.Datasets) == 0 {
		err = errors.New("its intent names no dataset")
	}
	for _, d := range in.Datasets {
		dd := dataset.DD{Name: d.DD, Status: dataset.OLD, Normal: d.Normal, Abnormal: d.Abnormal}
		err = cmp.Or(err, dd.Check(), dataset.CheckName(string(d.Name)))
	}
	if err != nil {
		return in, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return in, nil
}

// addRestores makes a snapshot of each saved copy.
func (m *migration) addRestores(f *txn.Foundling, in jobIntent, dir string) {
	for i, d := range in.Datasets {
		if d.Abnormal != dataset.Restore || d.Created {
			continue
		}
		name := string(d.Name)
		parent, _ := m.store.Stat(path.Dir(name)) // the rollback makes one that has gone
		r := txn.Record{
			Op: txn.Updated, Name: name, InPlace: d.InPlace != 0, Inode: d.InPlace,
			Snapshot: &txn.Snapshot{Directory: parent.Ino, Umask: in.Job.Umask},
		}
		if d.Saved != nil {
			r.Size, r.Sum = d.Saved.Size, &d.Saved.CRC
		}
		f.Saved[len(f.Records)] = path.Join(dir, "saved", strconv.Itoa(i))
		f.Records = append(f.Records, r)
	}
}
