package daemon

import (
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/cli"
)

// A parent is the daemon's socket to the 'dsfs mount' that launched the first one. It is 0
// if that no longer listens.
type parent int

// orphanDelay lets a command that kills all of a mount's processes end it as a crash does.
const orphanDelay = time.Second

func (p parent) send(kind byte, text string) {
	if p != 0 {
		_ = unix.Send(int(p), append([]byte{kind}, text...), unix.MSG_NOSIGNAL) // there may no longer be anyone to tell
	}
}

// end reports how the daemon has ended, and returns its exit status.
func (p parent) end(err error) int {
	if err == nil {
		p.send(endMessage, "")
		return 0
	}
	if p == 0 {
		tell(err.Error())
	}
	p.send(endMessage, err.Error())
	return cli.StatusFailed
}

// obey calls stop once a parent in the foreground has been told to stop, or has died. It
// leaves the message unread, for any successor.
func (p parent) obey(stop func()) {
	fds := []unix.PollFd{{Fd: int32(p), Events: unix.POLLIN}}
	for fds[0].Revents == 0 {
		_, _ = unix.Poll(fds, -1) // it fails only if it is interrupted
	}
	if fds[0].Revents&unix.POLLHUP != 0 {
		time.Sleep(orphanDelay)
	}
	stop()
}

func stopSignals() []os.Signal {
	stops := []os.Signal{unix.SIGTERM, unix.SIGINT}
	if !signal.Ignored(unix.SIGHUP) {
		stops = append(stops, unix.SIGHUP)
	}
	return stops
}

// dropStderr lets go of the caller's standard error, which may be a pipe that someone reads to its end.
func dropStderr() {
	if null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0); err == nil {
		_ = unix.Dup3(int(null.Fd()), unix.Stderr, 0)
		_ = null.Close()
	}
}
