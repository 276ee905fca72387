package proc

import (
	"bytes"
	"encoding/binary"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A SleepKind is the sort of call in which a thread sleeps.
type SleepKind uint8

// The kinds of sleep.
const (
	// Running is also for a thread that is stopped, or cannot be inspected.
	Running SleepKind = iota
	Exited
	OnFutex
	// Polling is poll, select or epoll_wait.
	Polling
	InOtherCall
)

// A Sleep says what could wake a thread, apart from signals and the other threads
// of its own process.
type Sleep struct {
	// Name is the thread's.
	Name string
	Kind SleepKind
	// MayWake is set if it runs, has a timeout, or waits for something that the
	// fields below cannot express, such as a terminal or the network.
	MayWake bool
	// AnyChild is set if it waits for whichever child ends first.
	AnyChild bool
	// Processes are those whose end it waits for.
	Processes []int
	// Channels are those whose users could wake it.
	Channels []Channel
	// Timeout is set if, but for a timeout, only its own process could wake it. It is
	// the time that is left or, where the kernel does not show that, the whole length.
	Timeout time.Duration
	// Futex is the address of the futex that it waits on.
	Futex uint64
	// Signals has bit N-1 set if it waits for signal N through a signalfd, and Blocked
	// if it blocks that signal.
	Signals, Blocked uint64
	// Flock is the inode of the file on the mount that it waits to lock with flock(2).
	Flock uint64

	// switches counts the times that the thread has left the processor.
	switches uint64
	stack    uint64
}

// readSleepState fills in Name, switches, and Kind as far as status tells it.
func readSleepState(tid int) Sleep {
	var buf [2048]byte
	status, _ := read(tid, "status", buf[:0]) // a thread that has gone counts as running
	s := Sleep{
		Name: string(value(status, "Name")), MayWake: true, Blocked: number(value(status, "SigBlk"), 16),
		switches: number(value(status, "voluntary_ctxt_switches"), 10) + number(value(status, "nonvoluntary_ctxt_switches"), 10),
	}
	if state := value(status, "State"); len(state) > 0 {
		switch state[0] {
		case 'S', 'D':
			s.Kind = InOtherCall
		case 'Z', 'X':
			s.Kind, s.MayWake = Exited, false
		}
	}
	return s
}

// A sleeper is a thread whose Sleep is being filled in.
type sleeper struct {
	Sleep
	tid int
	// mount is the mount's device number.
	mount uint64
}

func readSleep(tid int, mount uint64) Sleep {
	s := sleeper{readSleepState(tid), tid, mount}
	if s.Kind != InOtherCall {
		return s.Sleep
	}
	if call, err := readSystemCall(tid); err == nil && !call.narrow {
		s.stack = call.stack
		s.MayWake = !s.decode(call)
	} else {
		s.MayWake = !s.infer()
	}
	return s.Sleep
}

// decode reports whether it has listed all that could end the call. So do the
// methods that it calls.
func (s *sleeper) decode(call systemCall) bool {
	arg := call.args
	forever := func(milliseconds uint64) bool { return int32(milliseconds) < 0 }
	if call.number == unix.SYS_RESTART_SYSCALL {
		call.number = restarted(call, ReadWaitChannel(s.tid))
	}
	switch call.number {
	case unix.SYS_FUTEX:
		s.Kind, s.Futex = OnFutex, arg[0]
		return s.futex(arg[0], arg[1], arg[3])
	case unix.SYS_NANOSLEEP:
		s.Timeout = s.timeout(arg[0], relative)
		return false
	case unix.SYS_CLOCK_NANOSLEEP:
		clock := int32(arg[0])
		if arg[1]&unix.TIMER_ABSTIME == 0 {
			clock = relative
		}
		s.Timeout = s.timeout(arg[2], clock)
		return false
	case unix.SYS_WAIT4:
		s.child(int(int32(arg[0])))
		return true
	case unix.SYS_WAITID:
		if arg[0] == unix.P_PIDFD {
			return s.descriptor(int(arg[1]), 0)
		} else if arg[0] != unix.P_PID {
			arg[1] = 0
		}
		s.child(int(int32(arg[1])))
		return true
	case unix.SYS_RT_SIGSUSPEND: // how dash and zsh wait for a child
		p, known := ReadProgram(s.tid)
		s.AnyChild = true
		return known && p.CatchesChildren()
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_WRITE, unix.SYS_WRITEV:
		// A socket can have a timeout that the call does not show.
		return !strings.HasPrefix(link(s.tid, int(arg[0])), "socket:") && s.descriptor(int(arg[0]), 0)
	case unix.SYS_FLOCK:
		if st, on := statOn(s.mount, fdPath(s.tid, int(arg[0]))); on {
			s.Flock = st.Ino
		}
		return false
	case unix.SYS_SPLICE:
		return s.transfer(int(arg[0]), int(arg[2]))
	case unix.SYS_SENDFILE, unix.SYS_TEE:
		return s.transfer(int(arg[0]), int(arg[1]))
	case sysPoll, unix.SYS_PPOLL:
		s.Kind = Polling
		return (call.number == sysPoll && forever(arg[2]) || call.number != sysPoll && arg[2] == 0) && s.poll(arg[0], arg[1])
	case sysSelect, unix.SYS_PSELECT6:
		s.Kind = Polling
		if arg[0] == 0 { // how Python sleeps before 3.11. A timeval is near enough to a timespec.
			s.Timeout = s.timeout(arg[4], relative)
		}
		return arg[4] == 0 && s.selected(arg[0], arg[1:4])
	case sysEpollWait, unix.SYS_EPOLL_PWAIT:
		s.Kind = Polling
		return forever(arg[3]) && s.descriptor(int(arg[0]), 0)
	case unix.SYS_EPOLL_PWAIT2:
		s.Kind = Polling
		return arg[3] == 0 && s.descriptor(int(arg[0]), 0)
	}
	s.AnyChild = ReadWaitChannel(s.tid).IsVfork()
	return s.AnyChild
}

// infer goes by the wait channel, which needs no right to trace the thread. That
// gives no arguments, so every child or pipe counts.
func (s *sleeper) infer() bool {
	channel := ReadWaitChannel(s.tid)
	if channel == "do_wait" || channel.IsVfork() {
		s.AnyChild = true
		return true
	}
	reads, writes := strings.HasSuffix(string(channel), "pipe_read"), strings.HasSuffix(string(channel), "pipe_write")
	if !reads && !writes {
		return false
	}
	for _, fd := range numbered(path(s.tid, "fd"), 0) {
		if st, _ := statOn(0, fdPath(s.tid, fd)); st.Mode&unix.S_IFMT != unix.S_IFIFO {
			continue
		}
		if mode := access(s.tid, fd); (mode == unix.O_RDWR || reads == (mode == unix.O_RDONLY)) && !s.descriptor(fd, 0) {
			return false
		}
	}
	return len(s.Channels) > 0
}

// child notes a wait for a child, or for any if pid is not positive. A thread in
// another pid namespace knows its child by another number.
func (s *sleeper) child(pid int) {
	var buf [2048]byte
	status, _ := read(s.tid, "status", buf[:0])
	if pid > 0 && len(bytes.Fields(value(status, "NSpid"))) == 1 {
		s.Processes = append(s.Processes, pid)
	} else {
		s.AnyChild = true
	}
}

func (s *sleeper) futex(address, op, timeout uint64) bool {
	const wait, waitBitset, private, realtime = 0, 9, 128, 256
	command := uint32(op) &^ (private | realtime)
	switch {
	case timeout == 0 || op&private == 0:
	case command == wait:
		s.Timeout = s.timeout(timeout, relative)
	case command == waitBitset && op&realtime != 0:
		s.Timeout = s.timeout(timeout, unix.CLOCK_REALTIME)
	case command == waitBitset:
		s.Timeout = s.timeout(timeout, unix.CLOCK_MONOTONIC)
	}
	if timeout != 0 || command != wait && command != waitBitset {
		return false
	}
	if op&private != 0 {
		return true
	}
	// pthread_join does not say that its futex is private, so see where it lies.
	m, found := mappingAt(s.tid, address)
	if found && m.shared {
		s.Channels = append(s.Channels, Channel{Kind: Memory, Device: m.device, ID: m.inode})
		return m.isAnonymous(s.tid)
	}
	return found
}

// transfer is for a call on two descriptors, of which a regular file never blocks.
func (s *sleeper) transfer(fds ...int) bool {
	for _, fd := range fds {
		if st, _ := statOn(0, fdPath(s.tid, fd)); st.Mode&unix.S_IFMT != unix.S_IFREG && (!strings.HasPrefix(link(s.tid, fd), "pipe:") || !s.descriptor(fd, 0)) {
			return false
		}
	}
	return len(s.Channels) > 0 && strings.Contains(string(ReadWaitChannel(s.tid)), "pipe")
}

// maxPolled is how many descriptors of one call are followed.
const maxPolled = 1024

func (s *sleeper) poll(address, count uint64) bool {
	const size = 8 // of a struct pollfd
	fds, ok := s.memory(address, min(count, maxPolled)*size)
	for ; ok && len(fds) > 0; fds = fds[size:] {
		fd := int(int32(binary.NativeEndian.Uint32(fds)))
		ok = fd < 0 || s.descriptor(fd, 0)
	}
	return ok && count > 0 && count <= maxPolled
}

func (s *sleeper) selected(count uint64, sets []uint64) bool {
	for _, address := range sets {
		if address == 0 {
			continue
		}
		words, ok := s.memory(address, (min(count, maxPolled)+63)/64*8)
		if !ok {
			return false
		}
		for fd := range int(min(count, maxPolled)) {
			if binary.NativeEndian.Uint64(words[fd/64*8:])>>(fd%64)&1 != 0 && !s.descriptor(fd, 0) {
				return false
			}
		}
	}
	return count > 0 && count <= maxPolled
}

func (s *sleeper) memory(address, size uint64) ([]byte, bool) {
	if size == 0 {
		return nil, false
	}
	data := make([]byte, size)
	local := unix.Iovec{Base: &data[0]}
	local.SetLen(len(data))
	n, err := unix.ProcessVMReadv(s.tid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}, 0)
	return data, err == nil && n == len(data)
}

// descriptor notes a wait for a descriptor to be ready. A named FIFO is not
// followed, since anyone may yet open it. depth counts the epoll sets around it.
func (s *sleeper) descriptor(fd, depth int) bool {
	const maxDepth = 4
	target := link(s.tid, fd)
	if inode, ok := bracketed(target, "pipe:"); ok {
		mode := access(s.tid, fd)
		s.Channels = append(s.Channels, Channel{Kind: Pipe, ID: inode, Access: unix.O_WRONLY - mode})
		return mode == unix.O_RDONLY || mode == unix.O_WRONLY
	}
	if inode, ok := bracketed(target, "socket:"); ok {
		peer := socketPeer(inode)
		s.Channels = append(s.Channels, Channel{Kind: Socket, ID: peer})
		return peer != 0
	}
	switch {
	case target == eventfdLink:
		id, ok := eventfdID(s.tid, fd)
		s.Channels = append(s.Channels, Channel{Kind: Event, ID: id})
		return ok
	case target == "anon_inode:[signalfd]":
		s.Signals |= number(value(fdinfo(s.tid, fd), "sigmask"), 16)
		return true
	case target == "/dev/ptmx", target == "/dev/pts/ptmx":
		index := value(fdinfo(s.tid, fd), "tty-index")
		s.Channels = append(s.Channels, Channel{Kind: Terminal, ID: number(index, 10)})
		return index != nil
	case strings.Contains(target, "pidfd") && !strings.HasPrefix(target, "/"):
		pid := int(number(value(fdinfo(s.tid, fd), "Pid"), 10))
		s.Processes = append(s.Processes, pid)
		return pid > 0
	case target == "anon_inode:[eventpoll]" && depth < maxDepth:
		info, watched := fdinfo(s.tid, fd), 0
		for line := range bytes.Lines(info) {
			if fields := bytes.Fields(line); len(fields) > 1 && string(fields[0]) == "tfd:" {
				watched++
				if watched > maxPolled || !s.descriptor(int(number(fields[1], 10)), depth+1) {
					return false
				}
			}
		}
		return watched > 0
	case depth > 0:
		// Go puts every file of a FUSE mount in its epoll set. A dataset is always
		// ready, so it has no news to give.
		st, on := statOn(s.mount, fdPath(s.tid, fd))
		return on && st.Mode&unix.S_IFMT == unix.S_IFREG
	}
	return false
}

const eventfdLink = "anon_inode:[eventfd]"

func eventfdID(pid, fd int) (uint64, bool) {
	id := value(fdinfo(pid, fd), "eventfd-id")
	return number(id, 10), id != nil
}

// bracketed returns N from a link such as pipe:[N].
func bracketed(target, kind string) (uint64, bool) {
	rest, ok := strings.CutPrefix(target, kind)
	if !ok {
		return 0, false
	}
	n, err := strconv.ParseUint(strings.Trim(rest, "[]"), 10, 64)
	return n, err == nil
}

func fdPath(pid, fd int) string { return path(pid, "fd/"+strconv.Itoa(fd)) }

// link returns the start of what a descriptor's link says, or "".
func link(pid, fd int) string {
	target, _ := readLink(unix.AT_FDCWD, fdPath(pid, fd)) // a closed descriptor leads nowhere
	return target
}

func readLink(dir int, name string) (string, error) {
	var buf [64]byte
	n, err := unix.Readlinkat(dir, name, buf[:])
	return string(buf[:max(n, 0)]), err
}

func fdinfo(pid, fd int) []byte {
	info, _ := read(pid, "fdinfo/"+strconv.Itoa(fd), nil) // a closed descriptor has none
	return info
}

// access returns a descriptor's access mode, which its link's permissions show, or -1.
func access(pid, fd int) int {
	var st unix.Stat_t
	if unix.Lstat(fdPath(pid, fd), &st) != nil {
		return -1
	}
	return [...]int{-1, unix.O_WRONLY, unix.O_RDONLY, unix.O_RDWR}[st.Mode>>7&3]
}
