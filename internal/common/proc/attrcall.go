package proc

import "golang.org/x/sys/unix"

// ChangesByDescriptor reports whether a thread, which is waiting for a FUSE request,
// is seen to be in fchmod(2) or one of its kin. The kernel does not retry those.
func ChangesByDescriptor(tid int) bool {
	switch call := requestingCall(tid); call.number {
	case unix.SYS_FCHMOD, unix.SYS_FCHOWN, unix.SYS_FSETXATTR, unix.SYS_FREMOVEXATTR:
		return true
	case unix.SYS_UTIMENSAT:
		return call.args[1] == 0
	default:
		return false
	}
}
