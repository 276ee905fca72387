package txn

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// A record must reach the disk no later than the change that it takes back. A flush
// for each would make a job that creates many files very slow.
//
// ext4 and XFS store changes to names, sizes and attributes in the order in which
// they were made. So there, the part of the log that has not been flushed is also
// kept in an extended attribute of the log, and a flush is due only when that is full.
const (
	tailAttr = "user.dsfs-tail"
	// maxTail is what both keep in one block, with room to spare.
	maxTail = 3000
)

// keepsOrder reports whether the filesystem of an open file is one of those.
func keepsOrder(fd int) bool {
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil {
		return false
	}
	return fs.Type == unix.EXT4_SUPER_MAGIC || fs.Type == unix.XFS_SUPER_MAGIC || fs.Type == unix.TMPFS_MAGIC
}

// A logFile is a transaction's header and records, a line each.
type logFile struct {
	fd   int
	size int64
	// tail is what has been appended since the last flush.
	tail []byte
}

// A durability says how soon a line must be on the disk.
type durability uint8

const (
	// whenever is for a transaction that is never rolled back, where order would cost a flush.
	whenever durability = iota
	// inOrder means before any later change of metadata on the same filesystem.
	inOrder
	atOnce
)

// append adds a line. If it fails, call cut.
func (l *logFile) append(line []byte, when durability) error {
	for rest := line; len(rest) > 0; {
		n, err := unix.Pwrite(l.fd, rest, l.size)
		if err != nil {
			return err
		}
		rest, l.size = rest[n:], l.size+int64(n)
	}
	if when == whenever {
		return nil
	}
	l.tail = append(l.tail, line...)
	if when == inOrder && len(l.tail) <= maxTail {
		value := binary.BigEndian.AppendUint64(nil, uint64(l.size)-uint64(len(l.tail)))
		if unix.Fsetxattr(l.fd, tailAttr, append(value, l.tail...), 0) == nil {
			return nil
		}
	}
	return l.flush()
}

func (l *logFile) flush() error {
	if err := unix.Fsync(l.fd); err != nil {
		return err
	}
	l.tail = l.tail[:0]
	return nil
}

// reopen lets lines be appended to the log of a daemon that has died. None of it is known to be flushed.
func (l *logFile) reopen() error {
	lines, err := readLines(l.fd)
	if err != nil {
		return err
	}
	text := append(bytes.Join(lines, []byte("\n")), '\n')
	l.size, err = unix.Seek(l.fd, 0, io.SeekEnd)
	if size := int64(len(text)); err == nil && l.size > size {
		err = l.cut(size)
	} else if err == nil { // a cut may have come only half way
		err = l.append(text[l.size:], whenever)
	}
	l.tail = text
	return err
}

// cut durably takes back all that was appended after the log had a size.
func (l *logFile) cut(size int64) error {
	if err := unix.Ftruncate(l.fd, size); err != nil {
		return err
	}
	l.size = size
	if err := l.flush(); err != nil {
		return err
	}
	if err := unix.Fremovexattr(l.fd, tailAttr); err == unix.ENODATA || err == unix.EOPNOTSUPP {
		return nil
	} else if err != nil {
		return err
	}
	return l.flush()
}

// readLines returns the complete lines of the log that fd has open. A crash can
// tear only the last, and only before its change was made.
func readLines(fd int) ([][]byte, error) {
	file, err := os.Open(store.FDPath(fd))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	value := make([]byte, 8+maxTail)
	if n, err := unix.Fgetxattr(fd, tailAttr, value); err == nil && n > 8 {
		start, tail := binary.BigEndian.Uint64(value), value[8:n]
		if start <= uint64(len(data)) && !bytes.HasPrefix(data[start:], tail) {
			data = append(data[:start], tail...)
		}
	}
	// After a power cut, what was never flushed may read as zeros. Zeros that are
	// followed by more than one line's end are damage, and fail to parse.
	if zero := bytes.IndexByte(data, 0); zero >= 0 && bytes.Count(data[zero:], []byte("\n")) <= 1 {
		data = data[:zero]
	}
	lines := bytes.Split(data, []byte("\n"))
	return lines[:len(lines)-1], nil
}
