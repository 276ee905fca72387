package runner

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"dsfs/internal/common/fault"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/queue"
)

// accept serves one connection.
func (r *Runner) accept(call uint64) {
	conn, _, err := wire.Dial(r.mount, wire.Hello{Verb: wire.Accept, Queue: r.Name, Call: call})
	if err != nil {
		return // the queue has been removed, as the client will be told
	}
	request, err := wire.Receive[wire.Request](conn.Reader)
	if request.Op == wire.Sync {
		// Sync returns when nothing is left of the queue that could keep the
		// mount busy. Its client learns that from this connection's end.
		defer r.closeAtExit(conn)
	} else {
		defer conn.Close()
	}
	// Nobody is left to hear of an error in writing to a client.
	for ; err == nil; request, err = wire.Receive[wire.Request](conn.Reader) {
		switch request.Op {
		case wire.Describe:
			_ = wire.Send(conn, r.status())
		case wire.List:
			_ = r.Queue.WriteItems(conn)
		default:
			reply, err := r.answer(conn, request)
			reply.Error = fault.From(err)
			_ = wire.Send(conn, reply)
		}
		if request.Op != wire.Add {
			return
		}
	}
}

// closeAtExit closes a connection, or if the queue is gone leaves that to the exit.
func (r *Runner) closeAtExit(conn *wire.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.left {
		r.syncConns = append(r.syncConns, conn)
	} else {
		conn.Close()
	}
}

func (r *Runner) status() wire.Status {
	status := r.Queue.Status()
	r.mu.Lock()
	defer r.mu.Unlock()
	status.Owner, status.Detached = r.ownership.owner, r.ownership.token != ""
	return status
}

func (r *Runner) answer(conn *wire.Conn, request wire.Request) (reply wire.Reply, err error) {
	var limit time.Duration
	if request.Limit != nil {
		limit = *request.Limit
	}
	switch op := request.Op; {
	case op == wire.Resume:
		r.Queue.Resume()
	case op == wire.Close:
		r.Queue.Close()
	case op == wire.Pause:
		ctx, _, cancel := listenTo(conn, request.Limit)
		defer cancel()
		if n := r.Queue.Pause(ctx); n > 0 {
			err = wire.Errorf(syscall.EAGAIN, "queue %s is paused, but has %s still running", r.Name, wire.Count(n, "item"))
		}
	case op == wire.Clear:
		ctx, _, cancel := listenTo(conn, nil)
		defer cancel()
		r.Queue.Clear(ctx, limit)
	case op == wire.Flush:
		err = r.Queue.Flush(context.Background(), request.Item)
	case r.config.Foreground:
		err = fmt.Errorf("queue %s belongs to a dsfs map, which collects it; you can pause, resume or clear it", r.Name)
	case op == wire.Add && request.Batch != nil:
		err = r.Queue.Add(request.Batch)
	case op == wire.Detach:
		reply.Token = r.detach(limit)
	case op == wire.Attach:
		err = r.attach(request.Token, request.Owner)
	case op == wire.WaitOne || op == wire.Wait || op == wire.Sync:
		reply.Outcome, err = r.collect(conn, request)
	default:
		err = fmt.Errorf("the runner of queue %s does not know %q; it is from another version of dsfs", r.Name, op)
	}
	return reply, err
}

// listenTo listens to a client that waits. The context ends when the client goes
// or its time is up, and the channel has its Acks until it goes.
func listenTo(conn *wire.Conn, limit *time.Duration) (context.Context, <-chan struct{}, func()) {
	ctx, cancel := context.WithCancel(context.Background())
	acks := make(chan struct{}, queue.MaxBatch)
	go func() {
		defer cancel()
		defer close(acks)
		for {
			if _, err := wire.Receive[wire.Request](conn.Reader); err != nil {
				return
			}
			acks <- struct{}{}
		}
	}()
	if limit == nil {
		return ctx, acks, cancel
	}
	timed, stop := context.WithTimeout(ctx, *limit)
	return timed, acks, stop
}

func (r *Runner) collect(conn *wire.Conn, request wire.Request) (*wire.Outcome, error) {
	r.collecting.RLock()
	defer r.collecting.RUnlock()
	ctx, acks, cancel := listenTo(conn, request.Limit)
	defer cancel()
	w := bufio.NewWriterSize(conn, 128<<10)
	outcome, err := r.Queue.Collect(ctx, request.Op, request.Whole, func(batch []queue.Delivery) (taken int, _ error) {
		if err := send(w, batch); err != nil && !errors.Is(err, syscall.EPIPE) {
			// The client has half a report, and only an exit ends its wait.
			r.Abandon("its output could not be passed on: " + err.Error())
			return 0, err
		}
		// Until the client has printed a report, it may die and lose it.
		for range acks {
			taken++
			if taken == len(batch) {
				return taken, nil
			}
		}
		return taken, syscall.EPIPE
	})
	r.mu.Lock()
	err = cmp.Or(r.abandoned, err)
	r.mu.Unlock()
	if err == nil && request.Op == wire.Sync && !outcome.TimedOut {
		r.Leave("'dsfs work sync' has ended it")
	}
	return &outcome, err
}

func send(w *bufio.Writer, batch []queue.Delivery) error {
	for _, d := range batch {
		report := d.Report()
		_, _ = w.Write(jsonl.Line(wire.Reply{Report: &report})) // Flush reports the first error
		if _, err := io.Copy(w, d.Body()); err != nil {
			return err
		}
	}
	return w.Flush()
}
