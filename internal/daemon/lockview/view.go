// Package lockview describes the lock table to its users: the tables of .ctl,
// events, metrics, and the sentences of errors and of the log.
//
// It never changes the table, and gives up on a read of /proc that is stuck. It
// takes no lock and reads nothing while it has one of its own two mutexes.
package lockview

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/stuck"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/waitgraph"
)

// InodeQName is the qname under which the names of one file exclude each
// other. No user can choose it.
const InodeQName = "\x00INODE"

// A Table is what views are of.
type Table struct {
	Manager   *enq.Manager
	Graph     *waitgraph.Graph
	Inspector *proc.Inspector
	// Prepare is called before a snapshot. It returns the test of whether a request
	// that is not held really waits, since some are yet to be judged.
	Prepare func() (waits func(enq.Token) bool)
	// MaySee returns the test of whether a caller may know of a dataset. The
	// test must not block for long.
	MaySee func(vfile.Caller) func(name string) bool
	// Describe identifies the maker of a request that was granted without that.
	Describe func(tid int) proc.Thread

	// Stuck has the processes whose reads of /proc were given up on. A read of a command
	// line blocks for as long as the process is in a page fault on stuck storage.
	Stuck stuck.Guard[proc.ID]
}

// A View describes the table to one user. It remembers what it reads, so it
// serves for one look. It is not safe for concurrent use.
type View struct {
	t         *Table
	viewer    vfile.Caller
	maySee    func(name string) bool
	processes map[proc.ID]process
	// users has the pids that have each held file open, once an inheritor is sought.
	users map[proc.File][]int
	// mappers is the same for the mapped files, by inode.
	mappers map[uint64][]int
}

// View returns the table as the caller may see it.
func (t *Table) View(c vfile.Caller) *View {
	return &View{t: t, viewer: c, maySee: t.MaySee(c), processes: map[proc.ID]process{}}
}

// Locks returns every hold and waiter, in queue order.
func (v *View) Locks() []ctl.Lock { return v.locks(v.snapshot().Rows) }

// snapshot leaves out the requests that may yet turn out not to wait.
func (v *View) snapshot() enq.Snapshot {
	waits := v.t.Prepare()
	snapshot, unjudged := v.t.Manager.Snapshot(), map[enq.Token]bool{}
	snapshot.Rows = slices.DeleteFunc(snapshot.Rows, func(r enq.Row) bool {
		if !r.Held && !waits(r.Token) {
			unjudged[r.Token] = true
		}
		return unjudged[r.Token]
	})
	hidden := func(t enq.Token) bool { return unjudged[t] }
	for i := range snapshot.Rows {
		row := &snapshot.Rows[i]
		row.BlockedBy = slices.DeleteFunc(row.BlockedBy, hidden)
	}
	snapshot.Cycles = slices.DeleteFunc(snapshot.Cycles, func(c enq.Cycle) bool { return slices.ContainsFunc(c.Tokens, hidden) })
	return snapshot
}

func (v *View) locks(rows []enq.Row) []ctl.Lock {
	rows = foldInodes(rows)
	locks := make([]ctl.Lock, len(rows))
	for i, row := range rows {
		locks[i] = v.lock(row)
	}
	return locks
}

// foldInodes merges each claim on an inode into that on its name, which comes
// just before it. One that stands alone is on a file whose name has gone.
func foldInodes(rows []enq.Row) []enq.Row {
	folded := make([]enq.Row, 0, len(rows))
	for _, row := range rows {
		if row.QName != InodeQName {
			folded = append(folded, row)
			continue
		}
		if n := len(folded); n > 0 && folded[n-1].Token == row.Token && folded[n-1].RName == row.Label {
			for _, t := range row.BlockedBy {
				if named := &folded[n-1]; !slices.Contains(named.BlockedBy, t) {
					named.BlockedBy = append(slices.Clip(named.BlockedBy), t)
				}
			}
			continue
		}
		row.QName, row.RName, row.Label = enq.DatasetQName, row.Label, ""
		if row.Owner.Job == "" { // an atomic job holds a directory's attributes so
			row.RName += " (deleted)"
		}
		folded = append(folded, row)
	}
	return folded
}

func (v *View) lock(row enq.Row) ctl.Lock { return v.lockOf(row, v.Owner(row.Token, row.Owner)) }

func (v *View) lockOf(row enq.Row, o Owner) ctl.Lock {
	if v.viewer.May(o.UID) {
		o.Command = cmp.Or(o.commandLine, o.Command)
	} else {
		program, _, _ := strings.Cut(o.Command, " ")
		o.Command = path.Base(cmp.Or(program, "?"))
		if row.QName == enq.DatasetQName && !v.maySee(row.RName) {
			row.RName = ctl.HiddenName
		}
	}
	l := ctl.Lock{
		Token: string(row.Token), Scope: row.Scope.String(), QName: row.QName, RName: row.RName, RNameEncoded: ctl.Exact(row.RName),
		Mode: row.Mode.String(), State: ctl.StateWait, Since: row.Since, BlockedBy: texts(row.BlockedBy),
		System: o.System, Job: o.Job, PID: o.PID, TID: o.TID, UID: o.UID, Command: o.Command,
		Append: o.appends, Declared: o.declared, Atomic: o.atomic, Provisional: row.QName == enq.DatasetQName && row.Label != "",
	}
	if row.Held {
		l.State = ctl.StateOwn
	}
	return l
}

func texts(tokens []enq.Token) []string {
	all := make([]string, len(tokens))
	for i, t := range tokens {
		all[i] = string(t)
	}
	return all
}
