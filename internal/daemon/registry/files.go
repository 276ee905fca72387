package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"syscall"
	"time"

	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/vfile"
)

const (
	// answerTimeout is how long a runner has to describe its queue.
	answerTimeout = 5 * time.Second
	// maxAnswer is the size limit of what a runner may say to the registry.
	maxAnswer = 256 << 10
)

// call sends a request to a queue's runner, as a client would. The registry is locked.
func (r *registry) call(q *queue, request wire.Request) (*connection, error) {
	if r.queues[q.name] != q {
		return nil, syscall.ENOENT
	}
	end, err := r.connect(q)
	if err == nil {
		end.out.post(jsonl.Line(request))
	}
	return end, err
}

// ask is call for a request that is answered by one line.
func (r *registry) ask(ctx context.Context, call vfile.Call, q *queue, request wire.Request) ([]byte, error) {
	r.lock()
	defer r.unlock()
	end, err := r.call(q, request)
	if err != nil {
		return nil, err
	}
	defer end.hangUp()
	var line []byte
	for buf := make([]byte, 4096); !bytes.HasSuffix(line, []byte("\n")); {
		n, err := end.in.read(ctx, call, buf)
		line = append(line, buf[:n]...)
		switch {
		case err != nil:
			return nil, err
		case n == 0: // the runner has gone
			return nil, syscall.ENOENT
		case len(line) > maxAnswer:
			return nil, syscall.EPROTO
		}
	}
	return line, nil
}

func (r *registry) status(call vfile.Call, q *queue, asJSON bool) (vfile.Snapshot, error) {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	status := wire.Status{State: wire.Silent, Problems: []string{}}
	line, err := r.ask(ctx, call, q, wire.Request{Op: wire.Describe})
	switch {
	case errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.EAGAIN):
	case err != nil:
		return nil, err
	case json.Unmarshal(line, &status) != nil:
		return nil, syscall.EPROTO
	}
	status.Name, status.UID, status.PID, status.Created, status.Category = q.name, q.user.UID, q.pid, q.created, ""
	if q.category != nil {
		status.Category = q.category.name
	}
	if asJSON {
		return vfile.Snapshot(jsonl.Line(status)), nil
	}
	return vfile.Snapshot(status.Text()), nil
}

// A listing is an open of items.json. The runner takes the snapshot, and the
// daemon only passes it on, since it may be large.
type listing struct {
	r   *registry
	end duplex
}

func (r *registry) items(call vfile.Call, q *queue) (vfile.File, error) {
	r.lock()
	defer r.unlock()
	end, err := r.call(q, wire.Request{Op: wire.List})
	if err != nil {
		return nil, err
	}
	// Once there is something to read, the snapshot has been taken.
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	if _, err := end.in.read(ctx, call, nil); err != nil {
		end.hangUp()
		return nil, err
	}
	vfile.SlotOf(call).Save(end.ids())
	return listing{r, end.duplex}, nil
}

func (listing) Stream()                        {}
func (listing) Write(vfile.Call, []byte) error { return syscall.EBADF }

func (l listing) Close() {
	l.r.lock()
	defer l.r.unlock()
	l.end.close()
}

func (l listing) Read(call vfile.Call, p []byte, _ int64) (int, error) {
	return l.r.serve(call, func() ([]byte, error) {
		n, err := l.end.in.read(context.Background(), call, p)
		return p[:n], err
	})
}

// A control is an open of a queue's ctl.
type control struct {
	r *registry
	q *queue
}

func (control) Read(vfile.Call, []byte, int64) (int, error) { return 0, syscall.EBADF }
func (control) Close()                                      {}

func (c control) Write(call vfile.Call, p []byte) error {
	for word := range strings.FieldsSeq(string(p)) {
		op := wire.Op(word)
		if op != wire.Pause && op != wire.Resume && op != wire.Clear {
			return syscall.EINVAL
		}
		// With no time to wait, a pause is answered once it is in force.
		if _, err := c.r.ask(context.Background(), call, c.q, wire.Request{Op: op, Limit: new(time.Duration)}); err != nil {
			return err
		}
	}
	vfile.Commit(call, nil)
	return nil
}
