// Package spool keeps items' output on disk until it is collected.
//
// A worker appends to a few unnamed files, which its runner reads. So a queue
// needs no descriptor and next to no memory for an item, and however its
// processes end, nothing is left to remove.
package spool

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
)

// Dir returns the temporary directory, in a form that means the same to
// runners, workers and items, whose working directories differ.
func Dir() string {
	dir := os.TempDir()
	if abs, err := filepath.Abs(dir); err == nil && !filepath.IsAbs(dir) {
		return abs
	}
	return dir
}

// Temp returns an unnamed file in the temporary directory.
func Temp() (*os.File, error) {
	file, err := os.CreateTemp("", ".dsfs-spool-")
	if err != nil {
		return nil, Explain(err)
	}
	return file, os.Remove(file.Name())
}

// Explain adds the place and the remedy to an error from a temporary file.
func Explain(err error) error {
	if path, ok := err.(*os.PathError); ok {
		err = path.Err
	}
	return fmt.Errorf("cannot keep output in %s: %w; make room there, or set TMPDIR", ctl.Quote(os.TempDir()), err)
}

// A Span is part of a spool file.
type Span struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
}

// A Writer appends to a spool file.
type Writer struct {
	File *os.File
	// What lies between start and end has yet to be handed over.
	start, end int64
}

func (w *Writer) Write(p []byte) (int, error) {
	n, err := w.File.WriteAt(p, w.end)
	if err != nil {
		return n, Explain(err)
	}
	w.end += int64(n)
	return n, nil
}

// Empty reports whether nothing has been written since the last Cut.
func (w *Writer) Empty() bool { return w.start == w.end }

// Cut hands over what has been written since the last Cut.
func (w *Writer) Cut() Span {
	if w.Empty() {
		return Span{}
	}
	span := Span{w.start, w.end - w.start}
	w.start = w.end
	return span
}

// Discard takes back what has been written since the last Cut.
func (w *Writer) Discard() {
	w.end = w.start
	_ = w.File.Truncate(w.end) // it only frees the space sooner
}

// A File is the runner's side of a spool file. The garbage collector closes it
// when its worker and its last Text have gone.
type File struct {
	*os.File

	mu sync.Mutex
	// unread counts the bytes in Texts. The disk has been given back up to
	// freed, and end is the end of the last Text.
	unread, freed, end int64
}

// A Text is output that awaits collection.
type Text []extent

type extent struct {
	file *File
	Span
}

// Text returns what a Writer has cut.
func (f *File) Text(span Span) Text {
	if span.Length == 0 {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unread += span.Length
	f.end = span.Offset + span.Length
	return Text{{f, span}}
}

// Size returns the length of the text.
func (t Text) Size() (size int64) {
	for _, e := range t {
		size += e.Length
	}
	return size
}

// Reader reads texts one after another.
func Reader(texts ...Text) io.Reader {
	var parts []io.Reader
	for _, t := range texts {
		for _, e := range t {
			parts = append(parts, io.NewSectionReader(e.file, e.Offset, e.Length))
		}
	}
	return io.MultiReader(parts...)
}

// Free gives the text's space back to the disk.
func (t Text) Free() {
	for _, e := range t {
		e.file.free(e.Span)
	}
}

func (f *File) free(span Span) {
	// Small texts share blocks, so they are freed together.
	const worthwhile = 64 << 10
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unread -= span.Length
	if f.unread == 0 && f.end-f.freed >= worthwhile {
		span, f.freed = Span{0, f.end}, f.end
	}
	if span.Length >= worthwhile {
		// A filesystem that has no holes frees it all when the queue ends.
		_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, span.Offset, span.Length)
	}
}
