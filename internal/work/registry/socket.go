package registry

import (
	"context"
	"fmt"
	"sync"
	"syscall"

	"dsfs/internal/ctl"
	"dsfs/internal/fault"
	"dsfs/internal/jsonl"
	"dsfs/internal/vfile"
	"dsfs/internal/work/wire"
)

// maxLine is the size limit of a message to the registry itself.
const maxLine = 4096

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
}

func newSocket(r *registry, user vfile.Caller) *socket {
	s := &socket{r: r, user: user, replies: newPipe()}
	s.hellos.Limit, s.signals.Limit = maxLine, maxLine
	return s
}

func (*socket) Stream() {}

func (s *socket) Read(call vfile.Call, p []byte, _ int64) (int, error) {
	n, err := s.replies.read(context.Background(), call, p)
	if peer := s.connected(); n == 0 && err == nil && peer != nil {
		return peer.in.read(context.Background(), call, p)
	}
	return n, err
}

func (s *socket) connected() *duplex {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peer
}

func (s *socket) Write(call vfile.Call, p []byte) error {
	if peer := s.connected(); peer != nil {
		return peer.out.write(call, p)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	switch {
	case s.queue != nil:
		return s.signals.Feed(p, func(signal wire.Signal) error { return s.r.signal(s.queue, signal) })
	case s.greeted:
		return syscall.EINVAL
	}
	return s.hellos.Feed(p, s.welcome)
}

// welcome answers a Hello. The caller has the socket's lock and the registry's.
func (s *socket) welcome(hello wire.Hello) error {
	if s.greeted {
		return syscall.EINVAL
	}
	s.greeted = true
	welcome, err := s.greet(hello)
	welcome.Error = fault.From(err)
	s.replies.post(jsonl.Line(welcome))
	if s.queue == nil {
		s.replies.close()
	}
	return nil
}

func (s *socket) greet(hello wire.Hello) (welcome wire.Welcome, err error) {
	switch hello.Verb {
	case wire.Register:
		if s.queue, err = s.r.register(s.user, hello, s.replies); err == nil {
			welcome.Queue = s.queue.name
		}
	case wire.Cap:
		welcome.Category, err = s.r.setCap(s.user.UID, hello.Category, hello.Max)
	case wire.Steer, wire.Use, wire.Accept:
		var end duplex
		if end, err = s.join(hello); err == nil {
			s.peer = &end
		}
	default:
		err = fmt.Errorf("the daemon does not know %q; mount again with this version of dsfs", hello.Verb)
	}
	return welcome, err
}

func (s *socket) join(hello wire.Hello) (duplex, error) {
	q, err := s.r.find(s.user, hello.Queue)
	switch {
	case err != nil:
		return duplex{}, err
	case hello.Verb != wire.Steer && s.user.UID != q.user.UID:
		return duplex{}, wire.Errorf(syscall.EACCES, "queue %s belongs to another user; only user %d can add to it, collect from it or attach it",
			q.name, q.user.UID)
	case hello.Verb != wire.Accept:
		return s.r.connect(q)
	}
	end, ok := q.calls[hello.Call]
	if !ok {
		return duplex{}, syscall.ENOENT
	}
	delete(q.calls, hello.Call)
	return end, nil
}

func (s *socket) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.peer != nil {
		s.peer.close()
	}
	if q := s.queue; q != nil {
		s.r.mu.Lock()
		defer s.r.mu.Unlock()
		s.r.remove(q, fmt.Sprintf("its runner (pid %d) was killed, and its items were stopped", q.pid))
	}
}

func (r *registry) signal(q *queue, signal wire.Signal) error {
	switch {
	case r.queues[q.name] != q:
		return syscall.EPIPE
	case signal.Leave != "":
		r.remove(q, ctl.Escape(signal.Leave))
	case signal.Acquire && q.category != nil:
		q.category.acquire(q)
	case signal.Release && q.active > 0:
		q.category.release(q)
	default:
		return syscall.EINVAL
	}
	return nil
}
