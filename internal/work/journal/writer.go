package journal

import (
	"io"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
)

// maxWrite is small enough that the kernel passes a write to the daemon in one piece.
const maxWrite = 2000 * wire.EntrySize

// A Writer adds to the caller's journal. It opens it when first used. It is safe
// for concurrent use, and calls that come together share a write and a flush.
type Writer struct {
	Mount *ctl.Mount

	// writing guards file, and is taken before mu, which guards next.
	writing, mu sync.Mutex
	file        io.Writer
	next        *batch
}

type batch struct {
	message []byte
	err     error
}

// Add records entries, and if durable returns only when they are on the disk.
func (w *Writer) Add(durable bool, entries ...Entry) error {
	w.mu.Lock()
	if w.next == nil {
		w.next = &batch{message: []byte{0}}
	}
	b := w.next
	if durable {
		b.message[0] = wire.Durable
	}
	for _, entry := range entries {
		b.message = append(b.message, entry[:]...)
	}
	w.mu.Unlock()

	w.writing.Lock()
	defer w.writing.Unlock()
	w.mu.Lock()
	unwritten := w.next == b
	if unwritten {
		w.next = nil
	}
	w.mu.Unlock()
	if unwritten {
		b.err = w.write(b.message)
	}
	return b.err
}

func (w *Writer) write(message []byte) (err error) {
	if w.file == nil {
		w.file, err = wire.OpenControl(w.Mount, wire.JournalFile, unix.O_WRONLY)
		if err != nil {
			return err
		}
	}
	for entries := range slices.Chunk(message[1:], maxWrite) {
		if _, err := w.file.Write(slices.Concat(message[:1], entries)); err != nil {
			return ctl.Explain(err)
		}
	}
	return nil
}
