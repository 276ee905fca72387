package proc

import (
	"bytes"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A ChannelKind is a sort of thing that processes share.
type ChannelKind uint8

// The kinds of channel.
const (
	Pipe ChannelKind = iota
	Socket
	// Event is an eventfd.
	Event
	// Terminal is the side of a pseudo-terminal that programs write to.
	Terminal
	// Memory is a shared mapping.
	Memory
	// MountFile is a regular file of the mount.
	MountFile
	// Flock is the flock(2) lock of a file of the mount. Its users have the lock.
	Flock
)

// onMount reports whether the channel is found among the mount's open files.
func (k ChannelKind) onMount() bool { return k == MountFile || k == Flock }

// A Channel is something through which its users could wake a thread.
type Channel struct {
	Kind ChannelKind
	// ID is an inode's number, or that of an eventfd or terminal. Device is set for Memory.
	Device, ID uint64
	// Access tells apart the ends of a Pipe, and the opens of a MountFile.
	Access int
}

// listed returns the key under which a census has the channel's descriptors.
func (c Channel) listed() Channel {
	c.Access = 0
	if c.Kind == Flock {
		c.Kind = MountFile
	}
	return c
}

// Channel returns the channel whose users have the file open.
func (f File) Channel() Channel { return Channel{Kind: MountFile, ID: f.Inode, Access: f.Access} }

type descriptor struct{ pid, fd int }

// A census lists every process's descriptors, since Linux cannot say who has a
// pipe open. It does not change once it is taken.
type census struct {
	// users is keyed by Channel.listed.
	users map[Channel][]descriptor
	// closed has the processes whose descriptors may not be read.
	closed []int
}

// takeCensus lists the files of the mount only if files is set.
func takeCensus(dev uint64, files bool) *census {
	c, counted := &census{users: map[Channel][]descriptor{}}, map[int]bool{}
	// A process may fork and exit during the count, so look again for new ones.
	for range 4 {
		before := len(counted)
		for _, pid := range All() {
			if !counted[pid] {
				counted[pid] = true
				c.count(pid, dev, files)
			}
		}
		if len(counted) == before {
			break
		}
	}
	return c
}

func (c *census) count(pid int, dev uint64, files bool) {
	dir, err := unix.Open(path(pid, "fd"), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		if os.IsPermission(err) {
			c.closed = append(c.closed, pid)
		}
		return
	}
	defer unix.Close(dir)
	var buf [4096]byte
	for {
		n, _ := unix.Getdents(dir, buf[:]) // a process that has exited has no more
		if n <= 0 {
			return
		}
		_, _, names := unix.ParseDirent(buf[:n], -1, nil)
		for _, name := range names {
			fd, _ := strconv.Atoi(name)
			target, err := readLink(dir, name)
			if os.IsPermission(err) { // root may list the directory even without CAP_SYS_PTRACE
				c.closed = append(c.closed, pid)
				return
			}
			if channel, ok := identify(descriptor{pid, fd}, target, dev, files); ok {
				c.users[channel] = append(c.users[channel], descriptor{pid, fd})
			}
		}
	}
}

// identify returns the channel, with no Access, that a descriptor's link leads to.
func identify(d descriptor, target string, dev uint64, files bool) (Channel, bool) {
	if inode, ok := bracketed(target, "pipe:"); ok {
		return Channel{Kind: Pipe, ID: inode}, true
	}
	if inode, ok := bracketed(target, "socket:"); ok {
		return Channel{Kind: Socket, ID: inode}, true
	}
	if target == eventfdLink {
		id, ok := eventfdID(d.pid, d.fd)
		return Channel{Kind: Event, ID: id}, ok
	}
	if index, ok := bracketed(target, "/dev/pts/"); ok {
		return Channel{Kind: Terminal, ID: index}, true
	}
	if !files || !strings.HasPrefix(target, "/") {
		return Channel{}, false
	}
	st, on := statOn(dev, fdPath(d.pid, d.fd))
	return Channel{Kind: MountFile, ID: st.Ino}, on
}

// leadsTo reports whether a descriptor is a use of a channel now.
func (d descriptor) leadsTo(channel Channel, dev uint64) bool {
	found, ok := identify(d, link(d.pid, d.fd), dev, channel.Kind.onMount())
	if !ok || found != channel.listed() {
		return false
	}
	if channel.Kind == Flock {
		return d.isFlocked()
	}
	if channel.Kind != Pipe && channel.Kind != MountFile {
		return true
	}
	mode := access(d.pid, d.fd)
	return mode == channel.Access || channel.Kind == Pipe && mode == unix.O_RDWR
}

// isFlocked reads fdinfo, which unlike /proc/locks holds up no one's locking.
func (d descriptor) isFlocked() bool { return bytes.Contains(fdinfo(d.pid, d.fd), []byte(" FLOCK ")) }

// usersOf returns those who used a channel at the census and still do. It adds
// the processes that cannot be read but may have inherited it.
func (c *census) usersOf(channel Channel, dev uint64) (pids []int) {
	either := channel.listed()
	for _, d := range c.users[either] {
		if (len(pids) == 0 || pids[len(pids)-1] != d.pid) && d.leadsTo(channel, dev) {
			pids = append(pids, d.pid)
		}
	}
	if len(pids) == 0 || len(c.closed) == 0 {
		return pids
	}
	return append(pids, possibleHeirs(c.closed, c.users[either])...)
}
