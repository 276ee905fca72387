package proc

import (
	"bytes"
	"fmt"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/stuck"
)

// An Ending says whether a thread is exiting, and how. A thread that closes its
// files because it exits has one by then.
type Ending struct {
	Exiting bool
	// Status reads as a normal exit if the process may not be inspected.
	Status syscall.WaitStatus
	// Unread is set, with Exiting, if /proc did not answer. That is never a success.
	Unread bool
}

// Failed reports whether the thread dies of a signal, or exits with a status other than 0.
func (e Ending) Failed() bool { return e.Exiting && (e.Status != 0 || e.Unread) }

// String completes a sentence about the thread's process.
func (e Ending) String() string {
	switch {
	case !e.Exiting:
		return "is running"
	case e.Unread:
		return "may have failed, since /proc did not say how it ended"
	case e.Status.Signaled():
		return "was killed by " + unix.SignalName(e.Status.Signal())
	}
	return fmt.Sprintf("exited with status %d", e.Status.ExitStatus())
}

// A Closer is a thread that is closing a file, and waits for the daemon's answer.
type Closer struct {
	TID int
	Ending
	// Execs is set if the close is part of an exec. Older kernels then hold a lock
	// that most files of /proc need, so reading one would wait for ever.
	Execs bool
	// Forked is set if the process has run no program of its own since its fork. It
	// is known only if the thread is exiting.
	Forked bool
}

// closers keeps a read of /proc that never returns from stalling a close.
var closers stuck.Guard[int]

// ReadCloser describes a thread that is closing a file. One that this process
// cannot see, as in another PID namespace, is not seen to exit.
func ReadCloser(tid int) Closer {
	// statm takes no lock. A thread that exits has no memory by now, and one that
	// execs has no code yet.
	const size, code = 0, 3
	var buf [128]byte
	data, err := readStatm(tid, buf[:])
	pages := bytes.Fields(data)
	if err != nil || len(pages) <= code {
		return unreadCloser(tid, err)
	}
	if number(pages[size], 10) != 0 {
		return Closer{TID: tid, Execs: number(pages[code], 10) == 0}
	}
	stat, err := stuck.Ask(&closers, tid, func() ([]byte, error) { return readFile(statPath(tid), nil) })
	if err != nil {
		return unreadCloser(tid, err)
	}
	return parseCloser(tid, stat)
}

// statms keeps the statm files of the latest closers open, as Threads does their stat files.
var statms [8]threadSlot

// readStatm costs one system call for a thread that closes file after file.
func readStatm(tid int, buf []byte) ([]byte, error) {
	slot := &statms[tid%len(statms)]
	if !slot.mu.TryLock() {
		return read(tid, "statm", buf[:0])
	}
	defer slot.mu.Unlock()
	if slot.tid != tid {
		slot.open(tid, path(tid, "statm"))
		slot.expireSoon()
	}
	if slot.tid != 0 {
		if n, err := unix.Pread(slot.fd, buf, 0); err == nil {
			return buf[:n], nil
		}
	}
	slot.close() // its thread has gone, and another may have the id
	return read(tid, "statm", buf[:0])
}

func unreadCloser(tid int, err error) Closer {
	switch err {
	case unix.ENOENT, unix.ESRCH, unix.EACCES, unix.EPERM:
		return Closer{TID: tid}
	}
	return Closer{TID: tid, Ending: Ending{Exiting: true, Unread: true}}
}

// ReadEnding says how a thread that is closing a file ends.
func ReadEnding(tid int) Ending { return ReadCloser(tid).Ending }

func parseCloser(tid int, stat []byte) Closer {
	// Fields are numbered as in proc_pid_stat(5), where the first after the name is 3.
	const flagsField, exitCodeField = 9 - 3, 52 - 3
	const pfExiting, pfForkNoExec = 0x4, 0x40
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= exitCodeField {
		return Closer{TID: tid}
	}
	flags := number(fields[flagsField], 10)
	if flags&pfExiting == 0 {
		return Closer{TID: tid}
	}
	ending := Ending{Exiting: true, Status: syscall.WaitStatus(number(fields[exitCodeField], 10))}
	return Closer{TID: tid, Ending: ending, Forked: flags&pfForkNoExec != 0}
}

// An Inode is a file as /proc shows it. The zero Inode is no file.
type Inode struct{ Device, Number uint64 }

// Descriptor returns what one of the closer's descriptors leads to.
func (c Closer) Descriptor(fd int) Inode {
	if !c.Execs {
		return Descriptor(c.TID, fd)
	}
	target, _ := stuck.Ask(&closers, c.TID, func() (Inode, error) { return Descriptor(c.TID, fd), nil }) // then it is not known
	return target
}

// Descriptor returns what a thread's descriptor leads to, or zero if that is closed
// or may not be inspected. It asks no filesystem.
func Descriptor(tid, fd int) Inode {
	st, _ := statOn(0, path(tid, "fd/"+strconv.Itoa(fd)))
	return Inode{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino}
}

// Kin returns a thread's process and that one's parent, or zeros. Unlike ReadStat,
// it does not wait for an exec.
func Kin(tid int) (pid, parent int) {
	var buf [2048]byte
	data, _ := read(tid, "status", buf[:0]) // what cannot be read counts as 0
	return int(number(value(data, "Tgid"), 10)), int(number(value(data, "PPid"), 10))
}

// IsThreadOf reports whether a thread belongs to a process. Unlike Kin, it reads no file.
func IsThreadOf(tid, pid int) bool {
	if tid == pid {
		return true
	}
	err := unix.Tgkill(pid, tid, 0)
	return err == nil || err == unix.EPERM
}

// Comm is NameOf for a process that may be in the middle of an exec.
func Comm(pid int) string {
	var buf [64]byte
	data, _ := read(pid, "comm", buf[:0]) // one that has gone has no name
	return string(bytes.TrimSuffix(data, []byte("\n")))
}
