package stamp

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// TokenAttr is the extended attribute of a large backing file that holds its token.
// The mount hides it. It is outside "user.dsfs.", since those attributes pass to
// the file that replaces this one.
const TokenAttr = "user.dsfs-token"

const (
	// blockSize is the size of the largest file that counts as small.
	blockSize = 64 << 10
	// maxBlocks is how many blocks a digest reads.
	maxBlocks = 1024
	// maxTick is more than the longest tick of the clock that gives files their times.
	maxTick = 20 * time.Millisecond
	// maxRemembered is how many digests are kept in memory.
	maxRemembered = 200_000
)

// Backing returns the stamp of a regular file in the backing directory. fd may be
// open with O_PATH. The result does not depend on who asks, so do not call it as a
// user, and do not show it to one who may not read the file.
func Backing(fd int) (Stamp, error) {
	st, err := settledStat(fd)
	if err != nil {
		return Stamp{}, err
	}
	s := Stamp{Size: st.Size, Modified: st.Mtim.Nano()}
	if st.Size <= blockSize {
		s.Token, err = digests.of(fd, &st)
		return s, err
	}
	s.Token, err = storedToken(fd)
	if err != nil {
		s.Token, err = digests.of(fd, &st)
	}
	return s, err
}

// TimeWasSet must be called when a program has chosen the modification time of a
// backing file, which st describes. That time may be one that the file had before.
func TimeWasSet(fd int, st *unix.Stat_t) {
	if st.Mode&unix.S_IFMT == unix.S_IFREG && st.Size > blockSize {
		_ = unix.Removexattr(pathOf(fd), TokenAttr) // mostly there is none
	}
}

func pathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// settledStat describes a regular file as its server has it now.
func settledStat(fd int) (st unix.Stat_t, err error) {
	// If this fails, so does Fstat.
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t))
	if err := unix.Fstat(fd, &st); err != nil {
		return st, err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return st, ErrNotRegular
	}
	if st.Size > blockSize && st.Nlink > 0 {
		awaitTick(st.Mtim.Nano())
	}
	return st, nil
}

// awaitTick returns once a write would give a file a later time than modified.
// Before Linux 6.13, all the writes within one tick of the clock get the same time.
func awaitTick(modified int64) {
	for {
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // Linux always has this clock
		if ahead := time.Duration(modified - now.Nano()); ahead < 0 || ahead > maxTick {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// storedToken returns a file's random token, and gives it one if it has none.
func storedToken(fd int) (uint64, error) {
	var token [8]byte
	_, err := unix.Getxattr(pathOf(fd), TokenAttr, token[:])
	if err == unix.ENODATA {
		_, _ = rand.Read(token[:]) // it never fails
		err = unix.Setxattr(pathOf(fd), TokenAttr, token[:], unix.XATTR_CREATE)
	}
	if err == unix.EEXIST { // another thread or host was first
		_, err = unix.Getxattr(pathOf(fd), TokenAttr, token[:])
	}
	return binary.BigEndian.Uint64(token[:]), err
}

// digest hashes a file, or maxBlocks blocks spread evenly from its start to its end.
func digest(fd int, size int64) (uint64, error) {
	if size == 0 {
		return 0, nil
	}
	const flags = unix.O_RDONLY | unix.O_CLOEXEC
	reader, err := unix.Open(pathOf(fd), flags|unix.O_NOATIME, 0)
	if err == unix.EPERM { // O_NOATIME is only for the owner
		reader, err = unix.Open(pathOf(fd), flags, 0)
	}
	if err != nil {
		return 0, err
	}
	file := os.NewFile(uintptr(reader), "the file")
	defer file.Close()
	sum, buffer := sha256.New(), make([]byte, min(size, blockSize))
	for i := int64(0); i < maxBlocks && i*blockSize < size; i++ {
		at := i * blockSize
		if size > maxBlocks*blockSize {
			at = (size - blockSize) * i / (maxBlocks - 1)
		}
		n, err := file.ReadAt(buffer, at)
		if err != nil && err != io.EOF {
			return 0, err
		}
		sum.Write(buffer[:n])
	}
	return binary.BigEndian.Uint64(sum.Sum(nil)), nil
}

// A digestCache saves reading a file again while its change time stands.
type digestCache struct {
	mu    sync.Mutex
	known map[fileState]uint64
}

type fileState struct {
	device, inode uint64
	size          int64
	changed       unix.Timespec
}

var digests digestCache

func (c *digestCache) of(fd int, st *unix.Stat_t) (uint64, error) {
	key := fileState{st.Dev, st.Ino, st.Size, st.Ctim}
	c.mu.Lock()
	token, ok := c.known[key]
	c.mu.Unlock()
	if ok {
		return token, nil
	}
	// A write in the same tick as the last would leave the change time as it is.
	// A second allows for filesystems with coarse times, and for a server's clock.
	settled := time.Since(time.Unix(st.Ctim.Unix())) > time.Second+maxTick
	token, err := digest(fd, st.Size)
	if err != nil || !settled {
		return token, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil || len(c.known) >= maxRemembered {
		c.known = map[fileState]uint64{}
	}
	c.known[key] = token
	return token, nil
}
