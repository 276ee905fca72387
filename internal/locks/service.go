// Package locks applies the enqueue manager to Linux processes. It works out
// who is inside a hold and what a waiter pins, enforces the limits on waiting,
// and describes the table to users.
//
// A request is first submitted as if its maker held nothing. Only if it must
// then wait is /proc consulted, so an uncontended open pays for no analysis.
//
// Refusals are errors that wrap an errno.
package locks

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"dsfs/enq"
	"dsfs/internal/ctl"
	"dsfs/internal/fault"
	"dsfs/internal/proc"
	"dsfs/internal/rules"
	"dsfs/internal/vfile"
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
	// Policy governs the opens that no job's policy does.
	Policy Policy
	// Exempt has the globs of the datasets that take no enqueues.
	Exempt []string
	// MaySee returns the test of whether a caller may know of a dataset.
	MaySee func(vfile.Caller) func(name string) bool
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
}

// A Mount is the filesystem whose opens the service orders.
type Mount interface {
	// Device is the mount's device number.
	Device() uint64
	// Settle returns once every close(2) that has returned has released its
	// enqueue. The kernel reports a close only some time after.
	Settle()
}

// A Service is the lock table of one mount.
type Service struct {
	opts     Options
	table    Table
	scope    enq.Scope // of datasets
	mount    Mount
	threads  proc.Threads
	seq      atomic.Uint64
	events   subscribers
	metrics  metrics
	rules    atomic.Pointer[rules.Set]
	settings atomic.Pointer[rules.Settings]

	// judging makes closing a cycle and leaving it one step, so that a
	// deadlock has one victim.
	judging sync.Mutex
	// rebinding orders the changes to the claims of holds.
	rebinding sync.Mutex

	mu      sync.Mutex
	stopped bool
	holds   map[enq.Token]*Hold
	usage   map[uint32]int
	// byAnchor has the jobs; byOpener and byInode have the open files.
	byAnchor, byOpener index[proc.ID]
	byInode            index[uint64]
	// byLease has the requests that a sysplex could take away, or has.
	byLease index[Lease]
}

// New returns an empty table. Attach it to its mount before use.
func New(opts Options) *Service {
	s := &Service{
		opts: opts, table: opts.Table, scope: enq.Systems,
		holds: map[enq.Token]*Hold{}, usage: map[uint32]int{},
		byAnchor: index[proc.ID]{}, byOpener: index[proc.ID]{}, byInode: index[uint64]{}, byLease: index[Lease]{},
	}
	settings := rules.Settings{WaitTimeout: opts.Policy.Timeout}
	if opts.Policy.NoWait {
		settings.OnContention = rules.ContentionFail
	}
	s.settings.Store(&settings)
	var exempt []rules.Rule
	for _, glob := range opts.Exempt {
		exempt = append(exempt, rules.Rule{Kind: rules.Exempt, Glob: glob})
	}
	s.rules.Store(rules.NewSet(exempt...))
	if s.table == nil {
		s.table, s.scope = NewLocalTable(), enq.System
	}
	return s
}

// Attach names the mount that the service serves.
func (s *Service) Attach(m Mount) { s.mount = m }

// Describe identifies the thread that makes a call. The thread may be gone once
// the call returns.
func (s *Service) Describe(c vfile.Caller) Party {
	return Party{Caller: c, thread: s.threads.Describe(c.TID)}
}

// A Party is the maker of a request.
type Party struct {
	vfile.Caller
	thread proc.Thread
}

// Process returns the party's process. Its PID is 0 if that is not known.
func (p Party) Process() proc.ID { return p.thread.Process }

// sameProgram is false across an exec: a shell opens a redirection in the
// command's own process.
func (p Party) sameProgram(other Party) bool {
	return p.thread.Process == other.thread.Process && p.thread.Image == other.thread.Image
}

var errStopped = fault.New(syscall.ENOTCONN, "the dsfs daemon is stopping; run 'dsfs mount' again")

// Stop fails every waiter, and every later request.
func (s *Service) Stop() {
	s.mu.Lock()
	s.stopped = true
	var waiters []*Hold
	for _, h := range s.holds {
		if h.state == waiting {
			waiters = append(waiters, h)
		}
	}
	s.mu.Unlock()
	for _, h := range waiters {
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

// An index finds holds by a key.
type index[K comparable] map[K]map[*Hold]struct{}

func (x index[K]) add(key K, h *Hold) {
	if x[key] == nil {
		x[key] = map[*Hold]struct{}{}
	}
	x[key][h] = struct{}{}
}

func (x index[K]) remove(key K, h *Hold) {
	if delete(x[key], h); len(x[key]) == 0 {
		delete(x, key)
	}
}
