// Package runner serves one queue to its clients, for as long as it has an
// owner or a detach token.
package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"dsfs/internal/ctl"
	"dsfs/internal/work/queue"
	"dsfs/internal/work/wire"
)

// A Runner is a registered queue.
type Runner struct {
	Name  string
	Queue *queue.Queue

	mount *ctl.Mount
	link  *wire.Conn
	// collector is set if this process does the collecting.
	collector bool
	clients   sync.WaitGroup
	// collecting is read-locked by each client that collects.
	collecting sync.RWMutex
	// unlinked is closed when the link has been, and fault then says whether
	// that was unforeseen.
	unlinked chan struct{}
	fault    error

	mu     sync.Mutex
	tenure *tenure
	left   bool
	// abandoned is for the clients that were waiting when that happened.
	abandoned error
	// parting are the connections whose clients wait for this process to exit.
	parting []*wire.Conn
}

// Start registers a queue and serves it. With collector, nobody but the caller
// may add to it or collect from it.
func Start(config wire.Config, collector bool) (*Runner, error) {
	r := &Runner{mount: &ctl.Mount{Root: string(config.Mount)}, collector: collector, unlinked: make(chan struct{})}
	hello := wire.Hello{Verb: wire.Register, Queue: config.Name, Prefix: "q-", Category: config.Category, PID: os.Getpid()}
	if config.Map {
		hello.Prefix = "map-"
	}
	link, welcome, err := wire.Dial(r.mount, hello)
	if err != nil {
		return nil, err
	}
	r.link, r.Name, config.Name = link, welcome.Queue, welcome.Queue
	r.Queue = queue.New(config, category{link})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.own(config.Owner)
	go r.listen()
	return r, nil
}

// category is the registry, as a queue.Category. If a write fails, the link has
// ended, and with it the queue's part in the category.
type category struct{ link *wire.Conn }

func (c category) Acquire() { _ = wire.Send(c.link, wire.Signal{Acquire: true}) }
func (c category) Release() { _ = wire.Send(c.link, wire.Signal{Release: true}) }

func (r *Runner) listen() {
	defer close(r.unlinked)
	defer r.link.Close()
	for {
		signal, err := wire.Receive[wire.Signal](r.link.Reader)
		switch {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			r.fault = err
			r.Abandon("the daemon stopped")
			return
		case signal.Granted:
			r.Queue.Grant()
		default:
			r.clients.Go(func() { r.accept(signal.Call) })
		}
	}
}

// Stop closes and clears the queue, and waits for its hooks.
func (r *Runner) Stop() {
	r.Queue.Close()
	r.Queue.Clear(context.Background(), 0)
	r.Queue.AwaitFinish(context.Background())
}

// Abandon stops the queue and removes it. reason is what its clients are told.
func (r *Runner) Abandon(reason string) {
	r.mu.Lock()
	r.abandoned = fmt.Errorf("queue %s is gone: %s", r.Name, reason)
	r.mu.Unlock()
	r.Stop()
	r.Leave(reason)
}

// Leave removes a queue that has finished.
func (r *Runner) Leave(reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.left {
		r.left = true
		_ = wire.Send(r.link, wire.Signal{Leave: reason}) // a dead daemon has no queues
	}
}

// Wait returns once the queue has been removed, and its clients have had their
// answers. The error is the daemon's death.
func (r *Runner) Wait() error {
	<-r.unlinked
	answered := make(chan struct{})
	go func() {
		r.clients.Wait()
		close(answered)
	}()
	select {
	case <-answered:
	case <-time.After(2 * time.Second): // one that is stopped must not keep the runner
	}
	return r.fault
}
