package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

// The exit statuses that every command shares.
const (
	StatusFailed = 1
	StatusUsage  = 2
	// StatusBusy is sysexits' EX_TEMPFAIL: busy, timed out or deadlocked.
	StatusBusy = 75
	// StatusRefused is that of a Wrapper that has itself failed, as with env and timeout.
	StatusRefused = 125
)

type exitError struct {
	status int
	cause  error
	usage  bool
	signal syscall.Signal
}

func (e *exitError) Unwrap() error { return e.cause }

func (e *exitError) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.cause.Error()
}

// Exit returns an error that ends the program with status, after printing
// cause unless that is nil.
func Exit(status int, cause error) error {
	return &exitError{status: status, cause: cause}
}

// Interrupted is Exit for a command that has caught sig and cleaned up. After
// SIGINT the program dies of it, since only then does a shell stop its script.
func Interrupted(sig syscall.Signal, cause error) error {
	return &exitError{status: 128 + int(sig), cause: cause, signal: sig}
}

// Usagef returns the error for a wrong command line.
func Usagef(format string, args ...any) error {
	return &exitError{status: StatusUsage, cause: fmt.Errorf(format, args...), usage: true}
}

// wrapperError gives a failure of a Wrapper itself a status that cannot be taken
// for a warning from the command that it was to run.
func wrapperError(err error) error {
	exit, hasStatus := errors.AsType[*exitError](err)
	switch {
	case err == nil, hasStatus && !exit.usage, !hasStatus && isBusy(err):
		return err
	case hasStatus:
		return &exitError{status: StatusRefused, cause: err, usage: true}
	}
	return Exit(StatusRefused, err)
}

func isBusy(err error) bool { return errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EDEADLK) }

func report(path string, err error) int {
	if err == nil {
		return 0
	}
	exit := &exitError{status: StatusFailed, cause: err}
	if !errors.As(err, &exit) && isBusy(err) {
		exit.status = StatusBusy
	}
	if exit.cause != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", path, err)
	}
	if exit.usage {
		fmt.Fprintf(os.Stderr, "Try '%s --help'.\n", path)
	}
	if exit.signal == syscall.SIGINT {
		raise(exit.signal)
	}
	return exit.status
}

// raise returns only if the program was started with sig ignored.
func raise(sig syscall.Signal) {
	signal.Reset(sig)
	// Sent to this thread, it arrives before the call returns.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = syscall.Tgkill(os.Getpid(), syscall.Gettid(), sig) // the status says the same
}
