package fusedev

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/brief"
)

const (
	// maxHelpers bounds the memory of their inboxes. More would only queue to read.
	maxHelpers = 15
	// helperPatience is how long a helper waits for a request, in milliseconds.
	helperPatience = 1
	// lonelyRun is how many requests in a row show that only one thread is left.
	lonelyRun = 16
)

// A seat is the right to serve beside the leader. There is one for each further processor.
// It holds the time at which its helper began a request, or 0 if it is free. A helper that
// is slow loses its seat, so one that blocks need tell no one.
type seat struct {
	since atomic.Int64
	_     [56]byte // a cache line of its own
}

// processors is how many the daemon may use. A cgroup's quota can make that fewer than the host has.
var processors = runtime.GOMAXPROCS(0)

// SpareProcs gives the Go runtime more places to run goroutines than there are processors.
// With none idle, it takes a thread's place away during every system call of 20 µs, and
// then has to find it another. That would be a seventh of the daemon's time.
func SpareProcs() { runtime.GOMAXPROCS(processors + 2) }

func newSeats() []seat { return make([]seat, min(processors-1, maxHelpers)) }

var epoch = time.Now()

// clock returns a time that is never 0.
func clock() int64 { return int64(time.Since(epoch)) + 1 }

func isVacant(since, now int64) bool { return since == 0 || now-since > int64(watchdogTick) }

// helped reports whether a helper is at work.
func (c *Conn) helped() bool {
	for i := range c.seats {
		if since := c.seats[i].since.Load(); since != 0 && !isVacant(since, clock()) {
			return true
		}
	}
	return false
}

// recruit starts a helper, if a seat is vacant and a request is there for it.
func (c *Conn) recruit() {
	now := clock()
	for i := range c.seats {
		s := &c.seats[i]
		since := s.since.Load()
		if !isVacant(since, now) {
			continue
		}
		if c.readable() && s.since.CompareAndSwap(since, now) {
			c.start(func() { c.help(s, now) })
		}
		return
	}
}

// help serves requests for as long as several threads make them.
func (c *Conn) help(s *seat, since int64) {
	var box *inbox
	for lonely := 0; lonely < lonelyRun && !c.closed.Load() && !c.paused.Load(); lonely++ {
		if box == nil {
			box = c.getInbox()
		}
		got, errno := c.take(box.bytes)
		if errno == 0 {
			if r := c.accept(got, &box); r != nil {
				c.finish(r)
			}
		} else if errno != unix.EAGAIN || !c.linger() { // the leader will meet any error too
			break
		}
		if got.crowded {
			lonely = 0
		}
		now := clock()
		if !s.since.CompareAndSwap(since, now) {
			break
		}
		since = now
	}
	s.since.CompareAndSwap(since, 0)
	if box != nil {
		c.putInbox(box)
	}
}

// linger waits a little for a request, which costs less than to be recruited again, and
// reports whether one came. One helper may, since the kernel wakes every thread that waits.
func (c *Conn) linger() bool {
	if c.lingering.Swap(true) {
		return false
	}
	defer c.lingering.Store(false)
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLIN}}, helperPatience) // an error counts as none
	return ready > 0
}

// start is the go statement, but uses a goroutine again, whose stack has already grown.
func (c *Conn) start(work func()) {
	select {
	case c.work <- work:
	default:
		go c.labour(work)
	}
}

func (c *Conn) labour(work func()) {
	for {
		work()
		if c.resting.Add(1) > maxHelpers {
			c.resting.Add(-1)
			return
		}
		select {
		case work = <-c.work:
			c.resting.Add(-1)
		case <-c.over:
			return
		}
	}
}

// A closing is a RELEASE that has been read.
type closing struct {
	done chan struct{}
	// yields is the count of calls to Yield at that time.
	yields uint64
}

// awaitClose keeps a thread's request behind the close that the thread made before it, unless
// that may be blocked. Settle does not depend on this. It spares the thread a conflict with itself.
func (c *Conn) awaitClose(earlier *closing) {
	over := func() bool { return earlier == nil || earlier.isDone() || c.yields.Load() != earlier.yields }
	for range watchdogTick / slowRequest {
		if brief.Await(over) {
			return
		}
		select {
		case <-earlier.done:
		case <-time.After(slowRequest):
		}
	}
}

func (c *closing) isDone() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}
