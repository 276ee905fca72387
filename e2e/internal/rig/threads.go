package rig

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

// Go calls f on a thread that has done nothing else for the test. The function
// that it returns waits for f's result, and fails the test after Patience.
func Go(tb testing.TB, f func() error) (wait func() error) {
	tb.Helper()
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		result <- f()
	}()
	return func() error {
		tb.Helper()
		select {
		case err := <-result:
			return err
		case <-time.After(Patience):
			tb.Fatalf("a call still blocks after %v", Patience)
			return nil
		}
	}
}

// Together calls f from n goroutines, and fails the test if any returns an error.
func Together(tb testing.TB, n int, f func(i int) error) {
	tb.Helper()
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { assert.NoError(tb, f(i), "goroutine %d", i) })
	}
	group.Wait()
}

// AsUser calls f on a thread that has a user's ids and supplementary groups,
// and a umask and working directory of its own.
func AsUser(uid uint32, groups []int, f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if err := become(uid, groups); err != nil {
			result <- err
		} else {
			result <- f()
		}
	}()
	return <-result
}

func become(uid uint32, groups []int) error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Setgroups(groups); err != nil {
		return err
	}
	for _, call := range []uintptr{unix.SYS_SETRESGID, unix.SYS_SETRESUID} {
		// The wrappers for these two would change every thread.
		if _, _, errno := unix.RawSyscall(call, uintptr(uid), uintptr(uid), uintptr(uid)); errno != 0 {
			return errno
		}
	}
	return nil
}

// asUser calls f as the user who mounted, since such a mount refuses all others.
func asUser[T any](uid uint32, f func() (T, error)) (result T, err error) {
	if uid == 0 {
		return f()
	}
	err = AsUser(uid, nil, func() (err error) {
		result, err = f()
		return err
	})
	return result, err
}
