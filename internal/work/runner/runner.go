// Package runner serves one queue to its clients, for as long as it has an
// owner or a detach token.
//
// Lock order: Runner.collecting, Runner.mu, and then the queue's lock.
package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/queue"
)

// A Runner is a registered queue.
type Runner struct {
	Name  string
	Queue *queue.Queue

	mount   *ctl.Mount
	link    *wire.Conn
	config  wire.Config
	clients sync.WaitGroup
	// collecting is read-locked by each client that collects.
	collecting sync.RWMutex
	// unlinked is closed when the link has been, and linkErr then says whether
	// that was unforeseen.
	unlinked chan struct{}
	linkErr  error

	mu        sync.Mutex
	ownership *ownership
	left      bool
	// abandoned is for the clients that were waiting when that happened.
	abandoned error
	// syncConns are the connections whose clients wait for this process to exit.
	syncConns []*wire.Conn
}

// Start registers a queue and serves it. filter may be nil.
func Start(config wire.Config, filter queue.Filter) (*Runner, error) {
	r := &Runner{mount: &ctl.Mount{Root: string(config.Mount)}, config: config, unlinked: make(chan struct{})}
	if filter == nil && config.Recheck {
		filter = journal.NewIndex(r.mount)
	}
	hello := wire.Hello{Verb: wire.Register, Queue: config.Name, Prefix: "q-", Category: config.Category, PID: os.Getpid(), Command: wire.Clip(config.Command)}
	if config.Map {
		hello.Prefix = "map-"
	}
	link, welcome, err := wire.Dial(r.mount, hello)
	if err != nil {
		return nil, err
	}
	r.link, r.Name, config.Name = link, welcome.Queue, welcome.Queue
	r.Queue = queue.New(config, backend{r.mount, link, &journal.Writer{Mount: r.mount}}, filter)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.own(config.Owner)
	go r.listen()
	return r, nil
}

func (r *Runner) listen() {
	defer close(r.unlinked)
	defer r.link.Close()
	for {
		signal, err := wire.Receive[wire.Signal](r.link.Reader)
		switch {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			r.linkErr = err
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

// Leave removes a queue that has finished. reason is what later clients are told.
func (r *Runner) Leave(reason string) { r.LeaveWith(reason, r.Summary()) }

// LeaveWith is Leave for a caller that knows more of how the queue ended.
func (r *Runner) LeaveWith(reason string, summary wire.Summary) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.left {
		r.left, summary.Problem = true, wire.Clip(summary.Problem)
		_ = wire.Send(r.link, wire.Signal{Leave: reason, Summary: &summary}) // a dead daemon has no queues
	}
}

// Summary says how the queue has fared, for the history.
func (r *Runner) Summary() wire.Summary {
	status := r.Queue.Status()
	problems := status.Problems
	if status.Cleared > 0 {
		problems = append(problems, wire.Count(status.Cleared, "item")+" did not finish")
	}
	summary := wire.Summary{Items: status.Total() - status.Skipped, Failed: status.Failed, Problem: strings.Join(problems, "; ")}
	if status.Failed > 0 || len(problems) > 0 {
		summary.Exit = wire.ExitFailed
	}
	return summary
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
	return r.linkErr
}
