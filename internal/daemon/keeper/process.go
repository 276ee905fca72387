package keeper

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
)

// This file is all the code that the keeper runs.
//
// An exec gives a process a table of descriptors of its own, so the keeper cannot be a
// program. It is a copy of one thread of the daemon, in which the Go runtime does not work.
// It may only make raw system calls, on memory that was prepared for it, with its signals
// blocked. The same holds for any Go program's child between fork and exec.

// orders is what the keeper needs.
type orders struct {
	shared *handover.Shared
	daemon uintptr
	// awaited are the signals that it waits for, and mask those that the daemon blocks.
	all, awaited, mask uint64
	now, grace         unix.Timespec
	name, fds, empty   *byte
	argv, env          []*byte
	entries            [4096]byte
}

// death is the signal by which the keeper hears that the daemon has died.
const death = unix.SIGUSR1

// sigsetSize is that of the kernel's set of signals.
const sigsetSize = 8

// clone starts a keeper. The caller has locked its thread.
func clone(m *handover.Memory) (pid int, err error) {
	o := &orders{shared: m.Shared(), daemon: uintptr(os.Getpid()), grace: unix.NsecToTimespec(int64(grace))}
	for _, signal := range []unix.Signal{death, unix.SIGTERM, unix.SIGINT, unix.SIGHUP} {
		o.awaited |= 1 << (signal - 1)
	}
	o.name, o.fds, o.empty = &[]byte("dsfs-keeper\x00")[0], &[]byte("/proc/self/fd\x00")[0], new(byte)
	o.argv, err = syscall.SlicePtrFromStrings(os.Args)
	if err != nil {
		return 0, err
	}
	o.env, err = syscall.SlicePtrFromStrings(successorEnviron(m))
	if err != nil {
		return 0, err
	}
	o.all = ^uint64(0)
	setMask(&o.all, &o.mask)
	child, errno := o.fork()
	setMask(&o.mask, nil)
	if errno != 0 {
		return 0, os.NewSyscallError("clone", errno)
	}
	return int(child), nil
}

// successorEnviron returns the environment in which the keeper runs the program.
func successorEnviron(m *handover.Memory) []string {
	name, _ := os.ReadFile("/proc/self/comm")           // or else the successor keeps the name that it gets
	score, _ := os.ReadFile("/proc/self/oom_score_adj") // or the keeper's score
	return append(os.Environ(), memoryEnv+"="+strconv.Itoa(m.FD()),
		nameEnv+"="+strings.TrimSpace(string(name)), scoreEnv+"="+strings.TrimSpace(string(score)))
}

//go:norace
//go:nosplit
func setMask(mask, old *uint64) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(mask)), uintptr(unsafe.Pointer(old)), sigsetSize, 0, 0)
}

// fork returns only in the daemon.
//
//go:norace
//go:nosplit
//go:nocheckptr
func (o *orders) fork() (child uintptr, errno syscall.Errno) {
	child, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, unix.CLONE_FILES|uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	if child != 0 {
		*(*int64)(unsafe.Pointer(&o.shared.Keeper)) = int64(child)
		return child, 0
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(o.name)), 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(death), 0, 0, 0, 0)
	o.awaitDeath()
	if peek(unsafe.Pointer(&o.shared.Orderly)) == 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&o.grace)), 0, 0, 0, 0, 0)
	}
	self, _, _ := syscall.RawSyscall6(unix.SYS_GETPID, 0, 0, 0, 0, 0, 0)
	if peek(unsafe.Pointer(&o.shared.Keeper)) == self {
		o.keepAcrossExec()
		_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, 0, 0, 0, 0, 0)
		o.takePending()
		setMask(&o.mask, nil)
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXECVEAT, peek(unsafe.Pointer(&o.shared.Program)), uintptr(unsafe.Pointer(o.empty)),
			uintptr(unsafe.Pointer(unsafe.SliceData(o.argv))), uintptr(unsafe.Pointer(unsafe.SliceData(o.env))), unix.AT_EMPTY_PATH, 0)
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 1, 0, 0, 0, 0, 0)
	}
}

// peek reads a shared value. Package atomic would call the race detector.
//
//go:norace
//go:nosplit
//go:nocheckptr
func peek(value unsafe.Pointer) uintptr { return *(*uintptr)(value) }

// awaitDeath passes the signals that mean "stop" on to the daemon, until that dies.
//
//go:norace
//go:nosplit
//go:nocheckptr
func (o *orders) awaitDeath() {
	for {
		if parent, _, _ := syscall.RawSyscall6(unix.SYS_GETPPID, 0, 0, 0, 0, 0, 0); parent != o.daemon {
			return
		}
		info := unsafe.Pointer(&o.entries)
		signal, _, errno := syscall.RawSyscall6(unix.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(&o.awaited)), uintptr(info), 0, sigsetSize, 0, 0)
		const senderOffset = 16 // of si_pid
		if errno == 0 && signal != uintptr(death) {
			o.noteStop(signal)
			_, _, _ = syscall.RawSyscall6(unix.SYS_KILL, o.daemon, signal, 0, 0, 0, 0)
		} else if errno == 0 && uintptr(*(*int32)(unsafe.Add(info, senderOffset))) == o.daemon {
			return // its other threads may be slow to follow, so it is still the parent
		}
	}
}

// noteStop leaves a SIGTERM for the successor, in case the daemon does not live to obey it.
//
//go:norace
//go:nosplit
//go:nocheckptr
func (o *orders) noteStop(signal uintptr) {
	if signal == uintptr(unix.SIGTERM) {
		*(*int64)(unsafe.Pointer(&o.shared.Stopping)) = 1
	}
}

// takePending takes the signals that have come since the daemon's death, which would
// otherwise run the daemon's handlers here.
//
//go:norace
//go:nosplit
func (o *orders) takePending() {
	for {
		signal, _, errno := syscall.RawSyscall6(unix.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(&o.all)), 0, uintptr(unsafe.Pointer(&o.now)), sigsetSize, 0, 0)
		if errno != 0 {
			return
		}
		o.noteStop(signal)
	}
}

// keepAcrossExec clears close-on-exec on every descriptor.
//
//go:norace
//go:nosplit
func (o *orders) keepAcrossExec() {
	// This closes nothing. It takes a copy of the table, which the last threads of the daemon cannot change.
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE_RANGE, ^uintptr(0)>>33, ^uintptr(0)>>33, unix.CLOSE_RANGE_UNSHARE, 0, 0, 0)
	here := unix.AT_FDCWD
	dir, _, _ := syscall.RawSyscall6(unix.SYS_OPENAT, uintptr(here), uintptr(unsafe.Pointer(o.fds)), unix.O_RDONLY|unix.O_CLOEXEC, 0, 0, 0)
	const lengthOffset, nameOffset, mask = 16, 19, uintptr(len(o.entries) - 1) // the mask spares a check of bounds
	for {
		n, _, errno := syscall.RawSyscall6(unix.SYS_GETDENTS64, dir, uintptr(unsafe.Pointer(&o.entries)), mask, 0, 0, 0)
		if errno != 0 || n == 0 {
			return
		}
		for at := uintptr(0); at < n; at += uintptr(o.entries[(at+lengthOffset)&mask]) { // no entry is longer than 255 bytes
			var fd uintptr
			for i := at + nameOffset; o.entries[i&mask] >= '0'; i++ {
				fd = 10*fd + uintptr(o.entries[i&mask]-'0')
			}
			if fd != dir {
				_, _, _ = syscall.RawSyscall6(unix.SYS_FCNTL, fd, unix.F_SETFD, 0, 0, 0, 0)
			}
		}
	}
}
