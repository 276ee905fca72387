package waitgraph

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/proc"
)

// A world is made-up processes, with a real manager and graph. It is both their
// Processes and their Look.
type world struct {
	*Graph
	manager   enq.Manager
	processes map[int]*process
	sleeps    map[int]proc.Sleep
	inodes    map[string]uint64
	stacks    map[int]uint64
	// restless has the threads that will turn out to have run during a look.
	restless map[int]bool
	// afterOpens is called, if it is set, each time that descriptors have been read.
	afterOpens func()
	seq        uint64
}

type process struct {
	proc.Program
	parent   int
	image    uint64
	opens    []proc.Open
	holds    map[int]*Request // by descriptor
	mapped   map[uint64]bool
	channels []proc.Channel
	flocked  bool
	// closed is set if the process cannot be inspected.
	closed bool
}

func newWorld() *world {
	w := &world{processes: map[int]*process{}, sleeps: map[int]proc.Sleep{}, inodes: map[string]uint64{}, restless: map[int]bool{}}
	w.Graph = New(w, &w.manager)
	return w
}

// Threads are numbered from their process's pid, which is a multiple of 10.
func (w *world) of(tid int) *process { return w.processes[tid/10*10] }

// spawn makes a process whose threads all run.
func (w *world) spawn(pid, parent, threads int) *process {
	p := &process{Program: proc.Program{ID: proc.ID{PID: pid, Start: 1}}, parent: parent, holds: map[int]*Request{}, mapped: map[uint64]bool{}}
	for i := range threads {
		p.Threads, w.sleeps[pid+i] = append(p.Threads, pid+i), running
	}
	w.processes[pid] = p
	return p
}

// The ways in which a made-up thread sleeps.
var (
	running  = proc.Sleep{MayWake: true}
	onTimer  = proc.Sleep{Kind: proc.InOtherCall, MayWake: true}
	onFutex  = proc.Sleep{Kind: proc.OnFutex}
	anyChild = proc.Sleep{Kind: proc.InOtherCall, AnyChild: true}
)

func onChild(pid int) proc.Sleep { return proc.Sleep{Kind: proc.InOtherCall, Processes: []int{pid}} }

func onPipes(ids ...uint64) proc.Sleep {
	s := proc.Sleep{Kind: proc.InOtherCall}
	for _, id := range ids {
		s.Channels = append(s.Channels, writeEnd(id))
	}
	return s
}

func writeEnd(id uint64) proc.Channel {
	return proc.Channel{Kind: proc.Pipe, ID: id, Access: unix.O_WRONLY}
}

// ask submits a thread's request for a dataset.
func (w *world) ask(tid int, kind Kind, name string, mode enq.Mode, inside ...enq.Token) *Request {
	w.seq++
	p := w.of(tid)
	r := &Request{
		Token: enq.Token(fmt.Sprint(w.seq)), Seq: w.seq, Kind: kind,
		Thread: proc.Thread{TID: tid, Process: p.ID, Threads: len(p.Threads), Image: p.image},
		Asked:  []enq.Claim{{Resource: enq.Resource{QName: enq.DatasetQName, RName: name}, Mode: mode}},
	}
	w.Add(r)
	e, _ := w.manager.Submit(enq.Request{Claims: r.Asked, Token: r.Token, Relations: enq.Relations{Inside: inside}})
	w.Update(r, func(s *State) { s.Held, s.Waiting, s.Inside = e.Held(), !e.Held(), inside })
	if !e.Held() {
		w.sleeps[tid] = onTimer // as /proc shows a FUSE request
	}
	return r
}

// open is ask for an open that is granted, as a descriptor.
func (w *world) open(tid, fd int, name string, mode enq.Mode, inside ...enq.Token) *Request {
	r := w.ask(tid, Open, name, mode, inside...)
	if w.inodes[name] == 0 {
		w.inodes[name] = uint64(len(w.inodes) + 1)
	}
	w.Update(r, func(s *State) { s.File = proc.File{Inode: w.inodes[name], Access: int(mode)} })
	w.give(tid, fd, r)
	return r
}

// give hands a process the descriptor of a hold.
func (w *world) give(pid, fd int, hold *Request) {
	p := w.of(pid)
	p.opens, p.holds[fd] = append(p.opens, proc.Open{FD: fd, File: w.State(hold).File}), hold
}

func (w *world) Lineage(pid int) (lineage []proc.ID) {
	for p := w.processes[pid]; p != nil; p = w.processes[p.parent] {
		lineage = append(lineage, p.ID)
	}
	return lineage
}

func (w *world) Opens(tid, limit int, wanted func(uint64) bool) []proc.Open {
	if w.afterOpens != nil {
		defer w.afterOpens()
	}
	return slices.DeleteFunc(slices.Clone(w.of(tid).opens), func(o proc.Open) bool { return limit > 0 && o.FD >= limit || !wanted(o.Inode) })
}

func (w *world) SameOpen(aTID int, a proc.Open, bTID int, b proc.Open) bool {
	return w.of(aTID).holds[a.FD] == w.of(bTID).holds[b.FD]
}

func (w *world) Mapped(tid int) map[uint64]bool { return w.of(tid).mapped }
func (w *world) Alive(id proc.ID) bool          { return w.processes[id.PID] != nil }
func (w *world) Getenv(int, string) string      { return "" }
func (w *world) Sleep(tid int) proc.Sleep       { return w.sleeps[tid] }
func (w *world) StillAsleep(tid int) bool       { return !w.restless[tid] }
func (w *world) StackRoom(tid int) uint64       { return w.stacks[tid] }
func (w *world) Refresh() bool                  { return false }

func (w *world) Program(pid int) (proc.Program, bool) {
	if p := w.processes[pid]; p != nil && !p.closed {
		return p.Program, true
	}
	return proc.Program{}, false
}

func (w *world) matching(test func(*process) bool) (pids []int) {
	for pid, p := range w.processes {
		if test(p) {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

func (w *world) Children(pid int) []int {
	return w.matching(func(p *process) bool { return p.parent == pid })
}

// Orphans is every process that has no parent.
func (w *world) Orphans(id proc.ID) []int {
	return w.matching(func(p *process) bool { return p.parent == 0 && p.ID != id })
}

func (w *world) Mappers(inode uint64) []int {
	return w.matching(func(p *process) bool { return p.mapped[inode] })
}

func (w *world) Has(pid int, file proc.File) bool {
	return w.of(pid).mapped[file.Inode] || slices.ContainsFunc(w.of(pid).opens, func(o proc.Open) bool { return o.File == file })
}

func (w *world) Flocked(pid int, _ proc.File) bool { return w.of(pid).flocked }

func (w *world) Users(c proc.Channel) []int {
	return w.matching(func(p *process) bool {
		return slices.Contains(p.channels, c) || slices.ContainsFunc(p.opens, func(o proc.Open) bool { return o.Channel() == c })
	})
}
