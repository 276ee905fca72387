package store

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"
)

// Full reports whether an error means a lack of room.
func Full(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// Spend runs f within a user's limits on disk space: quotas hold, and a filesystem keeps
// its reserved blocks back. It is cheaper than User.Do, and suits only calls on files that
// are already open. f must do its work on the calling goroutine. Calls must not nest, nor
// be made within User.Do.
func Spend(uid uint32, f func() error) error {
	if daemonUID != 0 || uid == 0 {
		return f()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	restore, err := heedLimits()
	if err != nil {
		return err
	}
	defer restore()
	defer unix.Setfsuid(0)      //nolint:errcheck // root can always take back its own id
	_ = unix.Setfsuid(int(uid)) // it reports no failure
	return f()
}

// SpendKeepingMode is Spend for a write that a program makes through the mount. The kernel
// has then asked to clear the set-id bits that the writer may not keep. Under Spend the
// backing filesystem would clear more, since it does not see the writer's groups.
func SpendKeepingMode(uid uint32, f func() error) error {
	if daemonUID != 0 || uid == 0 {
		return f()
	}
	return Spend(uid, func() error {
		// The change of id has taken CAP_FSETID away. Without it, the write only clears more.
		kept := withinLimits()
		_ = unix.Capset(capabilityHeader(), &kept[0])
		return f()
	})
}

// capabilities are those of a thread, as capget(2) gives them.
type capabilities [2]unix.CapUserData

func capabilityHeader() *unix.CapUserHeader {
	return &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
}

// ownCapabilities are zero if they cannot be read, and there is then none to give up.
var ownCapabilities = func() (own capabilities) {
	_ = unix.Capget(capabilityHeader(), &own[0])
	return own
}()

func withinLimits() capabilities {
	fewer := ownCapabilities
	fewer[0].Effective &^= 1 << unix.CAP_SYS_RESOURCE
	return fewer
}

// heedLimits makes the calling thread, which must be locked, give up CAP_SYS_RESOURCE.
// A change of its filesystem id leaves that capability in force.
func heedLimits() (restore func(), err error) {
	own, fewer := ownCapabilities, withinLimits()
	if fewer == own {
		return func() {}, nil
	}
	// A thread can always take back a capability that it is still permitted.
	return func() { _ = unix.Capset(capabilityHeader(), &own[0]) }, unix.Capset(capabilityHeader(), &fewer[0])
}
