package proc

import (
	"maps"
	"slices"
	"sync"
)

// An Inspector sees how processes use one mount, and what they wait for. It
// remembers where it last found things, so that looking again is cheap.
type Inspector struct {
	// Device returns the mount's device number.
	Device func() uint64

	// mu is never held across a system call.
	mu sync.Mutex
	// latest has the last census without the mount's files, and the last with them.
	latest map[bool]*census
	// found has the descriptor in which a process last had a file.
	found map[opening]int
}

type opening struct {
	pid  int
	file File
}

// Lineage is the function of that name.
func (*Inspector) Lineage(pid int) []ID { return Lineage(pid) }

// Alive is ID.Alive.
func (*Inspector) Alive(id ID) bool { return id.Alive() }

// SameOpen is the function of that name.
func (*Inspector) SameOpen(aTID int, a Open, bTID int, b Open) bool {
	return SameOpen(aTID, a, bTID, b)
}

// Opens is the function of that name, for the mount.
func (in *Inspector) Opens(tid, limit int, wanted func(uint64) bool) []Open {
	return Opens(tid, in.Device(), limit, wanted)
}

// Mapped is the function of that name, for the mount.
func (in *Inspector) Mapped(tid int) map[uint64]bool { return Mapped(tid, in.Device()) }

// Forget frees what the inspector remembers.
func (in *Inspector) Forget() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.latest, in.found = nil, nil
}

// A Look reads each fact once. It is not safe for concurrent use.
type Look struct {
	in        *Inspector
	programs  map[int]*Program
	sleeps    map[int]Sleep
	offspring map[int][]int
	has       map[opening]bool
	users     map[Channel][]int
	// own has the censuses that this look took, keyed as Inspector.latest.
	own map[bool]*census
	// answered is set once descriptors have been read for Has or Users. outdated is
	// set if a thread that the look has seen may have run since they were.
	answered, outdated bool
	// refreshed is set once an earlier look's census may no longer be used.
	refreshed bool
}

// Look begins a look.
func (in *Inspector) Look() *Look {
	return &Look{
		in: in, programs: map[int]*Program{}, sleeps: map[int]Sleep{}, offspring: map[int][]int{},
		has: map[opening]bool{}, users: map[Channel][]int{}, own: map[bool]*census{},
	}
}

// once returns what a map has for a key, and fills it in the first time.
func once[K comparable, V any](known map[K]V, key K, read func() V) V {
	v, ok := known[key]
	if !ok {
		v = read()
		known[key] = v
	}
	return v
}

// Program is ReadProgram.
func (l *Look) Program(pid int) (Program, bool) {
	p := once(l.programs, pid, func() *Program {
		if p, ok := ReadProgram(pid); ok {
			return &p
		}
		return nil
	})
	if p == nil {
		return Program{}, false
	}
	return *p, true
}

// Alive reports whether a process is running, and may be inspected.
func (l *Look) Alive(id ID) bool {
	p, known := l.Program(id.PID)
	return known && p.ID == id && len(p.Threads) > 0
}

// Getenv returns a variable of the environment with which a program started.
func (*Look) Getenv(pid int, name string) string { return getenv(pid, name) }

// Sleep says what a thread waits for.
func (l *Look) Sleep(tid int) Sleep {
	return once(l.sleeps, tid, func() Sleep {
		l.outdated = l.outdated || l.answered
		return readSleep(tid, l.in.Device())
	})
}

// StackRoom returns how much of its stack a sleeping thread has yet to use, or 0.
func (l *Look) StackRoom(tid int) uint64 {
	stack := l.Sleep(tid).stack
	if m, found := mappingAt(tid, stack); found {
		return stack - m.start
	}
	return 0
}

// StillAsleep reports whether a thread has slept ever since Sleep saw it, and its
// process has the threads and children that the look saw.
func (l *Look) StillAsleep(tid int) bool {
	if before := l.programs[tid]; before != nil {
		now, _ := ReadProgram(tid)
		if now.ID != before.ID || !slices.Equal(now.Threads, before.Threads) {
			return false
		}
		if seen, asked := l.offspring[tid]; asked && !slices.Equal(seen, childrenOf(now)) {
			return false
		}
	}
	now := readSleepState(tid)
	return now.Kind == InOtherCall && now.switches == l.sleeps[tid].switches
}

// Children returns a process's children, with those that are yet to be reaped.
func (l *Look) Children(pid int) []int {
	return once(l.offspring, pid, func() []int {
		p, _ := l.Program(pid)
		return childrenOf(p)
	})
}

func childrenOf(p Program) []int {
	if pids, listed := children(p); listed {
		return pids
	}
	return slices.DeleteFunc(All(), func(pid int) bool {
		st, err := ReadStat(pid)
		return err != nil || st.Parent != p.PID
	})
}

// Has reports whether a process has a file of the mount open or mapped.
func (l *Look) Has(pid int, file File) bool {
	o := opening{pid, file}
	return once(l.has, o, func() bool {
		l.answered = true
		return l.in.find(o) || l.in.Mapped(pid)[file.Inode]
	})
}

func (in *Inspector) find(o opening) bool {
	const maxRemembered = 1 << 14
	leads := func(fd int) bool { return descriptor{o.pid, fd}.leadsTo(o.file.Channel(), in.Device()) }
	in.mu.Lock()
	last, known := in.found[o]
	in.mu.Unlock()
	if known && leads(last) {
		return true
	}
	// Remember every file on the way, or a process with thousands is searched for each.
	seen, has := map[opening]int{}, false
	for _, fd := range numbered(path(o.pid, "fd"), 0) {
		if st, on := statOn(in.Device(), fdPath(o.pid, fd)); on {
			file := File{st.Ino, access(o.pid, fd)}
			seen[opening{o.pid, file}] = fd
			if file == o.file {
				has = true
				if len(seen) == 1 {
					break
				}
			}
		}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.found == nil || len(in.found) > maxRemembered {
		in.found = map[opening]int{}
	}
	for o, fd := range seen {
		in.found[o] = fd
	}
	return has
}

// Flocked reports whether a process has a file open with a flock(2) lock, through
// one of its first descriptors.
func (l *Look) Flocked(pid int, file File) bool {
	const searched = 1024
	return slices.ContainsFunc(numbered(path(pid, "fd"), searched), func(fd int) bool {
		st, on := statOn(l.in.Device(), fdPath(pid, fd))
		return on && st.Ino == file.Inode && descriptor{pid, fd}.isFlocked()
	})
}

// Users returns the processes that have a channel. Until Refresh is called it
// may go by an earlier census, and so leave some out.
func (l *Look) Users(channel Channel) []int {
	return once(l.users, channel, func() []int {
		l.answered = true
		if channel.Kind == Memory {
			return slices.DeleteFunc(All(), func(pid int) bool { return !Mapped(pid, channel.Device)[channel.ID] })
		}
		in, dev, files := l.in, l.in.Device(), channel.Kind.onMount()
		in.mu.Lock()
		earlier := in.latest[files]
		in.mu.Unlock()
		if earlier != nil && l.own[files] == nil && !l.refreshed {
			if pids := earlier.usersOf(channel, dev); len(pids) > 0 {
				l.outdated = true
				return pids
			}
		}
		c := once(l.own, files, func() *census { return takeCensus(dev, files) })
		in.mu.Lock()
		if in.latest == nil {
			in.latest = map[bool]*census{}
		}
		in.latest[files] = c
		in.mu.Unlock()
		return c.usersOf(channel, dev)
	})
}

// Mappers returns the processes that have a file of the mount mapped.
func (l *Look) Mappers(inode uint64) []int {
	return l.Users(Channel{Kind: Memory, Device: l.in.Device(), ID: inode})
}

// Refresh reports whether a thread may have closed a file or forked between the
// reading of the descriptors and that of its sleep. If so, Has and Users will read
// them again.
func (l *Look) Refresh() (outdated bool) {
	outdated, l.refreshed = l.outdated, true
	if outdated {
		l.answered, l.outdated = false, false
		maps.DeleteFunc(l.has, func(_ opening, has bool) bool { return has })
		clear(l.users)
		clear(l.own)
	}
	return outdated
}
