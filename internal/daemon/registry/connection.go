package registry

import (
	"syscall"

	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/wire"
)

// A connection joins a client to a runner. Until the runner accepts it, it holds
// no data from the client, and it is forgotten if the client hangs up. So a
// runner that is stopped costs the daemon little, however many call it.
// Its methods need the registry locked.
type connection struct {
	// It has a record only while it waits to be accepted.
	kept
	// duplex is the client's end.
	duplex
	queue *queue
	id    uint64
	// answered is closed when the connection stops waiting.
	answered chan struct{}
}

// connect asks a runner to accept a new connection. The registry is locked.
func (r *registry) connect(q *queue) (*connection, error) {
	r.numbers.Call++
	r.touch(&r.numbers)
	if len(q.calls) >= maxCalls || !q.signals.post(jsonl.Line(wire.Signal{Call: r.numbers.Call})) {
		return nil, wire.Errorf(syscall.EAGAIN, "the runner of queue %s (pid %d) is not answering; if it is stopped, send it SIGCONT", q.name, q.pid)
	}
	c := q.addCall(r.numbers.Call, duplex{in: r.newPipe(), out: r.newPipe()})
	r.touch(c)
	return c, nil
}

func (q *queue) addCall(id uint64, end duplex) *connection {
	q.calls[id] = &connection{duplex: end, queue: q, id: id, answered: make(chan struct{})}
	return q.calls[id]
}

// accept returns the runner's end of a connection. The registry is locked.
func (q *queue) accept(id uint64) (*duplex, error) {
	c := q.calls[id]
	if c == nil {
		return nil, syscall.ENOENT
	}
	c.stopWaiting()
	return &duplex{in: c.out, out: c.in}, nil
}

func (c *connection) waiting() bool { return c != nil && c.queue.calls[c.id] == c }

func (c *connection) stopWaiting() {
	delete(c.queue.calls, c.id)
	close(c.answered)
	c.in.r.forget(c)
}

// hangUp closes the client's end, and the runner's too if that has not been accepted.
func (c *connection) hangUp() {
	c.close()
	if c.waiting() {
		c.out.discard()
		c.stopWaiting()
	}
}
