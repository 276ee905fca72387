package waitgraph

import (
	"container/list"
	"iter"
	"runtime"
	"slices"
	"sync"

	"dsfs/enq"
	"dsfs/internal/common/proc"
)

// A Kind is what a request is for, which decides what holds it is inside.
type Kind uint8

const (
	// Open is an open of a dataset or of a named enqueue.
	Open Kind = iota
	// FileCall is a rename, link, truncate or unlink. It is inside the opens
	// of its own process.
	FileCall
	// DirectoryCall is a rename or removal of a directory. It is inside every
	// open, since those follow it, and so waits only for jobs.
	DirectoryCall
	// Job is the request of a process that does nothing else while it waits.
	Job
	// Item is a job that its submitter does not stop to wait for.
	Item
)

// IsJob reports whether the kind is Job or Item.
func (k Kind) IsJob() bool { return k == Job || k == Item }

// An Effect is what a FileCall does to the files that it names.
type Effect uint8

const (
	// ChangesContent waits for every hold.
	ChangesContent Effect = iota
	// MovesName is a rename or unlink. It does not wait for a program that runs
	// the file, which keeps its content.
	MovesName
	// AddsName is a link. It does not wait for the opens that only read.
	AddsName
)

// A Request is a waiter or a hold of this host. Its exported fields must not
// change once it is in a graph.
type Request struct {
	Token enq.Token
	// Seq is the order of arrival.
	Seq    uint64
	Kind   Kind
	Effect Effect
	Thread proc.Thread
	// Asked is what the request was for.
	Asked []enq.Claim
	// Parent is the hold that the request is to extend or upgrade.
	Parent *Request
	// Named is set for an enqueue that its owner took on purpose, through .ctl.
	Named bool
	// Job and Command describe a job.
	Job, Command string

	// The rest is guarded by the graph's mutex.
	state State
	// places is where the hold stands in the graph's lists.
	places []place
	// actedOn numbers the last finding that was about this waiter.
	actedOn uint64
}

// State is the part of a request that changes.
type State struct {
	Waiting, Held bool
	// Claims is what a hold covers now.
	Claims []enq.Claim
	// Inside has the holds that the request is inside.
	Inside []enq.Token
	// File is set while the hold is that of an open file.
	File proc.File
	// Appends is set if the file was opened with O_APPEND.
	Appends bool
	// Private is set while a file made as by mkstemp has its first name.
	Private bool
	// Kept is set if the file is closed, and the hold kept for its opener's next call.
	Kept bool
	// Closing is set if the file is closed, and the hold about to be released.
	Closing bool
	// Runs is set if the file is being executed, or is closed and only mapped to read.
	Runs bool
	// SelfWaited is set once the hold has been part of a self-wait.
	SelfWaited bool
	// LockFile is set once the hold has been shared as that of a lock file.
	LockFile bool
	// Grows is set for an atomic job, which has more than Claims. The table knows what.
	Grows bool
	// Inheritor has the file open, now that the opener has exited.
	Inheritor proc.Stat

	// anchor is the process whose descendants are a job's members.
	anchor proc.ID
}

// Anchor returns the process whose descendants are a job's members.
func (s State) Anchor() proc.ID { return s.anchor }

func (s *State) isOpen() bool { return s.File.Inode != 0 && !s.Kept && !s.Closing }

// Processes is what an Analysis needs to know of the system. The files that it
// lists are those of the mount.
type Processes interface {
	// Lineage returns a process and its ancestors, nearest first.
	Lineage(pid int) []proc.ID
	// Opens is as proc.Opens.
	Opens(tid, limit int, wanted func(inode uint64) bool) []proc.Open
	// Mapped returns the inodes that a thread has mapped into memory.
	Mapped(tid int) map[uint64]bool
	// SameOpen reports whether two threads' descriptors share one open.
	SameOpen(aTID int, a proc.Open, bTID int, b proc.Open) bool
	Alive(proc.ID) bool
}

// A Graph has the requests of one host.
type Graph struct {
	processes Processes
	table     *enq.Manager

	mu sync.Mutex
	// unindexed has the requests that have changed since the lists were last
	// read. So an open that meets no contention is never indexed.
	unindexed map[*Request]struct{}
	byToken   map[enq.Token]*Request
	// opens has the holds of opens under several keys each.
	opens map[key]*list.List
	jobs  proc.Anchors[*Request]
	// waitingThreads has the waiting calls by thread, and waitingJobs the waiting
	// jobs by process.
	waitingThreads, waitingJobs map[int]*Request
	// findings counts those that have been acted on.
	findings uint64
}

// A key selects the opens that match each field that is set.
type key struct {
	process  proc.ID
	tid      int
	file     proc.File
	resource enq.Resource
}

type place struct {
	key     key
	element *list.Element
}

// New returns an empty graph.
func New(processes Processes, table *enq.Manager) *Graph {
	return &Graph{
		processes: processes, table: table,
		unindexed: map[*Request]struct{}{}, byToken: map[enq.Token]*Request{}, opens: map[key]*list.List{},
		waitingThreads: map[int]*Request{}, waitingJobs: map[int]*Request{},
	}
}

// Add enters a request that is neither waiting nor held as yet.
func (g *Graph) Add(r *Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r.state.Claims, g.byToken[r.Token] = r.Asked, r
}

// Remove takes a request out of the graph.
func (g *Graph) Remove(r *Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r.state.Waiting, r.state.Held = false, false
	g.noteWaiting(r)
	g.unindex(r)
	delete(g.unindexed, r)
	delete(g.byToken, r.Token)
	if r.Kind.IsJob() {
		g.jobs.Remove(r.state.anchor, r)
	}
}

// Update changes a request's state, unless it has been removed.
func (g *Graph) Update(r *Request, change func(*State)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byToken[r.Token] != r {
		return
	}
	waited := r.state.Waiting
	change(&r.state)
	if r.state.Waiting != waited {
		g.noteWaiting(r)
	}
	// The link of an unnamed file leaves its hold to the file's open.
	if r.state.Held && (r.Kind == Open || r.state.File.Inode != 0) {
		g.unindexed[r] = struct{}{}
	}
}

func (g *Graph) noteWaiting(r *Request) {
	waiting, id := g.waitingThreads, r.Thread.TID
	if r.Kind == Job {
		waiting, id = g.waitingJobs, r.Thread.Process.PID
	}
	if r.state.Waiting && r.Kind != Item {
		waiting[id] = r
	} else if waiting[id] == r {
		delete(waiting, id)
	}
}

// Anchor makes a process and its descendants the members of a granted job.
func (g *Graph) Anchor(job *Request, anchor proc.ID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if job.state.Held {
		g.jobs.Remove(job.state.anchor, job)
		job.state.anchor = anchor
		g.jobs.Add(anchor, job)
	}
}

// Find returns the request that has the token, or nil, and a copy of its state.
func (g *Graph) Find(token enq.Token) (*Request, State) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if r := g.byToken[token]; r != nil {
		return r, r.state
	}
	return nil, State{}
}

// State returns a copy of a request's state.
func (g *Graph) State(r *Request) State {
	g.mu.Lock()
	defer g.mu.Unlock()
	return r.state
}

// JobsOf returns the jobs that a process is a member of, innermost first.
func (g *Graph) JobsOf(pid int) []*Request {
	g.mu.Lock()
	none := g.jobs.Empty()
	g.mu.Unlock()
	if none {
		return nil
	}
	lineage := g.processes.Lineage(pid)
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.jobs.Around(lineage)
}

// Opened reports whether a process has a hold on a file from an open of its own.
func (g *Graph) Opened(process proc.ID, file proc.File) bool {
	g.lockIndexed()
	defer g.mu.Unlock()
	return g.count(key{process: process, file: file}) > 0
}

// IsOpen reports whether any hold is that of an open of the inode.
func (g *Graph) IsOpen(inode uint64) bool {
	g.lockIndexed()
	defer g.mu.Unlock()
	for access := range 4 {
		if g.count(key{file: proc.File{Inode: inode, Access: access}}) > 0 {
			return true
		}
	}
	return false
}

// lockIndexed takes the mutex with the lists up to date. It works through a
// backlog in batches, so that other opens go on meanwhile.
func (g *Graph) lockIndexed() {
	const batch = 64
	for g.mu.Lock(); len(g.unindexed) > 0; {
		backlog := make([]*Request, 0, len(g.unindexed))
		for r := range g.unindexed {
			backlog = append(backlog, r)
		}
		slices.SortFunc(backlog, byArrival)
		for i, r := range backlog {
			if i%batch == batch-1 {
				g.mu.Unlock()
				runtime.Gosched()
				g.mu.Lock()
			}
			if _, due := g.unindexed[r]; due {
				delete(g.unindexed, r)
				g.index(r)
			}
		}
	}
}

func (g *Graph) index(r *Request) {
	g.unindex(r)
	if r.state.Closing {
		return
	}
	process, tid := r.Thread.Process, r.Thread.TID
	var keys []key
	if file := r.state.File; r.state.isOpen() {
		keys = append(keys, key{file: file}, key{process: process, file: file})
	}
	keys = append(keys, key{process: process}, key{process: process, tid: tid})
	for _, c := range r.state.Claims {
		keys = append(keys, key{resource: c.Resource}, key{process: process, resource: c.Resource}, key{process: process, tid: tid, resource: c.Resource})
	}
	for i, k := range keys {
		if k == (key{}) || slices.Contains(keys[:i], k) { // the process is not known
			continue
		}
		l := g.opens[k]
		if l == nil {
			l = list.New()
			g.opens[k] = l
		}
		r.places = append(r.places, place{k, insert(l, r)})
	}
}

// insert keeps a list in order of arrival.
func insert(l *list.List, r *Request) *list.Element {
	for e := l.Back(); e != nil; e = e.Prev() {
		if e.Value.(*Request).Seq < r.Seq {
			return l.InsertAfter(r, e)
		}
	}
	return l.PushFront(r)
}

func (g *Graph) unindex(r *Request) {
	for _, p := range r.places {
		l := g.opens[p.key]
		l.Remove(p.element)
		if l.Len() == 0 {
			delete(g.opens, p.key)
		}
	}
	r.places = nil
}

// count and holds read the lists. Their caller has used lockIndexed.
func (g *Graph) count(k key) int {
	if l := g.opens[k]; l != nil {
		return l.Len()
	}
	return 0
}

// all is the limit that has holds yield every one.
const all = -1

// holds yields the oldest opens that match a key, up to a limit.
func (g *Graph) holds(k key, limit int) iter.Seq[*Request] {
	return func(yield func(*Request) bool) {
		l := g.opens[k]
		if l == nil {
			return
		}
		for e := l.Front(); e != nil && limit != 0 && yield(e.Value.(*Request)); e = e.Next() {
			limit--
		}
	}
}

// holdsOn is holds, for each resource that a request asks for.
func (g *Graph) holdsOn(r *Request, k key, limit int) iter.Seq[*Request] {
	return func(yield func(*Request) bool) {
		for _, c := range r.Asked {
			k.resource = c.Resource
			for h := range g.holds(k, limit) {
				if overlap(h, r) && !yield(h) {
					return
				}
			}
		}
	}
}
