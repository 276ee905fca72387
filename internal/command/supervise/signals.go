package supervise

import (
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A relay passes signals on to the command. Until there is one, they have their
// usual effect.
type relay struct {
	mu      sync.Mutex
	command int
	// ended is set once the command has been reaped, and its pid may be another's.
	ended bool
}

// newRelay returns at once. signal.Notify is slow, so it runs in the background
// while the job is being obtained.
func newRelay() *relay {
	r := &relay{}
	r.mu.Lock()
	go func() {
		// One that is ignored, as under nohup, must stay so in the command.
		relayed := []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2}
		signals := make(chan os.Signal, 8)
		signal.Notify(signals, slices.DeleteFunc(relayed, signal.Ignored)...)
		r.mu.Unlock()
		for sig := range signals {
			r.pass(sig.(syscall.Signal))
		}
	}()
	return r
}

// direct sends signals to the process that start starts.
func (r *relay) direct(start func() (pid int)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.command = start()
}

// end drops all further signals, so that the job's dispositions are seen through.
func (r *relay) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
}

func (r *relay) pass(sig syscall.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ended:
	case r.command == 0:
		die(sig) // with the lock, so that no command starts
	case (sig == unix.SIGINT || sig == unix.SIGQUIT) && inForeground(r.command):
		// The terminal has sent it to both.
	default:
		_ = unix.Kill(r.command, sig) // it may have just exited
	}
}

func die(sig syscall.Signal) {
	if sig != unix.SIGINT {
		os.Exit(128 + int(sig))
	}
	// A shell stops its script only if SIGINT kills.
	signal.Reset(sig)
	_ = unix.Kill(os.Getpid(), sig)
	select {}
}

func inForeground(pid int) bool {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(tty)
	foreground, err := unix.IoctlGetInt(tty, unix.TIOCGPGRP)
	group, _ := unix.Getpgid(pid)
	return err == nil && group == foreground
}
