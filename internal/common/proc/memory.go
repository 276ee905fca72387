package proc

import (
	"bytes"
	"iter"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A mapping is a line of /proc/PID/maps.
type mapping struct {
	start, end    uint64
	shared        bool
	device, inode uint64
	name          string
}

// mappings yields nothing for a process that may not be inspected.
func mappings(tid int) iter.Seq[mapping] {
	return func(yield func(mapping) bool) {
		maps, _ := read(tid, "maps", nil)
		for line := range bytes.Lines(maps) {
			fields := bytes.Fields(line)
			if len(fields) < 5 {
				continue
			}
			start, end, _ := bytes.Cut(fields[0], []byte("-"))
			major, minor, _ := bytes.Cut(fields[3], []byte(":"))
			if !yield(mapping{
				start: number(start, 16), end: number(end, 16), shared: bytes.HasSuffix(fields[1], []byte("s")),
				device: unix.Mkdev(uint32(number(major, 16)), uint32(number(minor, 16))), inode: number(fields[4], 10),
				name: string(bytes.Join(fields[5:], []byte(" "))),
			}) {
				return
			}
		}
	}
}

func mappingAt(tid int, address uint64) (mapping, bool) {
	for m := range mappings(tid) {
		if m.start <= address && address < m.end {
			return m, true
		}
	}
	return mapping{}, false
}

// isAnonymous reports whether shared memory has no name by which a process that
// lacks it now would come to map it. Python's multiprocessing makes up the names
// of its semaphores, so they do not count.
func (m mapping) isAnonymous(tid int) bool {
	if !strings.HasPrefix(m.name, "/dev/shm/sem.") {
		return m.name == "/dev/zero (deleted)"
	}
	// sem_open maps a semaphore under a temporary name, so look for its real one.
	entries, err := os.ReadDir(path(tid, "root/dev/shm"))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Sys().(*syscall.Stat_t).Ino == m.inode {
			return strings.HasPrefix(entry.Name(), "sem.mp-")
		}
	}
	return err == nil
}

// Mapped returns the inodes on a device that a thread has mapped into memory.
func Mapped(tid int, dev uint64) map[uint64]bool {
	inodes := map[uint64]bool{}
	for m := range mappings(tid) {
		if m.device == dev {
			inodes[m.inode] = true
		}
	}
	return inodes
}

// FindMapper returns a process that has an inode of a device mapped. If it finds none,
// that is still possible if the opener, or a younger process, may not be inspected.
func FindMapper(dev, inode uint64, opener ID) (pid int, possible bool) {
	for _, pid := range All() {
		if Mapped(pid, dev)[inode] {
			return pid, true
		}
		if _, err := os.Readlink(path(pid, "exe")); os.IsPermission(err) {
			st, _ := ReadStat(pid) // one that has gone has no start
			possible = possible || st.Start >= opener.Start
		}
	}
	return 0, possible
}
