package daemon

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// notifyReady says that the mount works, and withdraws any earlier status.
func notifyReady() { notify("READY=1\nSTATUS=") }

// notify tells the service manager, if there is one, as sd_notify(3) would.
func notify(state string) {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		err = unix.Sendto(fd, []byte(state), 0, &unix.SockaddrUnix{Name: socket})
	}
	if err != nil {
		// The manager keeps standard error beside its own report of the timeout.
		fmt.Fprintf(os.Stderr, "dsfs mount: report to $NOTIFY_SOCKET %q: %v\n", socket, err)
	}
}
