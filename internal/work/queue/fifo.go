package queue

import "slices"

// A fifo is a queue of values. The zero fifo is empty.
type fifo[T any] struct {
	// The values start at head. The room before it makes unpop cheap.
	buf  []T
	head int
}

func (f *fifo[T]) len() int    { return len(f.buf) - f.head }
func (f *fifo[T]) values() []T { return f.buf[f.head:] }

func (f *fifo[T]) push(v T) {
	if len(f.buf) == cap(f.buf) {
		f.buf, f.head = f.values(), 0
	}
	f.buf = append(f.buf, v)
}

// unpop puts values back at the front, in their order.
func (f *fifo[T]) unpop(values ...T) {
	if len(values) > f.head {
		f.buf, f.head = slices.Concat(values, f.values()), 0
		return
	}
	f.head -= len(values)
	copy(f.values(), values)
}

func (f *fifo[T]) pop() T {
	var zero T
	v := f.buf[f.head]
	f.buf[f.head] = zero
	f.head++
	return v
}

// remove takes out the values that are unwanted.
func (f *fifo[T]) remove(unwanted func(T) bool) {
	f.buf = f.buf[:f.head+len(slices.DeleteFunc(f.values(), unwanted))]
}
