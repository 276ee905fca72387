// Package registry is the daemon's part of the work manager. It serves
// .ctl/work/, and joins each client to the runner of its queue much as a Unix
// socket would. It runs no command, and trusts nothing that a runner says.
package registry

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"dsfs/internal/ctl"
	"dsfs/internal/jsonl"
	"dsfs/internal/vfile"
	"dsfs/internal/work/wire"
)

const (
	// maxQueues and maxCategories are limits for each user.
	maxQueues     = 1024
	maxCategories = 1024
	// maxEpitaphs is how many removed queues are remembered.
	maxEpitaphs = 1024
)

type registry struct {
	journals journals

	mu         sync.Mutex
	queues     map[string]*queue
	categories map[categoryKey]*category
	epitaphs   []epitaph
	lastCall   uint64
}

type queue struct {
	name    string
	user    vfile.Caller
	pid     int
	created time.Time
	// signals is what the runner reads.
	signals *pipe
	// calls are the runner's ends of the connections it has yet to accept.
	calls map[uint64]duplex

	category *category
	// active is how many of the category's workers the queue has leave to run.
	active int
}

// An epitaph says why a queue is gone, for the clients that still ask for it.
type epitaph struct {
	name   string
	uid    uint32
	reason string
}

// New returns the tree for .ctl/work/. It keeps the journals of maps in the
// directory that journalDir opens.
func New(journalDir func() (*os.Root, error)) vfile.Tree {
	return &registry{
		journals:   journals{open: journalDir},
		queues:     map[string]*queue{},
		categories: map[categoryKey]*category{},
	}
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
	q := &queue{name: name, user: user, pid: hello.PID, created: time.Now(), signals: signals, calls: map[uint64]duplex{}}
	if hello.Category != "" {
		var err error
		if q.category, err = r.category(user.UID, hello.Category); err != nil {
			return nil, err
		}
	}
	r.queues[name] = q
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
func (r *registry) remove(q *queue, reason string) {
	if r.queues[q.name] != q {
		return
	}
	delete(r.queues, q.name)
	r.epitaphs = append(r.epitaphs[max(len(r.epitaphs)-maxEpitaphs+1, 0):], epitaph{q.name, q.user.UID, reason})
	q.signals.close()
	for id, end := range q.calls {
		end.close()
		delete(q.calls, id)
	}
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
	for _, e := range slices.Backward(r.epitaphs) {
		if e.name == name && c.May(e.uid) {
			return nil, wire.Errorf(syscall.ENOENT, "queue %s is gone: %s", name, e.reason)
		}
	}
	return nil, wire.Errorf(syscall.ENOENT, "there is no queue %s; 'dsfs work list' shows those there are", ctl.Quote(name))
}

// connect returns the client's end of a new connection to a runner.
func (r *registry) connect(q *queue) (duplex, error) {
	r.lastCall++
	if !q.signals.post(jsonl.Line(wire.Signal{Call: r.lastCall})) {
		return duplex{}, wire.Errorf(syscall.EAGAIN, "the runner of queue %s (pid %d) is not answering", q.name, q.pid)
	}
	client := duplex{in: newPipe(), out: newPipe()}
	q.calls[r.lastCall] = duplex{in: client.out, out: client.in}
	return client, nil
}
