package record

import (
	"bytes"
	"fmt"
	"io"
)

// windowSize fits the processor's cache, and is the kernel's read-ahead.
const windowSize = 128 << 10

// A window is a buffered view of part of the input. After a failed read, the
// input seems to end and err says why.
type window struct {
	r     io.ReaderAt
	size  int64
	buf   []byte
	start int64
	err   error
	// streamed says that the input may grow, and that its start may be gone.
	// starved says that a decision has rested on where it ends.
	streamed, starved bool
}

// grow is for a streamed input that now has size bytes.
func (w *window) grow(size int64) {
	w.size, w.starved = size, false
	if cap(w.buf) < windowSize {
		w.buf = nil
	}
}

// at returns input from off: at least need bytes, unless it ends sooner.
func (w *window) at(off int64, need int) []byte {
	if off >= w.size || w.err != nil {
		return nil
	}
	if off < w.start || min(off+int64(need), w.size) > w.start+int64(len(w.buf)) {
		w.fill(off)
	}
	return w.buf[off-w.start:]
}

func (w *window) fill(off int64) {
	if w.buf == nil {
		w.buf = make([]byte, min(w.size, windowSize))
	}
	w.start, w.buf = off, w.buf[:min(w.size-off, int64(cap(w.buf)))]
	n, err := w.r.ReadAt(w.buf, off)
	if n == len(w.buf) {
		return
	}
	if err == io.EOF {
		err = fmt.Errorf("it shrank from %d bytes while being read: %w", w.size, io.ErrUnexpectedEOF)
	}
	w.buf, w.err = w.buf[:0], fmt.Errorf("offset %d: %w", off+int64(n), err)
}

// has reports whether the input has text at off.
func (w *window) has(off int64, text string) bool {
	data := w.at(off, len(text))
	return len(data) >= len(text) && string(data[:len(text)]) == text
}

// index returns the offset of the first c from off, or limit if none is before it.
func (w *window) index(off, limit int64, c byte) int64 {
	for off < limit {
		data := w.at(off, 1)
		if len(data) == 0 {
			break
		}
		data = data[:min(int64(len(data)), limit-off)]
		if i := bytes.IndexByte(data, c); i >= 0 {
			return off + int64(i)
		}
		off += int64(len(data))
	}
	return limit
}
