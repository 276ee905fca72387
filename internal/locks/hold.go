package locks

import (
	"cmp"
	"fmt"
	"sync"
	"syscall"

	"dsfs/enq"
	"dsfs/internal/fault"
	"dsfs/internal/proc"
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
	token   enq.Token
	seq     uint64
	request Request
	// parent is the hold that this request is to extend or upgrade.
	parent *Hold
	// judged is closed once the request is granted, refused or waiting.
	judged chan struct{}
	// entry and lease are set, under s.mu, before Submit returns.
	entry *enq.Enqueue
	lease Lease

	// jobPolicy is that of the innermost of the party's jobs that has one.
	jobPolicy Policy

	// relating guards relations and admitted, and orders their way to the table.
	relating  sync.Mutex
	relations enq.Relations
	admitted  []enq.Token

	// bereft is set if the hold's name no longer leads to its file. It is
	// guarded by s.rebinding.
	bereft bool
	// examined is set once the table knows all that the request is inside. It is
	// guarded by s.judging.
	examined bool

	// The rest is guarded by s.mu.
	state  state
	inside []enq.Token
	wait   *wait
	// anchor is the process whose descendants are a job's members.
	anchor proc.ID
	// appends has the datasets to which a job's members can only append.
	appends []string
	// file is what an Open opened, and heir who has it now that the opener is dead.
	file openFile
	heir proc.Stat
	// closed is set if the file is closed, and the hold kept for a rewrite.
	closed bool
}

// An openFile is an open as /proc shows it.
type openFile struct {
	inode  uint64
	access int
}

// Token names the hold in the tables.
func (h *Hold) Token() enq.Token { return h.token }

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

func (h *Hold) owner() enq.Owner {
	r := h.request
	return enq.Owner{
		System: h.s.opts.System, Job: r.Job, Command: cmp.Or(r.Command, r.Party.thread.Name),
		PID: r.Party.Process().PID, TID: r.Party.TID, UID: r.Party.UID,
	}
}

// granted reports whether the table has granted h, and takes note the first time.
func (h *Hold) granted() bool {
	if !h.entry.Held() || h.lease.Err() != nil {
		return false
	}
	s := h.s
	s.mu.Lock()
	was := h.state
	if was < held {
		h.state = held
		h.endWait()
	}
	s.mu.Unlock()
	if was < held {
		if s.opts.Refresh != nil {
			s.opts.Refresh(datasets(h.request.Claims)...)
		}
		s.metrics.grants.Add(1)
		s.events.publish(EventGrant, h.eventRows())
	}
	return true
}

// Opened records that the hold is that of an open file, which makes it follow
// the file's name and lets those who have the descriptor inside.
func (h *Hold) Opened(inode uint64, flags int) {
	s := h.s
	s.mu.Lock()
	defer s.mu.Unlock()
	h.file = openFile{inode, flags & syscall.O_ACCMODE}
	s.byInode.add(inode, h)
	s.byOpener.add(h.request.Party.Process(), h)
}

// KeepForRewrite reports whether the hold of a file that has just been closed
// may be kept for its opener's next call, which will then be inside it. Only a
// single-threaded process makes it clear which call that is.
func (h *Hold) KeepForRewrite() bool {
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	h.closed = h.request.Party.thread.Threads == 1
	return h.closed
}

// Admit makes a process and its descendants the members of a granted job.
func (h *Hold) Admit(anchor proc.ID) {
	s := h.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if h.state == held {
		s.byAnchor.remove(h.anchor, h)
		h.anchor = anchor
		s.byAnchor.add(anchor, h)
	}
}

// Release ends the hold or the wait. A second call does nothing.
func (h *Hold) Release() {
	s, r := h.s, h.request
	s.mu.Lock()
	was, opened := h.state, h.file.inode != 0
	if was == released {
		s.mu.Unlock()
		return
	}
	h.state = released
	h.endWait()
	if h.lease != Forever {
		s.byLease.remove(h.lease, h)
	}
	if s.usage[r.Party.UID] -= len(r.Claims); s.usage[r.Party.UID] == 0 {
		delete(s.usage, r.Party.UID)
	}
	if r.Kind.isJob() {
		s.byAnchor.remove(h.anchor, h)
	} else if h.file.inode != 0 {
		s.byInode.remove(h.file.inode, h)
		s.byOpener.remove(r.Party.Process(), h)
	}
	s.mu.Unlock()

	switch was {
	case held:
		s.events.publish(EventRelease, h.eventRows())
	case waiting:
		s.events.publish(EventCancel, h.eventRows())
	}
	if opened {
		s.table.ReleaseClosed(h.entry)
	} else if h.entry != nil {
		s.table.Release(h.entry)
	}
	s.mu.Lock()
	delete(s.holds, h.token) // last, or its row would pass for another host's
	s.mu.Unlock()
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
