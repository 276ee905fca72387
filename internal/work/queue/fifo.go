package queue

import (
	"iter"
	"slices"
)

// A fifo is a queue of values. The zero fifo is empty.
type fifo[T any] struct{ values []T }

func (f *fifo[T]) len() int         { return len(f.values) }
func (f *fifo[T]) all() iter.Seq[T] { return slices.Values(f.values) }
func (f *fifo[T]) push(v T)         { f.values = append(f.values, v) }

// unpop puts values back at the front, in their order.
func (f *fifo[T]) unpop(values ...T) {
	if len(values) > 0 {
		f.values = slices.Concat(values, f.values)
	}
}

func (f *fifo[T]) pop() T {
	var zero T
	v := f.values[0]
	f.values[0], f.values = zero, f.values[1:]
	return v
}
