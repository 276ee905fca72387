// Package fusedev mounts a FUSE filesystem and carries its messages. What they
// mean is its Handler's business.
//
// One goroutine, the leader, reads requests and handles each itself, since
// waking another would cost as much as most requests do. It hands the lead to a
// new goroutine before it blocks (Yield), before a kind of request that was slow
// last time, and, through a watchdog, when a request proves slow after all.
//
// When the requests of several threads queue up, helpers serve them beside the
// leader, one for each further processor, until the queue is empty.
//
// They read under one mutex, and so see requests in the kernel's order. That lets
// Settle tell exactly when the closes that came before a call have been handled.
package fusedev

import (
	"cmp"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/brief"
	"dsfs/internal/daemon/handover"
)

const (
	// MaxWrite is the most data that one request may carry.
	MaxWrite = 1 << 20
	// slowRequest is what a request must take to be worth a change of leader.
	slowRequest = 250 * time.Microsecond
	// watchdogTick is how long a slow request may hold up the others.
	watchdogTick = 2 * time.Millisecond
	// requestsInARow is how many are served between visits to the Go scheduler.
	requestsInARow = 64
	// maxChores is more than one request puts off.
	maxChores = 8
)

// A Handler answers requests, several at a time.
type Handler interface {
	// Handle writes the reply into out and returns its length, or 0 for none.
	// If it returns wait, the request, which must be small, is handled again
	// once that has returned.
	Handle(h *Header, in, out []byte) (length int, wait func())
	// Settles reports whether Settle must wait for the request.
	Settles(h *Header) bool
	// Closing returns the thread that opened the file of a RELEASE, or 0, and whether its
	// handler will block. It must be quick.
	Closing(in []byte) (opener uint32, blocks bool)
	// Answered follows the answer to a request.
	Answered(h *Header)
	// CaughtUp is called once a successor has begun all that the last daemon left unanswered.
	CaughtUp()
}

// A Conn is the daemon's end of a mount.
type Conn struct {
	// fd is the device, and wake an eventfd that Close signals.
	fd, wake int
	handler  Handler
	ended    chan error
	closed   atomic.Bool

	// buffer and spinner pass with the lead.
	buffer  *inbox
	spinner spinner

	// busy is the number of the request that the leader is handling, or 0.
	// Whoever swaps a number for 0 has the lead, and must use or pass it.
	busy     atomic.Uint64
	served   atomic.Uint64
	slow     [64]atomic.Bool // by opcode
	watching atomic.Bool
	yields   atomic.Uint64
	// parked counts the requests that wait outside their handlers.
	parked atomic.Int32

	seats     []seat
	lingering atomic.Bool
	// work goes to the goroutines that are resting, until over is closed.
	work    chan func()
	resting atomic.Int32
	over    chan struct{}

	// chores has the work that AfterReply has put off.
	chores chan func()

	// memory has what a successor needs. It may be nil.
	memory   *handover.Memory
	requests requests
	inboxes  inboxes
	backings backings
	notices  earlyNotices
	// paused is set once no more requests are to be read.
	paused atomic.Bool

	// mu makes taking a request from the kernel and noting it one step.
	mu        brief.Mutex
	unsettled map[uint64]unsettled
	lastRead  time.Time
	// lastThread made the latest request. closes has each thread's latest close, by a hash.
	lastThread uint32
	closes     [251]*closing
	// redo has the requests that the last daemon left unanswered, oldest first. It is
	// nil once the handler has been told that there are no more.
	redo []*request
}

func newConn(fd int, m *handover.Memory) (*Conn, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, err
	}
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK|unix.EFD_SEMAPHORE)
	if err != nil {
		return nil, err
	}
	return &Conn{
		fd: fd, wake: wake, memory: m, ended: make(chan error, 1), chores: make(chan func(), maxChores), unsettled: map[uint64]unsettled{},
		seats: newSeats(), work: make(chan func()), over: make(chan struct{}),
	}, nil
}

// Serve answers requests until the filesystem is unmounted or c is closed.
func (c *Conn) Serve(h Handler) error {
	c.handler = h
	defer close(c.over)
	go c.lead()
	go c.notices.send()
	return <-c.ended
}

// Close fails every call on the mount, now and later.
func (c *Conn) Close() {
	if c.closed.Swap(true) {
		return
	}
	_, _ = unix.Write(c.wake, native.AppendUint64(nil, 1<<32)) // more than helpers can read away
	// Handlers may yet reply, so the number must not come to mean another file.
	_ = unix.Dup3(c.wake, c.fd, unix.O_CLOEXEC)
}

// Yield lets other requests be served while the caller blocks.
func (c *Conn) Yield() {
	c.yields.Add(1)
	if n := c.busy.Load(); n != 0 && c.busy.CompareAndSwap(n, 0) {
		c.memory.Shared().Leading.Store(0)
		c.start(c.lead)
	}
}

// AfterReply puts off a handler's short chore until the reply is sent. It is then
// done while the caller wakes, before the next request is read.
func (c *Conn) AfterReply(chore func()) {
	select {
	case c.chores <- chore:
	default:
		chore()
	}
}

func (c *Conn) doChores() {
	for {
		select {
		case chore := <-c.chores:
			chore()
		default:
			return
		}
	}
}

func (c *Conn) lead() {
	for leading := true; leading; {
		r := c.nextRedone()
		if r == nil {
			if c.buffer == nil {
				c.buffer = c.getInbox()
			}
			got, err := c.receive(c.buffer.bytes)
			if err != nil {
				c.end(err)
				return
			}
			r = c.accept(got, &c.buffer)
		}
		leading = r == nil || c.serve(r)
	}
}

// serve handles one request, and reports whether the caller still has the lead.
func (c *Conn) serve(r *request) bool {
	h, n := *HeaderOf(r.in), c.served.Load()+1
	slow := &c.slow[h.Opcode%uint32(len(c.slow))]
	c.served.Store(n)
	c.memory.Shared().Leading.Store(h.Unique)
	c.busy.Store(n)
	if slow.Load() {
		c.Yield()
	} else if h.Opcode != OpInit && !c.watching.Load() && !c.watching.Swap(true) { // nothing may run beside INIT
		go c.watch()
	}
	slow.Store(c.finish(r) > slowRequest)
	return c.busy.CompareAndSwap(n, 0)
}

// accept readies a request that has been read into an inbox, which it may keep. It returns
// nil if it has given the request to another goroutine.
func (c *Conn) accept(got taken, box **inbox) *request {
	if got.crowded {
		c.recruit()
	}
	r := c.admit(got.in, box)
	r.closing = got.closing
	c.awaitClose(got.after)
	if got.blocks { // no one waits for its answer, so it can better afford the wake-up than the next can
		c.start(func() { c.finish(r) })
		return nil
	}
	return r
}

// finish answers a request and does what must follow. It returns how long the handler took.
func (c *Conn) finish(r *request) time.Duration {
	h := *HeaderOf(r.in)
	took := c.answer(r)
	if r.closing != nil {
		close(r.closing.done)
	}
	if c.handler.Settles(&h) {
		c.settled(&h)
	}
	c.doChores()
	// The runtime takes a goroutine that has run for 10 ms to be hogging, and its monitor
	// then wakes every 20 µs for a while. Requests are numbered in twos.
	if h.Unique%(2*requestsInARow) == 0 {
		runtime.Gosched()
	}
	return took
}

// answer returns how long the handler took.
func (c *Conn) answer(r *request) time.Duration {
	start, out := time.Now(), getBuffer(replySize(HeaderOf(r.in), r.in))
	defer putBuffer(out)
	length, wait := c.handler.Handle(HeaderOf(r.in), r.in, *out)
	took := time.Since(start)
	if wait != nil {
		c.parked.Add(1)
		r.setWaiting(true)
		go func() {
			wait()
			r.setWaiting(false)
			c.parked.Add(-1)
			c.answer(r)
		}()
		return took
	}
	if length > 0 {
		// This fails only if the caller or the mount has gone.
		_, _ = unix.Write(c.fd, (*out)[:length])
	}
	c.handler.Answered(HeaderOf(r.in))
	c.forget(r)
	return took
}

func (c *Conn) end(err error) {
	if c.closed.Load() || err == unix.ENODEV || err == unix.ECONNABORTED {
		c.ended <- nil
		return
	}
	c.ended <- fmt.Errorf("read %s: %w", device, err)
}

// receive waits for a request.
func (c *Conn) receive(buffer []byte) (taken, error) {
	c.spinner.begin()
	for !c.closed.Load() {
		if c.paused.Load() {
			time.Sleep(watchdogTick) // the daemon is about to end
			continue
		}
		got, errno := c.take(buffer)
		switch {
		case errno == 0:
			c.spinner.end()
			return got, nil
		case errno == unix.EINTR, errno == unix.ENOENT:
		case errno != unix.EAGAIN:
			return got, errno
		case !c.helped() && c.spinner.spin():
		default:
			if c.parked.Load() > 0 {
				// A waiter that has just been granted is next on this thread, and
				// another thread would be slow to take it over.
				runtime.Gosched()
			}
			// If this fails, so will the read.
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLIN}, {Fd: int32(c.wake), Events: unix.POLLIN}}, -1)
		}
	}
	return taken{}, unix.ENODEV
}

// taken is a request as it was read.
type taken struct {
	in []byte
	// crowded is set if the request before it was another thread's.
	crowded bool
	// blocks is set for a RELEASE that will, and closing for any other. after is the
	// latest close of the same thread, or nil.
	blocks         bool
	closing, after *closing
}

// take reads a request, if one is queued.
func (c *Conn) take(buffer []byte) (got taken, errno unix.Errno) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, _, errno := unix.Syscall(unix.SYS_READ, uintptr(c.fd), uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)))
	if errno != 0 || int(n) < headerSize {
		return got, cmp.Or(errno, unix.EINTR)
	}
	got.in = buffer[:n]
	h := HeaderOf(buffer)
	c.noteUnsettled(h)
	thread := h.TID
	if h.Opcode == OpRelease {
		thread, got.blocks = c.handler.Closing(got.in)
		if !got.blocks {
			got.closing = &closing{done: make(chan struct{}), yields: c.yields.Load()}
		}
	} else if thread != 0 {
		got.crowded, c.lastThread = thread != c.lastThread, thread
	}
	if thread != 0 {
		latest := &c.closes[thread%uint32(len(c.closes))]
		got.after, *latest = *latest, got.closing
	}
	return got, 0
}

// watch replaces a leader that is stuck. It runs only while requests come.
func (c *Conn) watch() {
	for {
		before := c.served.Load()
		time.Sleep(watchdogTick)
		if c.served.Load() != before {
			continue
		}
		c.watching.Store(false)
		if c.served.Load() == before {
			c.Yield()
			return
		}
		if c.watching.Swap(true) {
			return // the leader has started another
		}
	}
}
