package rig

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// To compare with an earlier release, scripts/bench starts each benchmark twice at once. The
// machine's speed drifts, so the two processes take turns, a round each.

// earlierBinaries returns the directory of those to measure in place of this source's, or nothing.
func earlierBinaries() string { return os.Getenv("DSFS_E2E_EARLIER") }

// turn is locked by the process that may run, and turnstile by the one that is next.
// They are nil if there is only one process.
var turn, turnstile *os.File

// takeFirstTurn returns once this process may run.
func takeFirstTurn() error {
	dir := os.Getenv("DSFS_E2E_TURNS")
	if dir == "" {
		return nil
	}
	var turnErr, turnstileErr error
	turn, turnErr = os.Create(filepath.Join(dir, "turn"))
	turnstile, turnstileErr = os.Create(filepath.Join(dir, "turnstile"))
	return errors.Join(turnErr, turnstileErr, passTurn())
}

// passTurn lets the other process run a round, if it is waiting.
func passTurn() error {
	if turn == nil {
		return nil
	}
	flock := func(f *os.File, how int) error { return unix.Flock(int(f.Fd()), how) }
	return errors.Join(flock(turn, unix.LOCK_UN), flock(turnstile, unix.LOCK_EX), flock(turn, unix.LOCK_EX), flock(turnstile, unix.LOCK_UN))
}
