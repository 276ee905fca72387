package worker

import (
	"context"
	"os"
	"runtime/debug"
	"sync"
	"syscall"

	"dsfs/internal/common/launch"
	"dsfs/internal/common/proc"
)

// children reaps for the worker, which inherits orphans as well as starting
// commands of its own.
type children struct {
	mu sync.Mutex
	// awaited has a place for the status of each command.
	awaited map[int]*syscall.WaitStatus
}

// A child is a command that has been started.
type child struct {
	pid, pidfd int
	// status is valid after a reap that follows the pidfd's becoming readable.
	status syscall.WaitStatus
}

// start starts a program. mayWait says that it is a dataset, so that its exec may wait.
func (c *children) start(path string, argv []string, attr syscall.ProcAttr, mayWait bool) (*child, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if mayWait { // a garbage collection would stop every timer until the exec is done
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
	}
	started := &child{}
	// In a group of its own, a script's "kill 0" spares the worker.
	attr.Sys = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL, PidFD: &started.pidfd}
	var err error
	started.pid, err = launch.Start(path, argv, &attr)
	if err != nil {
		return nil, err
	}
	if c.awaited == nil {
		c.awaited = map[int]*syscall.WaitStatus{}
	}
	c.awaited[started.pid] = &started.status
	return started, nil
}

// reap collects the children that have exited, and reports whether any remain.
func (c *children) reap() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return err == nil
		}
		if place := c.awaited[pid]; place != nil {
			*place = status
			delete(c.awaited, pid)
		}
	}
}

// killAll ends all the worker's descendants.
func (c *children) killAll() {
	if c.reap() {
		proc.KillDescendants(os.Getpid())
		c.reap()
	}
}

// killWith kills the worker's descendants when ctx ends, until the function
// that it returns is called. That ends even an exec that waits for a dataset.
func killWith(ctx context.Context) func() {
	killed := make(chan struct{})
	cancel := context.AfterFunc(ctx, func() {
		proc.KillDescendants(os.Getpid())
		close(killed)
	})
	return func() {
		if !cancel() {
			<-killed
		}
	}
}
