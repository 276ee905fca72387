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

// Settle returns once every close(2) that returned before the present request
// has had its RELEASE handled.
//
// The kernel queues the RELEASE before close returns, so it has been read and
// need only finish. The exception is a file closed with readahead in flight:
// its RELEASE is queued only once that READ is answered.
func (c *Conn) Settle() {
	c.Yield()
	if recentReads := c.awaitUnsettled(); !recentReads {
		return
	}
	for start := time.Now(); c.queued() && time.Since(start) < drainLimit; {
		time.Sleep(drainLimit / 100)
	}
	c.awaitUnsettled()
}

func (c *Conn) awaitUnsettled() (recentReads bool) {
	c.mu.Lock()
	var waits []chan struct{}
	for unique, done := range c.unsettled {
		if done == nil {
			done = make(chan struct{})
			c.unsettled[unique] = done
		}
		waits = append(waits, done)
	}
	recentReads = len(waits) > 0 || time.Since(c.lastRead) < readShadow
	c.mu.Unlock()
	for _, done := range waits {
		<-done
	}
	return recentReads
}

func (c *Conn) settled(h *Header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if done := c.unsettled[h.Unique]; done != nil {
		close(done)
	}
	delete(c.unsettled, h.Unique)
}

// queued reports whether the kernel has requests that are yet to be read.
func (c *Conn) queued() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	fds := []unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLIN}}
	_, err := unix.Poll(fds, 0)
	return err != nil || fds[0].Revents&unix.POLLIN != 0
}

// Idle reports whether every request so far has been taken up by a handler.
func (c *Conn) Idle() bool { return !c.queued() && c.busy.Load() == 0 }
