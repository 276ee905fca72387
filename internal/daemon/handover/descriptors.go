package handover

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// InheritDescriptors takes note of those that the last daemon left. They are the ones
// that would outlast an exec, since every descriptor of this process's own would not.
func (m *Memory) InheritDescriptors() error {
	dir, err := os.Open("/proc/self/fd")
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.descriptors = make(map[int]bool, len(names))
	for _, name := range names {
		fd, _ := strconv.Atoi(name)
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 && fd > unix.Stderr {
			m.descriptors[fd] = fd == m.fd
			unix.CloseOnExec(fd)
		}
	}
	return err
}

// Claim keeps descriptors that a record names. It passes over one that is 0 or less.
func (m *Memory) Claim(descriptors ...int) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, fd := range descriptors {
		if _, inherited := m.descriptors[fd]; inherited {
			m.descriptors[fd] = true
		}
	}
}

// CloseUnclaimed closes the rest. It ends the takeover's use of Claim.
func (m *Memory) CloseUnclaimed() {
	m.mu.Lock()
	all := m.descriptors
	m.descriptors = nil
	m.mu.Unlock()
	for fd, claimed := range all {
		if !claimed {
			_ = unix.Close(fd)
		}
	}
}

// Unloaded returns the kinds of record that the last daemon left, and no one has loaded.
func (m *Memory) Unloaded() (kinds []Kind) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for kind := range m.inherited {
		kinds = append(kinds, kind)
	}
	return kinds
}
