package cli

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// The exit statuses that every command shares.
const (
	StatusFailed = 1
	StatusUsage  = 2
	// StatusBusy is sysexits' EX_TEMPFAIL: busy, timed out or deadlocked.
	StatusBusy = 75
)

type exitError struct {
	status int
	cause  error
	usage  bool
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

// Usagef returns the error for a wrong command line.
func Usagef(format string, args ...any) error {
	return &exitError{status: StatusUsage, cause: fmt.Errorf(format, args...), usage: true}
}

func report(path string, err error) int {
	if err == nil {
		return 0
	}
	exit := &exitError{status: StatusFailed, cause: err}
	if !errors.As(err, &exit) && (errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EDEADLK)) {
		exit.status = StatusBusy
	}
	if exit.cause != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", path, err)
	}
	if exit.usage {
		fmt.Fprintf(os.Stderr, "Try '%s --help'.\n", path)
	}
	return exit.status
}
