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
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// A socket is one open of wire.Socket. Its Hello makes it a runner's link to
// the registry, or one end of a connection.
type socket struct {
	kept
	r    *registry
	user vfile.Caller
	slot *handover.Slot

	// mu guards the decoders, and is taken before the registry's. To change the rest takes both.
	mu      sync.Mutex
	hellos  jsonl.Decoder[wire.Hello]
	signals jsonl.Decoder[wire.Signal]
	// replies is what the registry itself says, and is read before peer.
	replies         *pipe
	greeted, closed bool
	queue           *queue
	peer            *duplex
	// dialled may be set if this is the client's end of a connection, and is while that waits.
	dialled *connection
}

func (r *registry) blankSocket(user vfile.Caller, slot *handover.Slot) *socket {
	s := &socket{r: r, user: user, slot: slot}
	s.hellos.Limit, s.signals.Limit = wire.MaxSignal, wire.MaxSignal
	return s
}

func newSocket(r *registry, user vfile.Caller, slot *handover.Slot) *socket {
	s := r.blankSocket(user, slot)
	r.lock()
	defer r.unlock()
	s.replies = r.newPipe()
	r.touch(s)
	return s
}

func (*socket) Stream() {}

func (s *socket) Read(call vfile.Call, p []byte, _ int64) (int, error) {
	return s.r.serve(call, func() ([]byte, error) {
		// A client gets its Welcome, and so may write, only once it is accepted.
		if c := s.dialled; c.waiting() {
			s.r.unlock()
			err := call.Wait(c.answered)
			s.r.lock()
			if err != nil {
				return nil, err
			}
		}
		n, err := s.replies.read(context.Background(), call, p)
		if n == 0 && err == nil && s.peer != nil {
			n, err = s.peer.in.read(context.Background(), call, p)
		}
		return p[:n], err
	})
}

func (s *socket) Write(call vfile.Call, p []byte) error {
	s.mu.Lock()
	write := func() error { return s.send(call, p) }
	if s.peer != nil { // the write may wait
		s.mu.Unlock()
	} else {
		defer s.mu.Unlock()
		write = s.decode(p)
	}
	_, err := s.r.serve(call, func() ([]byte, error) { return nil, write() })
	return err
}

func (s *socket) send(call vfile.Call, p []byte) error {
	if s.dialled.waiting() {
		return syscall.EAGAIN
	}
	return s.peer.out.write(call, p)
}

// decode prepares the messages for the registry that p completes, and returns what acts on
// them once that is locked. The socket is locked.
func (s *socket) decode(p []byte) func() error {
	var steps []func() error
	var err error
	switch {
	case s.queue != nil:
		err = s.signals.Feed(p, func(signal wire.Signal) error {
			steps = append(steps, func() error { return s.r.signal(s.queue, signal) })
			return nil
		})
	case s.greeted:
		err = syscall.EINVAL
	default:
		err = s.hellos.Feed(p, func(hello wire.Hello) error {
			if len(steps) > 0 {
				return syscall.EINVAL
			}
			steps = append(steps, s.welcome(hello))
			return nil
		})
	}
	return func() error {
		s.r.touch(s)
		for _, step := range steps {
			if err := step(); err != nil {
				return err
			}
		}
		return err
	}
}

// welcome returns what answers a Hello once the registry is locked.
func (s *socket) welcome(hello wire.Hello) func() error {
	var parent, parentID string
	if hello.Verb == wire.Register && s.r.JobOf != nil {
		parent, parentID = s.r.JobOf(s.user)
	}
	var runner proc.ID
	if hello.Verb == wire.Register && s.r.Activity != nil {
		runner = s.r.ProcessOf(s.user)
	}
	return func() error {
		s.greeted = true
		welcome, err := s.greet(hello)
		welcome.Error = fault.From(err)
		s.replies.post(jsonl.Line(welcome))
		if q := s.queue; q == nil {
			s.replies.close()
		} else {
			q.parent, q.parentID, q.runner = parent, parentID, runner
			q.activity = s.r.Activity.Begin(runner, q.entry())
		}
		return nil
	}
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
	s.r.lock()
	defer s.r.unlock()
	if s.dialled != nil {
		s.dialled.hangUp()
	} else if s.peer != nil {
		s.peer.close()
	}
	if q := s.queue; q != nil {
		s.r.remove(q, nil, fmt.Sprintf("its runner (pid %d) was killed, and its items were stopped", q.pid))
	}
	s.replies.discard()
	s.closed = true
	s.r.touch(s)
}

// signal needs the registry locked.
func (r *registry) signal(q *queue, signal wire.Signal) error {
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
