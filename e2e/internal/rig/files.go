package rig

import (
	"os"
	"path/filepath"
	"runtime"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Path returns the absolute path of a name in the mount.
func (m *Mount) Path(name string) string { return filepath.Join(m.Root, name) }

// Write writes a file through the mount, making its directory if need be.
func (m *Mount) Write(name, content string) {
	m.tb.Helper()
	_, err := asUser(m.opts.UID, func() (struct{}, error) {
		if err := os.MkdirAll(filepath.Dir(m.Path(name)), 0o755); err != nil {
			return struct{}{}, err
		}
		return struct{}{}, os.WriteFile(m.Path(name), []byte(content), 0o644)
	})
	require.NoError(m.tb, err)
}

// Read reads a file through the mount.
func (m *Mount) Read(name string) string {
	m.tb.Helper()
	data, err := asUser(m.opts.UID, func() ([]byte, error) { return os.ReadFile(m.Path(name)) })
	require.NoError(m.tb, err)
	return string(data)
}

// Stored reads a file from the backing directory, which takes no enqueue.
func (m *Mount) Stored(name string) string {
	m.tb.Helper()
	data, err := os.ReadFile(filepath.Join(m.Backing, name))
	require.NoError(m.tb, err)
	return string(data)
}

// asUser calls f on a thread that has a user's ids, since a user's mount
// refuses everyone else.
func asUser[T any](uid uint32, f func() (T, error)) (result T, err error) {
	if uid == 0 {
		return f()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		for _, call := range []uintptr{unix.SYS_SETRESGID, unix.SYS_SETRESUID} {
			// The wrappers would change every thread.
			if _, _, errno := unix.RawSyscall(call, uintptr(uid), uintptr(uid), uintptr(uid)); errno != 0 {
				err = errno
				return
			}
		}
		result, err = f()
	}()
	<-done
	return result, err
}
