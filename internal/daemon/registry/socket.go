package registry

import (
	"context"
	"fmt"
	"sync"
	"syscall"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/vfile"
)

// A socket is one open of wire.Socket. Its Hello makes it a runner's link to
// the registry, or one end of a connection.
type socket struct {
	r    *registry
	user vfile.Caller

	// mu guards the rest, and is taken before the registry's.
	mu sync.Mutex
	// replies is what the registry itself says, and is read before peer.
	replies *pipe
	hellos  jsonl.Decoder[wire.Hello]
	signals jsonl.Decoder[wire.Signal]
	greeted bool
	queue   *queue
	peer    *duplex
	// dialled is set if this is the client's end of a connection.
	dialled *connection
}

func newSocket(r *registry, user vfile.Caller) *socket {
	s := &socket{r: r, user: user, replies: newPipe()}
	s.hellos.Limit, s.signals.Limit = wire.MaxSignal, wire.MaxSignal
	return s
}

func (*socket) Stream() {}

func (s *socket) Read(call vfile.Call, p []byte, _ int64) (int, error) {
	// A client gets its Welcome, and so may write, only once it is accepted.
	if _, dialled := s.connected(); dialled != nil && dialled.waiting() {
		if err := call.Wait(dialled.answered); err != nil {
			return 0, err
		}
	}
	n, err := s.replies.read(context.Background(), call, p)
	if peer, _ := s.connected(); n == 0 && err == nil && peer != nil {
		return peer.in.read(context.Background(), call, p)
	}
	return n, err
}

func (s *socket) connected() (*duplex, *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peer, s.dialled
}

func (s *socket) Write(call vfile.Call, p []byte) error {
	if peer, dialled := s.connected(); dialled != nil && dialled.waiting() {
		return syscall.EAGAIN
	} else if peer != nil {
		return peer.out.write(call, p)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.queue != nil:
		return s.signals.Feed(p, func(signal wire.Signal) error { return s.r.signal(s.queue, signal) })
	case s.greeted:
		return syscall.EINVAL
	}
	return s.hellos.Feed(p, s.welcome)
}

// welcome answers a Hello. The socket is locked.
func (s *socket) welcome(hello wire.Hello) error {
	if s.greeted {
		return syscall.EINVAL
	}
	s.greeted = true
	var parent, parentID string
	if hello.Verb == wire.Register && s.r.JobOf != nil {
		parent, parentID = s.r.JobOf(s.user)
	}
	var runner proc.ID
	if hello.Verb == wire.Register && s.r.Activity != nil {
		runner = s.r.ProcessOf(s.user)
	}
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	welcome, err := s.greet(hello)
	welcome.Error = fault.From(err)
	s.replies.post(jsonl.Line(welcome))
	if s.queue == nil {
		s.replies.close()
	} else {
		s.queue.parent, s.queue.parentID = parent, parentID
		s.queue.activity = s.r.Activity.Begin(runner, s.queue.entry())
	}
	return nil
}

func (s *socket) greet(hello wire.Hello) (welcome wire.Welcome, err error) {
	switch hello.Verb {
	case wire.Register:
		s.queue, err = s.r.register(s.user, hello, s.replies)
		if err == nil {
			welcome.Queue = s.queue.name
		}
	case wire.Cap:
		welcome.Category, err = s.r.setCap(s.user.UID, hello.Category, hello.Max)
	case wire.Steer, wire.Use, wire.Accept:
		err = s.join(hello)
	default:
		err = fmt.Errorf("the daemon does not know %q; mount again with this version of dsfs", hello.Verb)
	}
	return welcome, err
}

func (s *socket) join(hello wire.Hello) error {
	q, err := s.r.find(s.user, hello.Queue)
	switch {
	case err != nil:
		return err
	case hello.Verb != wire.Steer && s.user.UID != q.user.UID:
		return wire.Errorf(syscall.EACCES, "queue %s belongs to another user; only user %d can add to it, collect from it or attach it",
			q.name, q.user.UID)
	case hello.Verb == wire.Accept:
		s.peer, err = q.accept(hello.Call)
		return err
	}
	s.dialled, err = s.r.connect(q)
	if err == nil {
		s.peer = &s.dialled.duplex
	}
	return err
}

func (s *socket) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dialled != nil {
		s.r.hangUp(s.dialled)
	} else if s.peer != nil {
		s.peer.close()
	}
	if q := s.queue; q != nil {
		s.r.mu.Lock()
		defer s.r.mu.Unlock()
		s.r.remove(q, nil, fmt.Sprintf("its runner (pid %d) was killed, and its items were stopped", q.pid))
	}
}

func (r *registry) signal(q *queue, signal wire.Signal) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.queues[q.name] != q:
		return syscall.EPIPE
	case signal.Leave != "":
		r.remove(q, signal.Summary, ctl.Escape(wire.Clip(signal.Leave)))
	case signal.Failure != nil:
		r.recordFailure(q, signal.Failure)
	case signal.Acquire && q.category != nil:
		q.category.acquire(q)
	case signal.Release && q.active > 0:
		q.category.release(q)
	default:
		return syscall.EINVAL
	}
	return nil
}
