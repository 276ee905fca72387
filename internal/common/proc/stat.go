// Package proc reads what dsfs needs to know of processes from /proc, and
// ends trees of them. Nothing here calls into a mount.
//
// No function takes one of the package's mutexes while it has another.
package proc

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// An ID names a process even after its pid has been reused.
type ID struct {
	PID int
	// Start is when the process began, in clock ticks since boot.
	Start uint64
}

// Stat is the part of /proc/PID/stat that dsfs uses.
type Stat struct {
	ID
	Name    string
	State   byte
	Parent  int
	Group   int
	Threads int
	// Image changes at each exec. It is 0 if the process may not be inspected.
	Image uint64
	// Caught has bit N-1 set if signal N, up to 31, has a handler.
	Caught uint64
}

// ReadStat describes a process or a thread.
func ReadStat(pid int) (Stat, error) {
	var buf [1024]byte
	data, err := readFile(statPath(pid), buf[:0])
	if err != nil {
		return Stat{}, err
	}
	return parseStat(pid, data)
}

// NameOf returns a thread's short name, or "" if it has gone.
func NameOf(tid int) string {
	st, _ := ReadStat(tid)
	return st.Name
}

// statPath is the thread's file, since the process's adds up the times of all
// its threads at each read.
func statPath(tid int) string { return path(tid, "task/"+strconv.Itoa(tid)+"/stat") }

func parseStat(pid int, data []byte) (Stat, error) {
	// The name may itself hold spaces and parentheses.
	open, shut := bytes.IndexByte(data, '('), bytes.LastIndexByte(data, ')')
	if open < 0 || shut < open {
		return Stat{}, fmt.Errorf("/proc/%d/stat: %w", pid, unix.ESRCH)
	}
	st := Stat{ID: ID{PID: pid}, Name: string(data[open+1 : shut])}
	// Fields are numbered as in proc_pid_stat(5).
	for index, rest := 3, bytes.TrimSpace(data[shut+1:]); len(rest) > 0; index++ {
		var field []byte
		field, rest, _ = bytes.Cut(rest, []byte(" "))
		switch index {
		case 3:
			st.State = field[0]
		case 4:
			st.Parent = int(number(field, 10))
		case 5:
			st.Group = int(number(field, 10))
		case 20:
			st.Threads = int(number(field, 10))
		case 22:
			st.Start = number(field, 10)
		case 28:
			st.Image = number(field, 10) // the stack's address
		case 34:
			st.Caught = number(field, 10)
			return st, nil
		}
	}
	return st, nil
}

// exited is false for a leader that has exited ahead of its other threads.
func (s Stat) exited() bool { return (s.State == 'Z' || s.State == 'X') && s.Threads <= 1 }

// Alive reports whether the process is still running.
func (id ID) Alive() bool {
	st, err := ReadStat(id.PID)
	return err == nil && st.ID == id && !st.exited()
}

// Lineage returns a process and its ancestors, nearest first.
func Lineage(pid int) []ID {
	// An ancestor may exit mid-walk. Its children have a new parent by then,
	// so a fresh walk gets further.
	var line []ID
	for range 8 {
		line = line[:0]
		next := pid
		for next != 0 {
			st, err := ReadStat(next)
			if err != nil || len(line) > 0 && st.Start > line[len(line)-1].Start {
				break
			}
			line, next = append(line, st.ID), st.Parent
		}
		if next == 0 || len(line) == 0 {
			break
		}
	}
	return line
}

// CommandLine returns the start of a process's arguments, joined by spaces, or
// "" if they cannot be read.
func CommandLine(id ID) string {
	const limit = 200
	data, err := read(id.PID, "cmdline", nil)
	if err != nil || !id.Alive() {
		return ""
	}
	line := strings.ReplaceAll(strings.TrimRight(string(data), "\x00"), "\x00", " ")
	if len(line) > limit {
		line = strings.ToValidUTF8(line[:limit], "") + "..."
	}
	return line
}

// Usable reports whether /proc is that of this process's pid namespace. If not,
// a pid would name one process to the kernel and another there.
var Usable = sync.OnceValue(func() bool {
	self, err := os.Readlink("/proc/self")
	return err == nil && self == strconv.Itoa(os.Getpid())
})

// All lists every process.
func All() []int { return numbered("/proc", 0) }

func path(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func read(pid int, name string, buf []byte) ([]byte, error) { return readFile(path(pid, name), buf) }

// readFile appends a file to buf, in a third of os.ReadFile's system calls.
func readFile(name string, buf []byte) ([]byte, error) {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	for {
		if len(buf) == cap(buf) {
			buf = append(make([]byte, 0, max(2*cap(buf), 2048)), buf...)
		}
		n, err := unix.Read(fd, buf[len(buf):cap(buf)])
		if n <= 0 {
			return buf, err
		}
		buf = buf[:len(buf)+n]
	}
}

// numbered lists the entries of dir whose names are numbers. It looks at the
// first limit entries, or at all if limit is 0.
func numbered(dir string, limit int) []int {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(limit) // a process that exits mid-list has nothing more to show
	var numbers []int
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// value returns what follows "key:" on a line of a status or fdinfo file.
func value(data []byte, key string) []byte {
	for len(data) > 0 {
		var line []byte
		line, data, _ = bytes.Cut(data, []byte("\n"))
		if len(line) > len(key) && line[len(key)] == ':' && string(line[:len(key)]) == key {
			return bytes.TrimSpace(line[len(key)+1:])
		}
	}
	return nil
}

func number(field []byte, base int) uint64 {
	n, _ := strconv.ParseUint(string(field), base, 64) // an absent field counts as 0
	return n
}

// Runnable returns how many threads on the machine are running or want to.
func Runnable() int {
	var buf [128]byte
	data, _ := readFile("/proc/loadavg", buf[:0]) // an unknown load counts as none
	before, _, _ := bytes.Cut(data, []byte("/"))
	return int(number(before[bytes.LastIndexByte(before, ' ')+1:], 10))
}
