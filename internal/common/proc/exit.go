package proc

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// An Exit is the end of a process that need not be a child of this one.
//
// /proc has the status only until the parent has reaped the process. After that a
// pidfd has it, from Linux 6.15. On older kernels it comes from the process
// connector, which needs root before 6.6, and the host's namespaces.
type Exit struct {
	// Done is closed once the process has ended. At and Ending are then set.
	Done chan struct{}
	At   time.Time
	// Ending is zero if the status could not be had.
	Ending Ending

	pid   int
	pidfd *os.File
	// fd is the number of pidfd. events may be nil, and is closed with it.
	fd     int
	events *exitEvents
	stop   func()
}

var pidfdKeepsStatus = !KernelBefore(6, 15)

// WatchExit watches a process, which must be alive, until Stop is called.
func WatchExit(pid int) (*Exit, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	var events *exitEvents
	if !pidfdKeepsStatus {
		events, _ = listenForExit(pid) // without it, the status must be read before the parent reaps
	}
	return startExit(pid, fd, events), nil
}

// ResumeExit goes on with another process's watch, whose Descriptors this one has.
func ResumeExit(pid, pidfd, events int) *Exit {
	if events == 0 {
		return startExit(pid, pidfd, nil)
	}
	return startExit(pid, pidfd, &exitEvents{events})
}

func startExit(pid, fd int, events *exitEvents) *Exit {
	e := &Exit{Done: make(chan struct{}), pid: pid, pidfd: os.NewFile(uintptr(fd), "pidfd"), fd: fd, events: events}
	stopped := make(chan struct{})
	e.stop = sync.OnceFunc(func() {
		_ = e.pidfd.Close()
		close(stopped)
	})
	go func() {
		e.wait()
		<-stopped
		events.close()
	}()
	return e
}

// Descriptors returns those that are open until Stop. events may be 0.
func (e *Exit) Descriptors() (pidfd, events int) {
	if e.events != nil {
		events = e.events.fd
	}
	return e.fd, events
}

// HasEnded reports whether Done is closed or is about to be. It is false after Stop.
func (e *Exit) HasEnded() (ended bool) {
	if conn, err := e.pidfd.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { ended = readable(int(fd), 0) }) // it fails after Stop
	}
	return ended
}

// Stop ends the watch.
func (e *Exit) Stop() { e.stop() }

func (e *Exit) wait() {
	conn, err := e.pidfd.SyscallConn()
	if err != nil {
		return
	}
	var ending Ending
	err = conn.Read(func(fd uintptr) bool {
		if !readable(int(fd), 0) {
			return false
		}
		e.At, ending = time.Now(), statusOf(e.pid, int(fd))
		return true
	})
	if err != nil { // the watch was stopped
		return
	}
	if !ending.Exiting {
		ending = e.events.read()
	}
	e.Ending = ending
	close(e.Done)
}

// statusOf returns how a process has ended, or zero if that is no longer known.
func statusOf(pid, pidfd int) Ending {
	stat, err := read(pid, "stat", nil) // it fails once the process is reaped
	reaped := unix.PidfdSendSignal(pidfd, 0, nil, 0) == unix.ESRCH
	if !reaped && err != nil {
		return unreadCloser(pid, err).Ending
	} else if !reaped {
		return parseCloser(pid, stat).Ending
	}
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	if unix.IoctlPidfdInfo(pidfd, &info) != nil || info.Mask&unix.PIDFD_INFO_EXIT == 0 {
		return Ending{}
	}
	return Ending{Exiting: true, Status: syscall.WaitStatus(info.Exit_code)}
}

func readable(fd int, patience time.Duration) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(patience.Milliseconds()))
		if err != unix.EINTR {
			return ready > 0
		}
	}
}

// exitEvents is a socket of the process connector that receives one process's exit.
// The layouts are those of linux/connector.h and linux/cn_proc.h.
type exitEvents struct{ fd int }

const (
	connectorProc                    = 1
	connectorListen, connectorIgnore = 1, 2
	eventExit                        = 1 << 31
	// These are offsets in a message, after the headers of netlink and the connector.
	eventKindAt, eventPIDAt, eventStatusAt = 36, 52, 60
	// eventLag is how long after a pidfd has shown an exit its event is waited for.
	eventLag = 250 * time.Millisecond
)

func listenForExit(pid int) (*exitEvents, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_CONNECTOR)
	if err != nil {
		return nil, err
	}
	events, filter := &exitEvents{fd}, exitFilter(pid)
	err = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: connectorProc})
	}
	if err == nil {
		err = events.send(connectorListen)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return events, nil
}

// exitFilter drops every message but the exit of one process.
func exitFilter(pid int) []unix.SockFilter {
	const load, equals, keep = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	// A filter loads words in network order.
	loaded := func(word uint32) uint32 { return binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, word)) }
	return []unix.SockFilter{
		{Code: load, K: eventKindAt},
		{Code: equals, K: loaded(eventExit), Jf: 3},
		{Code: load, K: eventPIDAt},
		{Code: equals, K: loaded(uint32(pid)), Jf: 1},
		{Code: keep, K: eventStatusAt + 4},
		{Code: keep, K: 0},
	}
}

func (e *exitEvents) send(operation uint32) error {
	type message struct {
		Header                      unix.NlMsghdr
		Index, Value, Sequence, Ack uint32
		Length, Flags               uint16
		Operation                   uint32
	}
	m := message{Index: connectorProc, Value: connectorProc, Length: 4, Operation: operation}
	m.Header = unix.NlMsghdr{Len: uint32(binary.Size(m)), Type: unix.NLMSG_DONE}
	data, err := binary.Append(nil, binary.NativeEndian, m)
	if err != nil {
		return err
	}
	return unix.Sendto(e.fd, data, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
}

// read returns zero if there is no socket, or no event comes from the kernel.
func (e *exitEvents) read() Ending {
	if e == nil || !readable(e.fd, eventLag) {
		return Ending{}
	}
	var event [eventStatusAt + 4]byte
	n, from, err := unix.Recvfrom(e.fd, event[:], unix.MSG_PEEK) // it stays for ResumeExit
	if sender, ok := from.(*unix.SockaddrNetlink); err != nil || n < len(event) || !ok || sender.Pid != 0 {
		return Ending{}
	}
	return Ending{Exiting: true, Status: syscall.WaitStatus(binary.NativeEndian.Uint32(event[eventStatusAt:]))}
}

func (e *exitEvents) close() {
	if e != nil {
		_ = e.send(connectorIgnore) // older kernels go on making events for a listener that only closes
		_ = unix.Close(e.fd)
	}
}

// Tick is the unit of Ticks. USER_HZ is 100 wherever Go runs Linux.
const Tick = 10 * time.Millisecond

// Ticks returns the time since boot, in the unit of ID.Start.
func Ticks() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // it fails only on a bad clock
	return uint64(now.Nano() / int64(Tick))
}
