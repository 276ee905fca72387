package handover

import (
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/brief"
)

// Version numbers the layout of the memory and the meaning of its records.
const Version = 1

const (
	magic = 0x73667364 // "dsfs"
	// reserved is how much address space the memory takes. Only what is used is real.
	reserved = 8 << 30
	// headerSize leaves the header room to grow.
	headerSize = 4096
)

// A header starts the memory. Magic and Version keep their places in every release.
type header struct {
	Magic, Version uint32
	// committed numbers the last commit, and end is where the cells end.
	committed, end atomic.Uint64
	// overflowed is 1 once a record has found no room.
	overflowed atomic.Uint64
	Shared
}

// Shared has the few values that change too often for a record, or that the keeper reads.
type Shared struct {
	// Keeper is the process that is to take over, and Daemon the one that serves.
	Keeper, Daemon atomic.Int64
	// DaemonStart tells the daemon from a later process with its pid.
	DaemonStart atomic.Uint64
	// Program is a descriptor of the last binary that has served the mount. Wanted is
	// one of the binary that an upgrade asks for, or 0.
	Program, Wanted atomic.Int64
	// Orderly is 1 if the daemon has ended on purpose, to be upgraded.
	Orderly atomic.Int64
	// Takeovers and Upgrades count those that are complete. Failures counts the
	// daemons in a row that have died before they were of use, and Brief soon after.
	Takeovers, Upgrades, Failures, Brief atomic.Int64
	// LastToken numbers the latest enqueue, and LastOpen the latest open.
	LastToken, LastOpen atomic.Uint64
	// Stopping is 1 once the mount has been told to stop.
	Stopping atomic.Int64
	// Leading is the request that the reader of requests is handling, or 0.
	Leading atomic.Uint64
	// LastBacking is the latest passthrough id that is known to have been given out.
	LastBacking atomic.Int64
	// Callers has the threads that are in a call to the daemon's own mount, and zeros.
	Callers [128]atomic.Int32
	// LastEvent numbers the latest event that anyone was subscribed to.
	LastEvent atomic.Uint64
}

// A Memory is the records of one mount.
type Memory struct {
	// OnStep, which only tests set, is called just before and after each commit takes effect.
	OnStep func()
	// OnOverflow, if set, is called when the records stop being Complete.
	OnOverflow func()

	fd            int
	bytes         []byte
	header        *header
	formerCallers atomic.Int32

	mu brief.Mutex
	// free has the unused cells of each class.
	free [classes][]uint32
	// inherited has the cells that the last daemon left, until they are loaded.
	inherited map[Kind][]uint32
	// descriptors has those that it left open, and whether each has been claimed.
	descriptors map[int]bool
}

// Create returns an empty Memory.
func Create() (*Memory, error) {
	fd, err := unix.MemfdCreate("dsfs-handover", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	var m *Memory
	err = os.NewSyscallError("ftruncate", unix.Ftruncate(fd, reserved))
	if err == nil {
		m, err = mapped(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	m.header.Magic, m.header.Version = magic, Version
	m.header.end.Store(headerSize)
	return m, nil
}

// Open returns the Memory that a dead daemon has left at a descriptor.
func Open(fd int) (*Memory, error) {
	m, err := mapped(fd)
	if err != nil {
		return nil, err
	}
	switch h := m.header; {
	case h.Magic != magic:
		err = fmt.Errorf("descriptor %d does not have a daemon's records", fd)
	case h.Version != Version:
		err = fmt.Errorf("the mount's records have version %d, and this dsfs knows only version %d", h.Version, Version)
	case h.overflowed.Load() != 0:
		err = fmt.Errorf("the mount's records have outgrown %d GiB, and are not complete", reserved>>30)
	}
	if err != nil {
		_ = unix.Munmap(m.bytes) // it was mapped just now
		return nil, err
	}
	return m, nil
}

func mapped(fd int) (*Memory, error) {
	bytes, err := unix.Mmap(fd, 0, reserved, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_NORESERVE)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	_ = unix.Madvise(bytes, unix.MADV_DONTDUMP) // or else a core file is large
	return &Memory{fd: fd, bytes: bytes, header: (*header)(unsafe.Pointer(&bytes[0]))}, nil
}

// FD returns the descriptor that Open takes.
func (m *Memory) FD() int { return m.fd }

// nowhere stands in for the values of the nil Memory.
var nowhere Shared

// Shared returns the values that are changed in place.
func (m *Memory) Shared() *Shared {
	if m == nil {
		return &nowhere
	}
	return &m.header.Shared
}

// Complete reports whether a successor could take over.
func (m *Memory) Complete() bool { return m != nil && m.header.overflowed.Load() == 0 }
