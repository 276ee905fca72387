package fusedev

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// readShadow is how long after a read a close may be waiting on it.
	readShadow = 100 * time.Millisecond
	// drainLimit bounds the wait for the queue of a busy mount to empty.
	drainLimit = 5 * time.Millisecond
)

// An unsettled request is one in hand that Settle may have to wait for.
type unsettled struct {
	header Header
	start  time.Time
	// done is made for the first Settle that finds the request.
	done chan struct{}
}

// Settle returns once every close(2) that returned before the present request
// has had its RELEASE handled. It waits for no request beyond the age that
// patience returns for it, so one that is stuck soon delays no one.
//
// The kernel queues the RELEASE before close returns, so it has been read and
// need only finish. The exception is a file closed with readahead in flight:
// its RELEASE is queued only once that READ is answered.
func (c *Conn) Settle(patience func(*Header) time.Duration) {
	c.Yield()
	if recentReads := c.awaitUnsettled(patience); !recentReads {
		return
	}
	for start := time.Now(); c.queued() && time.Since(start) < drainLimit; {
		time.Sleep(drainLimit / 100)
	}
	c.awaitUnsettled(patience)
}

func (c *Conn) awaitUnsettled(patience func(*Header) time.Duration) (recentReads bool) {
	c.mu.Lock()
	var requests []unsettled
	for unique, r := range c.unsettled {
		if r.done == nil {
			r.done = make(chan struct{})
			c.unsettled[unique] = r
		}
		requests = append(requests, r)
	}
	recentReads = time.Since(c.lastRead) < readShadow
	c.mu.Unlock()
	for _, r := range requests {
		if left := patience(&r.header) - time.Since(r.start); left > 0 {
			recentReads = recentReads || r.header.Opcode == OpRead
			select {
			case <-r.done:
			case <-time.After(left):
			}
		}
	}
	return recentReads
}

// noteUnsettled notes a request that has just been taken. The caller has c.mu.
func (c *Conn) noteUnsettled(h *Header) {
	if !c.handler.Settles(h) {
		return
	}
	now := time.Now()
	c.unsettled[h.Unique] = unsettled{header: *h, start: now}
	if h.Opcode == OpRead {
		c.lastRead = now
	}
}

func (c *Conn) settled(h *Header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if done := c.unsettled[h.Unique].done; done != nil {
		close(done)
	}
	delete(c.unsettled, h.Unique)
}

// queued reports whether the kernel has requests that are yet to be read.
func (c *Conn) queued() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.redo) > 0 || c.readable()
}

func (c *Conn) readable() bool {
	fds := []unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLIN}}
	_, err := unix.Poll(fds, 0)
	return err != nil || fds[0].Revents&unix.POLLIN != 0
}

// Idle reports whether every request so far has been taken up by a handler.
func (c *Conn) Idle() bool { return !c.queued() && c.busy.Load() == 0 && !c.helped() }
