package report

import (
	"errors"
	"slices"
	"syscall"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
)

// A Filter chooses rows of the lock table.
type Filter func(ctl.Lock) bool

// Rows reads the rows of a mount's lock table that f chooses. The result is
// never nil, so that it is an array in JSON.
func (f Filter) Rows(m *ctl.Mount) ([]ctl.Lock, error) {
	rows, err := m.Locks()
	return f.of(rows), err
}

func (f Filter) of(rows []ctl.Lock) []ctl.Lock {
	chosen := []ctl.Lock{}
	for _, row := range rows {
		if f(row) {
			chosen = append(chosen, row)
		}
	}
	return chosen
}

// Paths chooses the rows about any of a user's paths: the file under any of its
// names, the directories above it and whatever is beneath it. With no paths it
// chooses every row.
func Paths(m *ctl.Mount, paths ...string) (Filter, error) {
	var filters []Filter
	for _, path := range paths {
		name, err := m.Resolve(path)
		if err != nil {
			return nil, err
		}
		filters = append(filters, aboutDataset(m, name))
	}
	return func(row ctl.Lock) bool {
		return len(filters) == 0 || slices.ContainsFunc(filters, func(f Filter) bool { return f(row) })
	}, nil
}

func aboutDataset(m *ctl.Mount, name string) Filter {
	file, err := m.Identify(name)
	linked := err == nil && file.Links > 1
	return func(row ctl.Lock) bool {
		if touches := row.Touches(name); touches || !linked || !row.IsDataset() {
			return touches
		}
		other, err := m.Identify(row.Name())
		if errors.Is(err, syscall.ETIMEDOUT) { // each further row could take as long
			linked = false
		}
		return err == nil && other.Inode == file.Inode
	}
}

// ofProcess chooses the rows of a process or a thread on this system, and
// those of its descendants.
func ofProcess(system string, pid int) Filter {
	descends := map[int]bool{}
	return func(row ctl.Lock) bool {
		if row.System != system {
			return false
		}
		if _, known := descends[row.PID]; !known {
			descends[row.PID] = slices.ContainsFunc(proc.Lineage(row.PID), func(id proc.ID) bool { return id.PID == pid })
		}
		return row.PID == pid || row.TID == pid || descends[row.PID]
	}
}
