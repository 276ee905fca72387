package registry

import (
	"syscall"

	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/wire"
)

// A connection joins a client to a runner. Until the runner accepts it, it holds
// no data from the client, and it is forgotten if the client hangs up. So a
// runner that is stopped costs the daemon little, however many call it.
type connection struct {
	// duplex is the client's end.
	duplex
	queue *queue
	id    uint64
	// answered is closed when the connection stops waiting to be accepted.
	answered chan struct{}
}

// connect asks a runner to accept a new connection. The registry is locked.
func (r *registry) connect(q *queue) (*connection, error) {
	r.lastCall++
	if len(q.calls) >= maxCalls || !q.signals.post(jsonl.Line(wire.Signal{Call: r.lastCall})) {
		return nil, wire.Errorf(syscall.EAGAIN, "the runner of queue %s (pid %d) is not answering; if it is stopped, send it SIGCONT", q.name, q.pid)
	}
	c := &connection{duplex: duplex{in: newPipe(), out: newPipe()}, queue: q, id: r.lastCall, answered: make(chan struct{})}
	q.calls[c.id] = c
	return c, nil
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

// stopWaiting needs the registry locked.
func (c *connection) stopWaiting() {
	if c.queue.calls[c.id] == c {
		delete(c.queue.calls, c.id)
		close(c.answered)
	}
}

func (c *connection) waiting() bool {
	select {
	case <-c.answered:
		return false
	default:
		return true
	}
}

// hangUp closes the client's end.
func (r *registry) hangUp(c *connection) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.close()
	c.stopWaiting()
}
