package registry

import (
	"context"
	"encoding/binary"
	"syscall"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// A pipe's writer waits once it holds pipeSize bytes, or maxChunks writes.
const (
	pipeSize  = 256 << 10
	maxChunks = 16 << 10
)

// A pipe carries bytes one way between two opens. Its methods need the registry locked.
type pipe struct {
	kept
	r  *registry
	id uint64
	// chunks are the writes that have yet to be read in full. size is how much of them is
	// unread, and skip how much of the first is not.
	chunks     []*chunk
	size, skip int
	closed     bool
	// changed is closed to wake whoever waits. It is nil if no one does.
	changed chan struct{}
}

// A chunk is one write. It has a record of its own, so that a write costs only its size.
type chunk struct {
	kept
	// data starts with the pipe's id and the chunk's number.
	data []byte
}

const chunkHeader = 16

func (r *registry) newPipe() *pipe {
	r.numbers.Pipe++
	p := &pipe{r: r, id: r.numbers.Pipe}
	r.touch(&r.numbers)
	r.touch(p)
	return p
}

func (p *pipe) wake() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// await returns once the pipe is ready or closed. It unlocks the registry meanwhile.
func (p *pipe) await(ctx context.Context, call vfile.Call, ready func() bool) error {
	for !ready() && !p.closed {
		if ctx.Err() != nil {
			return syscall.ETIMEDOUT
		}
		if p.changed == nil {
			p.changed = make(chan struct{})
		}
		changed := p.changed
		p.r.unlock()
		stop := context.AfterFunc(ctx, func() {
			p.r.lock()
			defer p.r.unlock()
			p.wake()
		})
		err := call.Wait(changed)
		stop()
		p.r.lock()
		if err != nil {
			return err
		}
	}
	return nil
}

// read returns 0 once the pipe is closed and empty.
func (p *pipe) read(ctx context.Context, call vfile.Call, buf []byte) (n int, err error) {
	if err := p.await(ctx, call, func() bool { return p.size > 0 }); err != nil {
		return 0, err
	}
	skipped := p.skip
	for n < len(buf) && p.size > 0 {
		first := p.chunks[0]
		copied := copy(buf[n:], first.data[chunkHeader+p.skip:])
		n, p.skip, p.size = n+copied, p.skip+copied, p.size-copied
		if chunkHeader+p.skip == len(first.data) {
			p.r.forget(first)
			p.chunks[0] = nil
			p.chunks, p.skip = p.chunks[1:], 0
		}
	}
	if p.skip != skipped {
		p.r.touch(p)
	}
	p.wake()
	return n, nil
}

func (p *pipe) write(call vfile.Call, data []byte) error {
	if err := p.await(context.Background(), call, p.hasRoom); err != nil {
		return err
	}
	if !p.post(data) {
		return syscall.EPIPE
	}
	return nil
}

// post is write for the registry's own messages, which cannot wait for room.
func (p *pipe) post(data []byte) bool {
	if p.closed || !p.hasRoom() {
		return false
	}
	if len(data) > 0 {
		header := binary.BigEndian.AppendUint64(make([]byte, 0, chunkHeader+len(data)), p.id)
		p.r.numbers.chunk++
		header = binary.BigEndian.AppendUint64(header, p.r.numbers.chunk)
		c := &chunk{data: append(header, data...)}
		p.chunks, p.size = append(p.chunks, c), p.size+len(data)
		p.r.touch(c)
		p.wake()
	}
	return true
}

func (p *pipe) hasRoom() bool { return p.size < pipeSize && len(p.chunks) < maxChunks }

// close leaves the reader what has been written.
func (p *pipe) close() {
	p.closed = true
	p.r.touch(p)
	p.wake()
}

// discard closes a pipe that no one will read.
func (p *pipe) discard() {
	p.close()
	for _, c := range p.chunks {
		p.r.forget(c)
	}
	p.chunks, p.size, p.skip = nil, 0, 0
	p.r.forget(p)
}

func (c *chunk) put() handover.Change { return handover.PutBytes(&c.record, chunkKind, c.data) }

func (p *pipe) put() handover.Change {
	return handover.Put(&p.record, pipeRecord{p.id, p.skip, p.closed})
}

// A duplex is one end of a connection.
type duplex struct{ in, out *pipe }

func (d duplex) close() {
	d.in.discard()
	d.out.close()
}
