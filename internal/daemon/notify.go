package daemon

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// notifyReady tells the service manager, if there is one, that the mount works,
// as sd_notify(3) would.
func notifyReady() {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		err = unix.Sendto(fd, []byte("READY=1"), 0, &unix.SockaddrUnix{Name: socket})
	}
	if err != nil {
		// The manager keeps standard error beside its own report of the timeout.
		fmt.Fprintf(os.Stderr, "dsfs mount: report readiness to $NOTIFY_SOCKET %q: %v\n", socket, err)
	}
}
