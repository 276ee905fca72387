package locks

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/lockview"
	"dsfs/internal/daemon/waitgraph"
)

type state uint8

const (
	// submitted requests are yet to be judged, and are not shown.
	submitted state = iota
	waiting
	held
	released
)

// A Hold is a request in the table: a waiter, and then a hold.
type Hold struct {
	s       *Service
	request Request
	// node is the request in the service's graph.
	node waitgraph.Request
	// submitted is when the request was made, perhaps of an earlier daemon.
	submitted time.Time
	kept      kept
	// announced is the event that an earlier daemon has published of it, if any.
	announced Event
	// judged is closed once the request is granted, refused or waiting.
	judged chan struct{}
	// entry and lease are set, under s.mu, before Submit returns.
	entry *enq.Enqueue
	lease Lease
	// jobs has those that the party is a member of, innermost first. It is set
	// before the request is judged, and only if it was not granted at once.
	jobs []*Hold
	// retainers has the atomic jobs that the party is a member of, innermost first.
	retainers []retainer
	// exempted is set once an exempt rule has taken the hold from its open file.
	exempted atomic.Bool
	// described is the owner as its events show it.
	described atomic.Pointer[lockview.Owner]

	// relating guards the next three, and orders their way to the table.
	relating sync.Mutex
	// relations come from the latest analysis, and admitted has the holds that the
	// request has been let into since. passed has those that it only ignores.
	relations        enq.Relations
	admitted, passed []enq.Token

	// rebinding orders the changes to the hold's claims. unlinked is set, under it,
	// if the hold's name no longer leads to its file.
	rebinding sync.Mutex
	unlinked  atomic.Bool

	// examined is set once the table knows all that the request is inside, and
	// isVictim once it is to fail to end a deadlock. They are guarded by s.judging.
	examined, isVictim bool

	// The rest is guarded by s.mu.
	state state
	// since is when it was granted, or else submitted.
	since time.Time
	wait  *wait
	// file is set for the hold of an open dataset.
	file Sizer
	// appends has the datasets to which a job's members can only append.
	appends []string
	// misuse says how a member tried to do otherwise.
	misuse error
	// marks is set once the job has made a name provisional.
	marks bool
	// deadlock is the last EDEADLK that a member of the job was given.
	deadlock error
}

// A Sizer is an open dataset. Size may be called at any time, and fails once
// the file is closed.
type Sizer interface {
	Size() (int64, error)
}

// Token names the hold in the tables.
func (h *Hold) Token() enq.Token { return h.node.Token }

// Kind returns what the hold was requested for.
func (h *Hold) Kind() Kind { return h.request.Kind }

// Lease returns this host's right to the hold.
func (h *Hold) Lease() Lease { return h.lease }

// Claims returns what is held or waited for.
func (h *Hold) Claims() []enq.Claim { return h.entry.Claims() }

// Covers reports whether the hold's claims include all of claims.
func (h *Hold) Covers(claims []enq.Claim) bool { return covers(h.Claims(), claims) }

// Waiting reports whether Wait has yet to see the grant.
func (h *Hold) Waiting() bool {
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	return h.state == waiting
}

// queued reports whether the table has yet to grant or withdraw the request.
func (h *Hold) queued() bool {
	select {
	case <-h.entry.Done():
		return false
	default:
		return true
	}
}

func (s *Service) ownerOf(r Request) enq.Owner {
	return enq.Owner{
		System: s.opts.System, Job: r.Job, Command: cmp.Or(r.Command, r.Party.thread.Name),
		PID: r.Party.Process().PID, TID: r.Party.TID, UID: r.Party.UID,
	}
}

func (h *Hold) update(change func(*waitgraph.State)) { h.s.graph.Update(&h.node, change) }

func (h *Hold) graphState() waitgraph.State { return h.s.graph.State(&h.node) }

// granted reports whether the table has granted h, and takes note the first time.
func (h *Hold) granted() bool {
	if !h.entry.Held() || h.lease.Err() != nil {
		return false
	}
	s := h.s
	s.mu.Lock()
	was := h.state
	if was < held {
		h.enter(held)
	}
	s.mu.Unlock()
	if was < held {
		h.save()
		if s.opts.Refresh != nil {
			s.opts.Refresh(datasets(h.request.Claims)...)
		}
		h.retain()
		s.metrics.Grants.Add(1)
		h.publish(EventGrant, lockview.Detail{})
	}
	if was == waiting {
		h.endWait("")
	}
	return true
}

// enter moves the request to a later state. The caller has s.mu.
func (h *Hold) enter(next state) {
	s := h.s
	switch h.state {
	case waiting:
		delete(s.waiting, h.Token())
		s.metrics.Waiters.Add(-1)
		s.metrics.AddWait(time.Since(h.wait.start))
		h.since = time.Now()
	case held:
		s.metrics.Holds.Add(-1)
	}
	h.state = next
	switch next {
	case waiting:
		s.waiting[h.Token()] = h
		s.metrics.Waiters.Add(1)
	case held:
		s.metrics.Holds.Add(1)
	case released:
		return
	}
	h.update(func(st *waitgraph.State) { st.Waiting, st.Held = next == waiting, next == held })
}

// Watch lets the service see whether an open dataset is empty.
func (h *Hold) Watch(file Sizer) {
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	h.file = file
}

// isEmpty reports whether the file of the first of some holds that is still open is
// empty. It asks the backing directory, so the caller must hold no mutex.
func (s *Service) isEmpty(holds []enq.Token) bool {
	for _, token := range holds {
		var file Sizer
		s.mu.Lock()
		if h := s.holds[token]; h != nil {
			file = h.file
		}
		s.mu.Unlock()
		if file == nil {
			continue
		}
		if size, err := file.Size(); err == nil {
			return size == 0
		}
	}
	return false
}

// Opened records that the hold is that of an open file, which makes it follow
// the file's name and lets those who have the descriptor inside.
func (h *Hold) Opened(inode uint64, flags int) {
	h.update(func(st *waitgraph.State) {
		st.Private = h.request.Private
		st.File, st.Appends = proc.File{Inode: inode, Access: flags & syscall.O_ACCMODE}, flags&syscall.O_APPEND != 0
	})
}

// Closing records that the file has been closed, though the release is to come
// later. Until then no request is let inside the hold.
func (h *Hold) Closing() { h.update(func(st *waitgraph.State) { st.Closing = true }) }

// KeepForRewrite reports whether the hold of a file that has just been closed
// may be kept for its opener's next call, which will then be inside it. Only a
// single-threaded process makes it clear which call that is.
func (h *Hold) KeepForRewrite() bool {
	kept := h.request.Party.thread.Threads == 1
	h.update(func(st *waitgraph.State) { st.Kept = kept })
	h.save()
	return kept
}

// Completes takes over a hold that was kept for a rewrite, as the thread's next
// request. If h waits to replace or remove that file, the read lasts until the wait
// ends. Two rewrites of one file then deadlock and one fails, instead of the later
// silently undoing the earlier.
func (h *Hold) Completes(read *Hold) {
	h.s.mu.Lock()
	keeps := h.state == waiting && slices.Contains(h.graphState().Inside, read.Token())
	if keeps {
		h.wait.rewritten = read
	}
	h.s.mu.Unlock()
	if !keeps {
		read.Release()
	}
}

// Runs records that the file is being executed, or is only mapped.
func (h *Hold) Runs() { h.update(func(st *waitgraph.State) { st.Runs = true }) }

// Awaited reports whether anyone may be waiting for the hold.
func (h *Hold) Awaited() bool { return h.entry.Blocks() }

// Opener returns the process that made the request. Its PID is 0 if that is not known.
func (h *Hold) Opener() proc.ID { return h.node.Thread.Process }

// Admit makes a process and its descendants the members of a granted job.
func (h *Hold) Admit(anchor proc.ID) {
	h.s.graph.Anchor(&h.node, anchor)
	h.save()
}

// Release ends the hold or the wait. A second call does nothing.
func (h *Hold) Release() {
	s, r := h.s, h.request
	s.mu.Lock()
	was := h.state
	if was == released {
		s.mu.Unlock()
		return
	}
	h.enter(released)
	if leased := s.byLease[h.lease]; leased != nil {
		delete(leased, h)
		if len(leased) == 0 {
			delete(s.byLease, h.lease)
		}
	}
	s.usage[r.Party.UID] -= len(r.Claims)
	if s.usage[r.Party.UID] == 0 {
		delete(s.usage, r.Party.UID)
	}
	delete(s.holds, h.Token())
	if h.marks {
		defer s.marking.Add(-1)
	}
	s.mu.Unlock()
	h.kept.forget(s.opts.Memory)

	switch was {
	case held:
		h.publish(EventRelease, lockview.Detail{})
	case waiting:
		h.publish(EventCancel, lockview.Detail{})
	}
	if h.graphState().File.Inode != 0 {
		// While the hold is in anyone's way, they must know whose close to wait for.
		h.Closing()
		s.table.ReleaseClosed(h.entry)
		s.graph.Remove(&h.node)
	} else {
		s.graph.Remove(&h.node)
		if h.entry != nil {
			s.table.Release(h.entry)
		}
	}
	if was == waiting {
		h.endWait(EventCancel)
	}
}

// CheckHold is Check for the hold that has a token, and also fails if there is none.
func (s *Service) CheckHold(token string) error {
	if h := s.find(enq.Token(token)); h != nil {
		return h.Check()
	}
	return fault.New(syscall.EIO, "its enqueues have been released")
}

// Check fails with EIO once the hold may have been lost. A nil hold is that of
// an exempt dataset.
func (h *Hold) Check() error {
	if h == nil {
		return nil
	}
	if err := h.lease.Err(); err != nil {
		return fault.New(syscall.EIO, fmt.Sprintf("this host's enqueues are lost: %v", err))
	}
	return nil
}
