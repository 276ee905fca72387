package migrate

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/whole"
)

// The files of one write are its intent, and these beside it.
const (
	// oldSuffix marks old content that can be renamed back, and copySuffix that which must be copied.
	oldSuffix, copySuffix = ".old", ".copy"
	// closedSuffix marks a symbolic link that says that the write was only being flushed.
	closedSuffix = ".closed"
)

// A writeIntent says how a file was before a write.
type writeIntent struct {
	// Names has two if a directory above the file was being renamed. Inode then tells which.
	Names    []ctl.Text   `json:"names"`
	Inode    uint64       `json:"inode"`
	Writer   whole.Writer `json:"writer"`
	Created  bool         `json:"created"`
	Size     int64        `json:"size"`
	Mode     uint32       `json:"mode"`
	Modified int64        `json:"modified_ns"`
}

func (m *migration) convertWrites(system string) error {
	dir := path.Join(store.SystemDir(system), writesDir)
	names, err := m.list(dir)
	if err != nil {
		return err
	}
	damaged := map[string]bool{}
	for _, id := range names {
		if strings.Contains(id, ".") {
			continue
		}
		if err := m.convertWrite(system, path.Join(dir, id)); errors.Is(err, errDamaged) {
			m.leave(path.Join(dir, id), err)
			damaged[id] = true
		} else if err != nil {
			return err
		}
	}
	// What is left belongs to writes that had ended.
	for _, name := range names {
		if id, _, _ := strings.Cut(name, "."); !damaged[id] {
			_ = m.private.Remove(path.Join(dir, name))
		}
	}
	_ = m.private.Remove(dir) // unless an entry is damaged
	return nil
}

func (m *migration) convertWrite(system, id string) error {
	data, err := m.private.ReadFile(id)
	if err != nil {
		return err
	}
	var in writeIntent
	if json.Unmarshal(data, &in) != nil || len(in.Names) == 0 {
		if m.exists(id+oldSuffix) || m.exists(id+copySuffix) {
			return errDamaged
		}
		return nil // a crash tore it before its write had changed anything
	}
	name, err := m.nameOf(in)
	if err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	f := txn.Foundling{
		Options: txn.Options{Kind: txn.Write, User: store.User{UID: in.Writer.UID}, Program: in.Writer.Command, Keep: true},
		Home:    system, Owner: system, ID: path.Base(id), Closed: m.wasClosed(id, name), Records: m.recordsOf(in, id, name),
		Saved: map[int]string{1: id + oldSuffix},
	}
	if m.exists(id + copySuffix) {
		f.Saved[1] = id + copySuffix
	}
	f.Note, _ = json.Marshal(in.Writer) // it has nothing that could fail
	if err := m.journal.Adopt(f); err != nil {
		return err
	}
	return m.retire(id)
}

// nameOf returns the name that a write's file has now.
func (m *migration) nameOf(in writeIntent) (name string, err error) {
	best := -1
	for _, candidate := range in.Names {
		if err := dataset.CheckName(string(candidate)); err != nil {
			return "", err
		}
		fit := 0
		if st, err := m.store.Stat(string(candidate)); err == nil && st.Ino == in.Inode {
			fit = 2
		} else if err == nil {
			fit = 1
		}
		if fit > best {
			name, best = string(candidate), fit
		}
	}
	return name, nil
}

// wasClosed reports whether a write had succeeded, and this kernel still has its data.
func (m *migration) wasClosed(id, name string) bool {
	mark, _ := m.private.Readlink(id + closedSuffix)
	st, err := m.store.Stat(name)
	return err == nil && proc.Realm() != "" && mark == fmt.Sprint(proc.Realm(), " ", st.Size)
}

func (m *migration) recordsOf(in writeIntent, id, name string) []txn.Record {
	if in.Created {
		return []txn.Record{{Op: txn.Created, Name: name}}
	}
	// Version 1 saved only these two attributes. The old file, or else the present one, has the rest.
	attrs := m.attrsOf(path.Join(dataset.StateDir, id+oldSuffix), name)
	modified := time.Unix(0, in.Modified)
	attrs.Mode, attrs.Modified = in.Mode, [2]int64{modified.Unix(), int64(modified.Nanosecond())}
	records := []txn.Record{{Op: txn.Appended, Name: name, Size: in.Size, Attrs: attrs}}
	if m.exists(id + copySuffix) {
		return append(records, txn.Record{Op: txn.Updated, Name: name, Size: in.Size, InPlace: true})
	} else if m.exists(id + oldSuffix) {
		return append(records, txn.Record{Op: txn.Replaced, Name: name, Emptied: true})
	}
	return records
}

// attrsOf returns the attributes of the first of names that has any.
func (m *migration) attrsOf(names ...string) *txn.Attrs {
	for _, name := range names {
		fd, err := m.store.OpenAt(name, unix.O_PATH, 0)
		if err != nil {
			continue
		}
		attrs, err := txn.ReadAttrs(fd)
		_ = unix.Close(fd)
		if err == nil {
			return attrs
		}
	}
	return &txn.Attrs{UID: uint32(unix.Geteuid()), GID: uint32(unix.Getegid())}
}
