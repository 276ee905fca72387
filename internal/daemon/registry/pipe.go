package registry

import (
	"bytes"
	"context"
	"sync"
	"syscall"

	"dsfs/internal/daemon/vfile"
)

// pipeSize is how much a pipe holds before its writer waits.
const pipeSize = 256 << 10

// A pipe carries bytes one way between two opens.
type pipe struct {
	mu     sync.Mutex
	data   bytes.Buffer
	closed bool
	// changed is closed, and replaced, to wake whoever waits.
	changed chan struct{}
}

func newPipe() *pipe { return &pipe{changed: make(chan struct{})} }

func (p *pipe) wake() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// await returns with the pipe locked, once it is ready or closed.
func (p *pipe) await(ctx context.Context, call vfile.Call, ready func() bool) error {
	for p.mu.Lock(); !ready() && !p.closed; p.mu.Lock() {
		changed := p.changed
		p.mu.Unlock()
		if ctx.Err() != nil {
			return syscall.ETIMEDOUT
		}
		if err := call.Wait(changed); err != nil {
			return err
		}
	}
	return nil
}

// read returns 0 once the pipe is closed and empty.
func (p *pipe) read(ctx context.Context, call vfile.Call, buf []byte) (int, error) {
	defer context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.wake()
	})()
	if err := p.await(ctx, call, func() bool { return p.data.Len() > 0 }); err != nil {
		return 0, err
	}
	defer p.mu.Unlock()
	p.wake()
	return copy(buf, p.data.Next(len(buf))), nil
}

func (p *pipe) write(call vfile.Call, data []byte) error {
	if err := p.await(context.Background(), call, p.hasRoom); err != nil {
		return err
	}
	defer p.mu.Unlock()
	if p.closed {
		return syscall.EPIPE
	}
	p.data.Write(data)
	p.wake()
	return nil
}

// post is write for the registry's own messages, which cannot wait for room.
func (p *pipe) post(data []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || !p.hasRoom() {
		return false
	}
	p.data.Write(data)
	p.wake()
	return true
}

func (p *pipe) hasRoom() bool { return p.data.Len() < pipeSize }

func (p *pipe) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.wake()
}

// A duplex is one end of a connection.
type duplex struct{ in, out *pipe }

func (d duplex) close() {
	d.in.close()
	d.out.close()
}
