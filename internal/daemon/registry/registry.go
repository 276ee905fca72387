// Package registry is the daemon's part of the work manager. It serves
// .ctl/work/, and joins each client to the runner of its queue much as a Unix
// socket would. It runs no command, and trusts nothing that a runner says.
//
// Lock order: socket.mu, then registry.mu, which also guards the pipes.
// journalWriter.mu comes before
// journalWriter.appending. Those two, journalReader.mu and stateFile.mu are held across
// calls to the disk, and no two users share any of them.
package registry

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

const (
	// maxQueues and maxCategories are limits for each user.
	maxQueues     = 1024
	maxCategories = 1024
	// maxRemoved is how many removed queues are remembered.
	maxRemoved = 1024
	// maxCalls is how many clients may wait for one runner to accept them.
	maxCalls = 4096
)

// Options are what the registry needs of the daemon.
type Options struct {
	// ResumeDir opens this system's private directory for --resume.
	ResumeDir func() (*os.Root, error)
	// State is the store's private directory, which all systems share.
	State *os.Root
	// UseTemp calls use with the descriptor of a user's O_TMPFILE.
	UseTemp func(uid uint32, inode uint64, use func(fd int) error) error
	// CheckHold fails unless the hold that has the token still stands.
	CheckHold func(token string) error
	// OpenBatch opens ctl.BatchFile.
	OpenBatch func(vfile.Call) vfile.Stream
	// History may be nil, and so may JobOf, which names the job that a caller is in.
	History *history.Log
	JobOf   func(vfile.Caller) (name, id string)
	// Activity may be nil. With it comes ProcessOf, which identifies a caller.
	Activity  *activity.Tracker
	ProcessOf func(vfile.Caller) proc.ID
	// Memory has the records for a successor. It may be nil. With it comes Log.
	Memory *handover.Memory
	Log    *slog.Logger
}

type registry struct {
	Options
	journals journals

	// mu is taken by lock, and given up by unlock.
	mu         sync.Mutex
	queues     map[string]*queue
	categories map[categoryKey]*category
	removed    []*removedQueue
	numbers    numbers
	// touched is what the next commit is to record.
	touched []recorded
	// entries are for the history, once that commit has been made.
	entries []*newEntry
	// inherited is nil after the first call that a program makes.
	inherited *inheritance
	// expired is when expireDaily last did its work.
	expired time.Time
}

type queue struct {
	kept
	name string
	user vfile.Caller
	pid  int
	// These are for the history. The parent is the job that the queue was made in.
	id, command, parent, parentID string
	failures                      int
	created                       time.Time
	// named is set if the user chose the name.
	named    bool
	runner   proc.ID
	activity *activity.Run
	// signals is what the runner reads.
	signals *pipe
	// calls are the connections that the runner has yet to accept.
	calls map[uint64]*connection

	category *category
	// active is how many of the category's workers the queue has a permit to run.
	active int
}

// A removedQueue says why a queue is gone, for the clients that still ask for it.
type removedQueue struct {
	kept
	name   string
	uid    uint32
	reason string
}

// NewTree returns the tree for .ctl/work/.
func NewTree(o Options) vfile.Tree {
	r := &registry{
		Options:    o,
		journals:   journals{open: o.ResumeDir, state: o.State},
		queues:     map[string]*queue{},
		categories: map[categoryKey]*category{},
	}
	if err := r.inherit(); err != nil {
		o.Log.Error("some work queues cannot go on", "error", err)
	}
	r.expireDaily()
	return r
}

func (r *registry) register(user vfile.Caller, hello wire.Hello, signals *pipe) (*queue, error) {
	name := hello.Queue
	for name == "" || hello.Queue == "" && r.queues[name] != nil {
		name = hello.Prefix + strings.ToLower(rand.Text()[:6])
	}
	if err := wire.CheckName(name); err != nil {
		return nil, err
	}
	if r.queues[name] != nil {
		return nil, fmt.Errorf("queue %s exists already; choose another name, or end it with 'dsfs work sync %[1]s'", name)
	}
	if len(r.queuesOf(func(q *queue) bool { return q.user.UID == user.UID })) >= maxQueues {
		return nil, fmt.Errorf("you have %d queues, which is the limit; end some with 'dsfs work sync'", maxQueues)
	}
	q := &queue{
		name: name, user: user, pid: hello.PID, id: rand.Text()[:16], command: wire.Clip(hello.Command),
		named: hello.Queue != "", created: time.Now(), signals: signals, calls: map[uint64]*connection{},
	}
	if hello.Category != "" {
		var err error
		q.category, err = r.category(user.UID, hello.Category)
		if err != nil {
			return nil, err
		}
	}
	r.queues[name] = q
	r.touch(q)
	r.expireDaily()
	return q, nil
}

// queuesOf returns the names of the queues that are wanted, in order.
func (r *registry) queuesOf(wanted func(*queue) bool) []string {
	names := []string{}
	for name, q := range r.queues {
		if wanted(q) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// remove takes a queue off the register, if it is still there.
func (r *registry) remove(q *queue, summary *wire.Summary, reason string) {
	if r.queues[q.name] != q {
		return
	}
	delete(r.queues, q.name)
	r.forget(q)
	if len(r.removed) >= maxRemoved {
		r.forget(r.removed[0])
		r.removed = r.removed[1:]
	}
	removed := &removedQueue{name: q.name, uid: q.user.UID, reason: reason}
	r.removed = append(r.removed, removed)
	r.touch(removed)
	q.signals.close()
	for _, c := range q.calls {
		c.hangUp()
	}
	r.recordEnd(q, summary, reason)
	if c := q.category; c != nil {
		c.leave(q)
		r.forgetIfUnused(c)
	}
}

// find returns a queue that the caller may steer.
func (r *registry) find(c vfile.Caller, name string) (*queue, error) {
	if q := r.queues[name]; q != nil && c.May(q.user.UID) {
		return q, nil
	} else if q != nil {
		return nil, wire.Errorf(syscall.EACCES, "queue %s belongs to another user", name)
	}
	for _, e := range slices.Backward(r.removed) {
		if e.name == name && c.May(e.uid) {
			return nil, wire.Errorf(syscall.ENOENT, "queue %s is gone: %s", name, e.reason)
		}
	}
	return nil, wire.Errorf(syscall.ENOENT, "there is no queue %s; 'dsfs work list' shows those there are", ctl.Quote(name))
}
