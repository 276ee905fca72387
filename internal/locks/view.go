package locks

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"dsfs/enq"
	"dsfs/internal/ctl"
	"dsfs/internal/proc"
	"dsfs/internal/vfile"
)

// A View describes the table to one user. It remembers what it reads from
// /proc, so it serves for one look. It is not safe for concurrent use.
type View struct {
	s         *Service
	viewer    vfile.Caller
	maySee    func(name string) bool
	processes map[proc.ID]process
	// users has the pids that have each held file open, once an heir is sought.
	users map[openFile][]int
}

// process is what a View has learned of one.
type process struct {
	alive        bool
	command, job string
}

// View returns the table as the caller may see it.
func (s *Service) View(c vfile.Caller) *View {
	return &View{s: s, viewer: c, maySee: s.opts.MaySee(c), processes: map[proc.ID]process{}}
}

func (s *Service) viewAsRoot() *View { return s.View(vfile.Caller{}) }

// Locks returns every hold and waiter, in queue order.
func (v *View) Locks() []ctl.Lock { return v.locks(v.snapshot().Rows) }

// Notice returns the rows that an event is about.
func (v *View) Notice(n Notice) []ctl.Lock { return v.locks(n.rows) }

// snapshot leaves out the requests that may yet turn out not to wait.
func (v *View) snapshot() enq.Snapshot {
	s := v.s
	s.mount.Settle()
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot := s.table.Manager().Snapshot()
	unjudged := func(t enq.Token) bool {
		h := s.holds[t]
		return h != nil && h.state == submitted && (h.entry == nil || !h.entry.Held())
	}
	snapshot.Rows = slices.DeleteFunc(snapshot.Rows, func(r enq.Row) bool { return !r.Held && unjudged(r.Token) })
	for i := range snapshot.Rows {
		row := &snapshot.Rows[i]
		row.BlockedBy = slices.DeleteFunc(row.BlockedBy, unjudged)
	}
	snapshot.Cycles = slices.DeleteFunc(snapshot.Cycles, func(c enq.Cycle) bool { return slices.ContainsFunc(c.Tokens, unjudged) })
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
		if row.QName != inodeQName {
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
		row.QName, row.RName = enq.DatasetQName, row.Label+" (deleted)"
		folded = append(folded, row)
	}
	return folded
}

func (v *View) lock(row enq.Row) ctl.Lock {
	o := v.owner(row)
	if !v.viewer.May(o.UID) {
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

// owner adds what was too costly to learn when the request was made.
func (v *View) owner(row enq.Row) enq.Owner {
	o, h := row.Owner, v.s.find(row.Token)
	if h == nil || o.PID == 0 {
		return o
	}
	p := v.process(h.request.Party.Process())
	if !p.alive {
		if heir := v.heir(h); heir.PID != 0 {
			o.PID, o.TID, o.Command, p = heir.PID, heir.PID, heir.Name, v.process(heir.ID)
		}
	}
	if h.request.Command == "" && v.viewer.May(o.UID) {
		o.Command = cmp.Or(p.command, o.Command)
	}
	o.Job = cmp.Or(o.Job, p.job)
	return o
}

func (v *View) process(id proc.ID) process {
	p, known := v.processes[id]
	if known {
		return p
	}
	p.command = proc.CommandLine(id)
	p.alive = p.command != "" || id.Alive()
	s := v.s
	s.mu.Lock()
	anyJobs := len(s.byAnchor) > 0
	s.mu.Unlock()
	if p.alive && anyJobs {
		lineage := proc.Lineage(id.PID)
		s.mu.Lock()
		for _, job := range s.jobsOf(lineage) {
			p.job = cmp.Or(p.job, job.request.Job)
		}
		s.mu.Unlock()
	}
	v.processes[id] = p
	return p
}

// heir finds a process that has the descriptor of a hold whose opener is dead,
// since that is the one that an operator must look at.
func (v *View) heir(h *Hold) proc.Stat {
	s := v.s
	s.mu.Lock()
	file, heir := h.file, h.heir
	s.mu.Unlock()
	if file.inode == 0 || heir.PID != 0 && heir.Alive() {
		return heir
	}
	heir = proc.Stat{}
	for _, pid := range v.usersOf(file) {
		st, err := proc.ReadStat(pid)
		s.mu.Lock()
		opener := false // of a like hold, which would explain its descriptor
		for other := range s.byOpener[st.ID] {
			opener = opener || other.file == file
		}
		s.mu.Unlock()
		if err == nil && !opener {
			heir = st
			break
		}
	}
	s.mu.Lock()
	h.heir = heir
	s.mu.Unlock()
	return heir
}

// usersOf searches /proc only once, however many holds have lost their opener.
func (v *View) usersOf(file openFile) []int {
	if v.users == nil {
		v.users = map[openFile][]int{}
		for _, pid := range proc.All() {
			for _, o := range proc.Opens(pid, v.s.mount.Device(), inheritable, v.s.isOpen) {
				used := openFile{o.Inode, o.Access}
				v.users[used] = append(v.users[used], pid)
			}
		}
	}
	return v.users[file]
}
