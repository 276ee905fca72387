package txn

import (
	"bytes"
	"encoding/binary"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// Recovery leaves alone a file that has changed since the crash, so it must know when
// that was. While a daemon has transactions, it keeps moving the time of its pulse file.
//
// With passthrough, a process of a transaction can go on writing after the crash. So the
// pulse file also lists the inodes that are open in that way, in 8 bytes each.
const (
	pulseFile = "pulse"
	// localBeat is the time between beats, and remoteBeat the same on NFS. There a write
	// may take half a minute to move a file's time, so more beats would tell no more.
	localBeat, remoteBeat = 50 * time.Millisecond, 10 * time.Second
	// missedBeats is how many beats may be missing before the daemon is known to be dead.
	missedBeats = 5
)

type pulse struct {
	private  *os.Root
	name     string
	interval time.Duration
	// file is nil until the first transaction, or if it cannot be made.
	file atomic.Pointer[os.File]
	// last is the time of the latest beat, as the time since start.
	start time.Time
	last  atomic.Int64
	// members counts the live transactions.
	members atomic.Int32
	ticking atomic.Bool

	// mu guards the slots of the list: how many there are, and which are free.
	mu    sync.Mutex
	slots int64
	free  []int64
	// inherited counts the first slots, which are the last daemon's.
	inherited int64
}

func (p *pulse) init(private *os.Root, system string) {
	p.private, p.name, p.interval, p.start = private, path.Join(store.SystemDir(system), pulseFile), localBeat, time.Now()
	p.last.Store(int64(-time.Hour))
	if dir, err := private.Open("."); err == nil {
		defer dir.Close()
		var fs unix.Statfs_t
		if unix.Fstatfs(int(dir.Fd()), &fs) == nil && fs.Type == unix.NFS_SUPER_MAGIC {
			p.interval = remoteBeat
		}
	}
}

func (p *pulse) join() {
	p.members.Add(1)
	if p.file.Load() == nil {
		// Without the file, recovery takes every change for the transaction's own.
		file, err := p.private.OpenFile(p.name, os.O_RDWR|os.O_CREATE, 0o600)
		if err == nil && !p.file.CompareAndSwap(nil, file) {
			_ = file.Close()
		}
	}
	p.beat()
	if !p.ticking.Swap(true) {
		go p.tick()
	}
}

func (p *pulse) leave() { p.members.Add(-1) }

func (p *pulse) tick() {
	for {
		time.Sleep(p.interval)
		if p.members.Load() > 0 {
			p.beat()
			continue
		}
		p.ticking.Store(false)
		if p.members.Load() == 0 || p.ticking.Swap(true) {
			return
		}
	}
}

// beat says that the daemon is alive, unless that has just been said.
func (p *pulse) beat() {
	now, last, file := int64(time.Since(p.start)), p.last.Load(), p.file.Load()
	if file != nil && now-last >= int64(p.interval) && p.last.CompareAndSwap(last, now) {
		if open, err := file.SyscallConn(); err == nil {
			_ = open.Control(func(fd uintptr) { _ = touch(int(fd)) }) // the next beat may work
		}
	}
}

// Beat tells the journal that the daemon is about to change a file. A daemon that is short
// of processor time may not have said lately that it is alive. j may be nil.
func (j *Journal) Beat() {
	if j != nil && j.pulse.members.Load() > 0 {
		j.pulse.beat()
	}
}

// touch sets a file's times by its filesystem's own clock.
func touch(fd int) error { return unix.UtimesNano(store.FDPath(fd), nil) }

// Lend tells the journal that programs can write a file without the daemon, until the
// function that it returns is called. It costs nothing while there is no transaction.
func (j *Journal) Lend(inode uint64) (returned func()) {
	p := &j.pulse
	file := p.file.Load()
	if file == nil || p.members.Load() == 0 {
		return func() {}
	}
	slot := p.takeSlot()
	// If this is lost, recovery may take a late write for an outsider's, and keeps both contents.
	_, _ = file.WriteAt(binary.BigEndian.AppendUint64(nil, inode), slot*8)
	return func() {
		_, _ = file.WriteAt(make([]byte, 8), slot*8)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.free = append(p.free, slot)
	}
}

func (p *pulse) takeSlot() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.free); n > 0 {
		slot := p.free[n-1]
		p.free = p.free[:n-1]
		return slot
	}
	p.slots++
	return p.slots - 1
}

// forgetLent empties the list that the last daemon left.
func (p *pulse) forgetLent() {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A stale entry only makes a recovery undo a file, and keep what it had.
	switch file := p.file.Load(); {
	case file == nil:
		return
	case p.slots == p.inherited:
		_ = file.Truncate(0)
		p.slots = 0
	default:
		_, _ = file.WriteAt(make([]byte, p.inherited*8), 0)
		for slot := range p.inherited {
			p.free = append(p.free, slot)
		}
	}
	p.inherited = 0
}

// inherit keeps the last daemon's list until the successor has lent the same files again.
// Entries at its end that are not in use are written over, or each takeover would lengthen it.
func (p *pulse) inherit() {
	list, _ := p.private.ReadFile(p.name) // it need not exist
	p.mu.Lock()
	defer p.mu.Unlock()
	p.slots = int64(len(bytes.TrimRight(list, "\x00"))+7) / 8
	p.inherited = p.slots
}

// A death is what a system's pulse file says of its last daemon.
type death struct {
	// by is a time at which it was surely dead, in nanoseconds, or 0 if that is not known.
	by   int64
	lent map[uint64]bool
}

func (j *Journal) readDeath(system string) death {
	name := path.Join(store.SystemDir(system), pulseFile)
	data, _ := j.private.ReadFile(name) // on NFS, this also fetches its time
	info, err := j.private.Stat(name)
	if err != nil {
		return death{}
	}
	d := death{by: info.ModTime().Add(missedBeats * j.pulse.interval).UnixNano(), lent: map[uint64]bool{}}
	for ; len(data) >= 8; data = data[8:] {
		d.lent[binary.BigEndian.Uint64(data)] = true
	}
	return d
}

// bootTime returns when this kernel started, in nanoseconds.
func bootTime() int64 {
	var up unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &up) // Linux always has this clock
	return time.Now().UnixNano() - up.Nano()
}
