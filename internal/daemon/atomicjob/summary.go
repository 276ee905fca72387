package atomicjob

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/txn"
)

// maxNamed is how many names a clause of a summary gives before it counts the rest.
const maxNamed = 10

// Changes is the net effect of a transaction. Its temporary files are in no list.
type Changes struct {
	// Altered has the names that existed before, and Added those that did not. Each is sorted.
	Altered, Added []string
	// directories has those of the names that are or were directories.
	directories map[string]bool
}

// ChangesOf sums up a transaction's records. Those do not tell of the removal of a file
// that it has made, so lasted reports whether a name was there at its end.
func ChangesOf(records []txn.Record, lasted func(name string) bool) Changes {
	type fate struct{ existed, exists bool }
	fates, c := map[string]fate{}, Changes{directories: map[string]bool{}}
	note := func(r txn.Record, name string, was, is bool) {
		f, seen := fates[name]
		fates[name] = fate{existed: f.existed || !seen && was, exists: is}
		if r.Dir {
			c.directories[name] = true
		}
	}
	for _, r := range records {
		switch {
		case r.Name == "" || r.Op == txn.Listed:
		case r.Op == txn.Renamed:
			note(r, r.Name, true, false)
			note(r, r.To, false, true)
		default:
			note(r, r.Name, r.Op != txn.Created, r.Op != txn.Removed)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fates)) {
		if f := fates[name]; f.existed {
			c.Altered = append(c.Altered, name)
		} else if f.exists && lasted(name) {
			c.Added = append(c.Added, name)
		}
	}
	return c
}

// Files returns the names of all but the directories.
func (c Changes) Files() []string {
	return slices.DeleteFunc(slices.Concat(c.Altered, c.Added), func(name string) bool { return c.directories[name] })
}

// Without returns the changes but for those that a rollback has left.
func (c Changes) Without(left []txn.Left) Changes {
	stays := map[string]bool{}
	for _, l := range left {
		stays[l.Name] = true
	}
	rest := func(names []string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return stays[name] })
	}
	return Changes{rest(c.Altered), rest(c.Added), c.directories}
}

// Undone says what a rollback of the changes has done, or is empty if there were none.
func (c Changes) Undone() string {
	var clauses []string
	if len(c.Altered) > 0 {
		clauses = append(clauses, "restored "+someOf(c.Altered))
	}
	if len(c.Added) > 0 {
		clauses = append(clauses, "removed "+someOf(c.Added))
	}
	return strings.Join(clauses, "; ")
}

func someOf(names []string) string {
	var quoted []string
	for _, name := range names[:min(len(names), maxNamed)] {
		quoted = append(quoted, ctl.Quote(name))
	}
	if len(names) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(names)-maxNamed)
	}
	return strings.Join(quoted, ", ")
}

// WantsOf returns the datasets of some claims, each in its strongest mode. While they
// are more than limit, the deepest are replaced by their directories.
func WantsOf(claims []enq.Claim, limit int) (wants ctl.Wants) {
	modes, depth := map[string]enq.Mode{}, 0
	for _, c := range claims {
		if c.QName == enq.DatasetQName {
			modes[c.RName] = max(modes[c.RName], c.Mode)
			depth = max(depth, strings.Count(c.RName, "/"))
		}
	}
	for ; len(modes) > limit && depth >= 0; depth-- {
		shallower := map[string]enq.Mode{}
		for name, mode := range modes {
			if strings.Count(name, "/") == depth {
				name = path.Dir(name)
			}
			shallower[name] = max(shallower[name], mode)
		}
		modes = shallower
	}
	for _, name := range slices.Sorted(maps.Keys(modes)) {
		if modes[name] == enq.Exclusive {
			wants.OLD = append(wants.OLD, ctl.Text(name))
		} else {
			wants.SHR = append(wants.SHR, ctl.Text(name))
		}
	}
	return wants
}
