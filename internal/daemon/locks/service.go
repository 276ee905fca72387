// Package locks applies the enqueue manager to Linux processes. It takes each
// request to its grant or refusal, under the mount's rules and settings.
// Package waitgraph tells it who is inside which hold and which waits can never
// end, and package lockview describes the table to users.
//
// A request is first submitted as if its maker held nothing. Only if it must
// then wait is /proc consulted, so an uncontended open pays for no analysis.
//
// Refusals are errors that wrap an errno.
//
// # Lock order
//
//  1. The watcher's turn at one holder, and then Hold.relating or Hold.rebinding,
//     which belong to one request. These are held while the Table is changed,
//     which in a sysplex waits for etcd.
//  2. Service.judging, or the mutex of a request's records.
//  3. Service.mu, or the mutex of the watcher, of its turns, of the gates or of the long waits.
//  4. The graph's mutex, and then the manager's.
//
// Those of levels 2 to 4 are shared by all requests. None of them is held across
// a change of the Table, a call to the backing directory or a read of /proc.
package locks

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/lockview"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/waitgraph"
)

// maxPerUser is how many resources one user may hold or wait for.
const maxPerUser = 250_000

// A Policy limits waiting. The zero value waits for ever.
type Policy struct {
	NoWait  bool
	Timeout time.Duration
}

// Options configure a Service.
type Options struct {
	// System names this host.
	System string
	// MaySee returns the test of whether a caller may know of a dataset.
	MaySee func(vfile.Caller) func(name string) bool
	// MayUse, if set, returns the test of whether a caller could open a dataset in any
	// way, or nil if the caller is not limited.
	MayUse func(vfile.Caller) func(name string) bool
	Log    *slog.Logger
	// Observe, if set, is told of waits for the history. No mutex is held.
	Observe func(Report)
	// Advise, if set, returns the remedy to log with a long wait, or "".
	Advise func(waiter, holder ctl.Lock) string

	// Table is set in a sysplex, where TokenPrefix is unique to this daemon.
	Table       Table
	TokenPrefix string
	// Refresh is then called with the datasets of each grant, before their use.
	Refresh func(names ...string)
	// Memory, if set, gets what a successor needs in order to Inherit.
	Memory *handover.Memory
}

// A Mount is the filesystem whose opens the service orders.
type Mount interface {
	// Device is the mount's device number.
	Device() uint64
	// Settle returns once every close(2) that has returned has released its
	// enqueue, or has been given up on. The kernel reports a close only some time after.
	Settle()
	// SettleFiles is Settle for the closes of some files.
	SettleFiles(inodes []uint64)
}

// A Service is the lock table of one mount.
type Service struct {
	opts      Options
	table     Table
	scope     enq.Scope // of datasets
	mount     Mount
	unexempt  func()
	threads   proc.Threads
	inspector proc.Inspector
	graph     *waitgraph.Graph
	views     lockview.Table
	events    lockview.Events
	metrics   lockview.Metrics
	watcher   watcher
	longWaits longWaits
	gates     gates
	retainers retainers
	// marking counts the holds of this host that have made a name provisional.
	marking   atomic.Int32
	seq       *atomic.Uint64
	inherited inheritance
	rules     atomic.Pointer[rules.Set]
	settings  atomic.Pointer[rules.Settings]

	// judging makes finding a cycle and choosing its victim one step, so that a
	// deadlock has one victim.
	judging sync.Mutex

	mu      sync.Mutex
	stopped bool
	holds   map[enq.Token]*Hold
	// waiting has the holds that are in that state.
	waiting map[enq.Token]*Hold
	usage   map[uint32]int
	// byLease has the requests that a sysplex could take away, or has.
	byLease map[Lease]map[*Hold]struct{}
}

// New returns an empty table, with no rules and the default settings. Attach it
// to its mount before use.
func New(opts Options) *Service {
	s := &Service{
		opts: opts, table: opts.Table, scope: enq.Systems,
		holds: map[enq.Token]*Hold{}, waiting: map[enq.Token]*Hold{}, usage: map[uint32]int{}, byLease: map[Lease]map[*Hold]struct{}{},
	}
	if s.table == nil {
		s.table, s.scope = NewLocalTable(), enq.System
	}
	s.seq = new(atomic.Uint64)
	if opts.Memory != nil {
		s.seq = &opts.Memory.Shared().LastToken
		s.events.Last = &opts.Memory.Shared().LastEvent
	}
	s.settings.Store(new(rules.Settings))
	s.inspector.Device = func() uint64 { return s.mount.Device() }
	s.graph = waitgraph.New(&s.inspector, s.table.Manager())
	s.views = lockview.Table{Manager: s.table.Manager(), Graph: s.graph, Inspector: &s.inspector, Prepare: s.prepareView, MaySee: opts.MaySee, Describe: s.threads.Describe}
	s.views.Stuck.Hurry = 50 * time.Millisecond
	return s
}

// Attach names the mount that the service serves.
func (s *Service) Attach(m Mount) { s.mount = m }

// View returns the table as the caller may see it.
func (s *Service) View(c vfile.Caller) *lockview.View { return s.views.View(c) }

func (s *Service) viewAsRoot() *lockview.View { return s.View(vfile.Caller{}) }

func (s *Service) prepareView() (waits func(enq.Token) bool) {
	s.mount.Settle()
	s.mu.Lock()
	waiting := maps.Clone(s.waiting)
	s.mu.Unlock()
	return func(t enq.Token) bool { return waiting[t] != nil || !strings.HasPrefix(string(t), s.opts.TokenPrefix) }
}

// Settle is that of the mount.
func (s *Service) Settle() { s.mount.Settle() }

// Metrics returns the service's figures in Prometheus's text format.
func (s *Service) Metrics() []byte {
	s.mount.Settle()
	return s.metrics.Text()
}

// Describe identifies the thread that makes a call. The thread may be gone once
// the call returns.
func (s *Service) Describe(c vfile.Caller) Party {
	return Party{Caller: c, thread: s.threads.Describe(c.TID)}
}

// A Party is the maker of a request. It comes from Describe, if the hold may outlast
// the call: by the time that anyone asks, the opener may have exited or called exec.
// Otherwise Caller is enough, and the thread is described only if need be.
type Party struct {
	vfile.Caller
	thread proc.Thread
}

func (p Party) described() bool { return p.thread.TID == p.TID }

// Process returns the party's process. Its PID is 0 if that is not known.
func (p Party) Process() proc.ID { return p.thread.Process }

// Within reports whether a party belongs with an open's hold: as its process or a
// descendant of that, as a member of a job around it, or by being inside it.
func (s *Service) Within(p Party, h *Hold) bool { return s.graph.Within(p.thread, &h.node) }

var errStopped = fault.New(syscall.ENOTCONN, "the dsfs daemon is stopping; run 'dsfs mount' again")

// Stop fails every waiter, and every later request.
func (s *Service) Stop() {
	s.mu.Lock()
	s.stopped = true
	s.mu.Unlock()
	for _, h := range s.waiters() {
		h.abort(errStopped, EventCancel)
	}
}

// Cancel fails a waiter with ECANCELED. Its errors are bare errnos.
func (s *Service) Cancel(c vfile.Caller, token enq.Token) error {
	e := s.table.Manager().Find(token)
	switch {
	case e == nil:
		return syscall.ENOENT
	case !c.May(e.Owner().UID):
		return syscall.EPERM
	case e.Held():
		return syscall.EBUSY
	}
	h := s.find(token)
	if h == nil {
		return s.table.Cancel(token)
	}
	if !h.abort(fault.New(syscall.ECANCELED, fmt.Sprintf("the wait was cancelled by user %d", c.UID)), EventCancel) {
		return syscall.EBUSY
	}
	return nil
}

// find returns the local request that has the token, if it is in the table.
func (s *Service) find(token enq.Token) *Hold {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.holds[token]; h != nil && h.entry != nil {
		return h
	}
	return nil
}

func (s *Service) waiters() []*Hold {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.waiting))
}
