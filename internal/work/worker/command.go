package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/launch"
	"dsfs/internal/common/wire"
)

const (
	// outputGrace is how long a command's background processes have to finish
	// their output, once it has exited.
	outputGrace = time.Second
	// pollInterval is how often the orphans of a command that still runs are reaped.
	pollInterval = 100 * time.Millisecond
)

// A statusError is an error that has an exit status other than 1.
type statusError struct {
	exit int
	error
}

// An incurable error is one that running the same item again would only repeat.
type incurable struct{ error }

func (e incurable) Unwrap() error { return e.error }

// A command is one run of a program.
type command struct {
	*run
	argv, env      []string
	stdin          *os.File
	stdout, stderr io.Writer
	// piece says that other commands are running, so that not every
	// descendant of the worker is this one's, and the spools are not its own.
	piece bool

	child *child
	pipes []*pipe
	// guard guards the pipes.
	guard *sync.Mutex
}

// execute runs the command to its end, or to that of ctx or its timeout.
func (c *command) execute(ctx context.Context) error {
	if limit := c.Recipe.Timeout; limit > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, limit, statusError{wire.ExitTimedOut, fmt.Errorf("timed out after %v", limit)})
		defer cancel()
	}
	if !c.piece {
		defer killWith(ctx)()
	}
	defer c.closePipes()
	if err := c.start(); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer unix.Close(c.child.pidfd)
	cutShort, err := c.follow(ctx)
	if err != nil || !c.Keep {
		c.kill(err != nil || cutShort)
	}
	c.guard.Lock()
	defer c.guard.Unlock()
	for _, p := range c.pipes {
		p.drain()
		if c.Keep {
			p.abandon()
		}
	}
	if err != nil {
		return err
	}
	return cmp.Or(c.pipes[0].err, c.pipes[1].err, exitError(c.child.status), c.checkBackground(cutShort))
}

func (c *command) start() error {
	c.guard = &c.mu
	if c.piece {
		c.guard = new(sync.Mutex)
	}
	attr := syscall.ProcAttr{Dir: string(c.Recipe.Dir), Env: c.env, Files: []uintptr{c.stdin.Fd()}}
	for _, to := range []io.Writer{c.stdout, c.stderr} {
		p, err := newPipe(to)
		if err != nil {
			return err
		}
		c.pipes, attr.Files = append(c.pipes, p), append(attr.Files, uintptr(p.theirs))
	}
	if !c.piece {
		c.mu.Lock()
		c.worker.pipes = c.pipes
		c.mu.Unlock()
	}
	path, err := c.lookPath()
	if err == nil {
		_, onMount := ctl.Beneath(c.mount.Root, filepath.Clean(path))
		c.child, err = c.children.start(path, c.argv, attr, onMount)
	}
	return err
}

// lookPath finds the program. The items of a batch look for it only once.
func (c *command) lookPath() (string, error) {
	b := c.batch
	if b != nil && b.path != "" && b.name == c.argv[0] {
		return b.path, nil
	}
	path, err := launch.LookPath(c.argv[0], string(c.Recipe.Dir), c.env)
	if b != nil {
		b.name, b.path = c.argv[0], path
	}
	return path, err
}

// follow passes output on until the command has exited and its pipes have
// closed. It reports whether it gave up waiting for standard output to close.
func (c *command) follow(ctx context.Context) (cutShort bool, err error) {
	fds := []unix.PollFd{{Events: unix.POLLIN}, {Events: unix.POLLIN}, {Fd: int32(c.child.pidfd), Events: unix.POLLIN}}
	var exited time.Time
	for reaped := time.Now(); ; {
		c.guard.Lock()
		for i, p := range c.pipes {
			if fds[i].Revents != 0 {
				p.read()
			}
			fds[i].Fd, err = int32(p.fd), cmp.Or(err, p.err)
		}
		c.guard.Unlock()
		now := time.Now()
		if fds[2].Revents != 0 {
			fds[2].Fd, exited = -1, now
			c.closeWriteEnds()
		}
		if fds[2].Revents != 0 || now.Sub(reaped) >= pollInterval {
			c.children.reap()
			reaped = now
		}
		err = cmp.Or(context.Cause(ctx), err)
		switch {
		case err != nil:
			return false, err
		case exited.IsZero():
		case c.Keep || fds[0].Fd < 0 && fds[1].Fd < 0:
			return false, nil
		case now.Sub(exited) >= outputGrace:
			return fds[0].Fd >= 0, nil
		}
		for i := range fds {
			fds[i].Revents = 0
		}
		if _, err := unix.Poll(fds, int(pollInterval.Milliseconds())); err != nil && err != unix.EINTR {
			return false, err
		}
	}
}

// kill ends what remains of the command. A piece can find only its process
// group, and the rest go when the last piece has ended.
func (c *command) kill(unfinished bool) {
	if !c.piece {
		c.children.killAll()
	} else if unfinished {
		_ = unix.Kill(-c.child.pid, unix.SIGKILL) // it may have exited already
	}
}

// checkBackground fails an item whose output may be incomplete. A hook's output is
// only for people to read, so that gets a warning.
func (c *command) checkBackground(cutShort bool) error {
	const text = "it left a background process that could still write to its output; wait for that, or redirect it"
	switch {
	case !cutShort:
		return nil
	case c.Recipe.Transform != nil || c.Item.Number != 0:
		return errors.New(text)
	}
	_, err := fmt.Fprintf(c.stderr, "dsfs: a hook: %s\n", text)
	return err
}

// closeWriteEnds closes the worker's copies of the pipes' writing ends. Keeping them
// until the command has exited saves being woken as it closes each of its own.
func (c *command) closeWriteEnds() {
	for _, p := range c.pipes {
		if p.theirs >= 0 {
			_ = unix.Close(p.theirs)
			p.theirs = -1
		}
	}
}

func (c *command) closePipes() {
	c.closeWriteEnds()
	c.guard.Lock()
	defer c.guard.Unlock()
	for _, p := range c.pipes {
		p.close()
	}
}

func exitError(status syscall.WaitStatus) error {
	switch {
	case status.Signaled():
		return statusError{launch.Status(status), fmt.Errorf("killed by %s", cmp.Or(unix.SignalName(status.Signal()), status.Signal().String()))}
	case status.ExitStatus() != 0:
		return statusError{status.ExitStatus(), fmt.Errorf("exit status %d", status.ExitStatus())}
	}
	return nil
}
