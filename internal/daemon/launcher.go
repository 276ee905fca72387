package daemon

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/stuck"
)

// 'dsfs mount' is never the daemon itself, since one daemon may follow another. It starts
// the first, and they report to it on a socket. In the background it returns once the mount
// works. In the foreground it stays for as long as the mount does, and so gives a service
// manager or a container one process to watch.

// childEnv marks the copy of the command that is to be the daemon. It has the socket as descriptor 3.
const childEnv = "_DSFS_DAEMON"

// These start the daemon's messages. A daemon of a later release sends them too, so they never change.
const (
	statusMessage = 'S'
	readyMessage  = 'R'
	// endMessage is followed by the text of an error, if the daemon has failed.
	endMessage = 'E'
)

// launch starts the daemon, and follows its reports.
func launch(c Config) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	reports, theirs := os.NewFile(uintptr(pair[0]), "daemon"), os.NewFile(uintptr(pair[1]), "launcher")
	defer reports.Close()
	stops := make(chan os.Signal, 1)
	if c.Foreground {
		signal.Notify(stops, stopSignals()...)
		_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // or else init collects the daemons
	}
	cmd, err := spawn(theirs, c.Foreground)
	_ = theirs.Close()
	if err != nil {
		return err
	}
	if !c.Foreground {
		return awaitMount(c, cmd, reports)
	}
	go func() {
		<-stops
		_, _ = reports.Write([]byte{0}) // it fails only if the mount has ended
	}()
	return attend(reports)
}

// spawn runs this command again.
func spawn(socket *os.File, foreground bool) (*exec.Cmd, error) {
	// A descriptor that the daemon kept could be a pipe, or a hold, for ever.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return nil, fmt.Errorf("close_range: %w; dsfs needs Linux 5.11 or later", err)
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{Path: self, Args: os.Args, Env: append(os.Environ(), childEnv+"=1"), ExtraFiles: []*os.File{socket}, Stderr: os.Stderr}
	if foreground {
		cmd.Stdout = os.Stdout
	}
	return cmd, cmd.Start()
}

// receive returns the next message. Its kind is 0 once no daemon and no keeper is left.
func receive(reports *os.File) (kind byte, text string) {
	message := make([]byte, 64<<10)
	n, err := reports.Read(message)
	if errors.Is(err, unix.ECONNRESET) { // it only says that the order to stop was left unread
		n, _ = reports.Read(message) // any other error is the end
	}
	return message[0], string(message[min(n, 1):n])
}

func awaitMount(c Config, cmd *exec.Cmd, reports *os.File) error {
	for {
		switch kind, text := receive(reports); kind {
		case readyMessage:
			// Once the kernel has cached this name, .ctl answers even while a stuck
			// call holds its lock on the mount's root.
			_, _ = os.Stat(filepath.Join(c.Mountpoint, ".ctl/status"))
			return nil
		case endMessage, 0:
			if ended := cmd.Wait(); text == "" {
				return fmt.Errorf("the daemon ended before it had mounted (%v)", ended)
			}
			return errors.New(text)
		}
	}
}

// attend returns once the mount has ended.
func attend(reports *os.File) error {
	_ = os.Chdir("/") // so as to keep no directory busy
	collected := make(chan struct{})
	go func() {
		defer close(collected)
		for err := error(nil); err != unix.ECHILD; {
			_, err = unix.Wait4(-1, nil, 0, nil)
		}
	}()
	defer stuck.Wait(collected, time.Second) // the first process of a container has other children too
	result := errors.New("the daemon has died, and no keeper has replaced it; the mount is dead until you mount it again")
	for {
		switch kind, text := receive(reports); {
		case kind == 0:
			return result
		case kind == statusMessage:
			notify("STATUS=" + text)
		case kind == readyMessage:
			notify("READY=1\nSTATUS=") // the empty status withdraws any earlier one
		case kind == endMessage && text == "":
			result = nil
		case kind == endMessage:
			result = errors.New(text)
		}
	}
}

// notify tells the service manager, if there is one.
func notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		// The manager keeps standard error beside its own report of the timeout.
		fmt.Fprintf(os.Stderr, "dsfs mount: report to $NOTIFY_SOCKET: %v\n", err)
	}
}
