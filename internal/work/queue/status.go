package queue

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"slices"

	"dsfs/internal/common/wire"
)

// Status fills in what the queue knows of its status.
func (q *Queue) Status() wire.Status {
	q.mu.Lock()
	defer q.mu.Unlock()
	state := wire.Open
	switch {
	case q.finished:
		state = wire.Finished
	case q.paused:
		state = wire.Paused
	case q.closed:
		state = wire.Closed
	}
	return wire.Status{
		State:         state,
		Workers:       q.config.Workers,
		ActiveWorkers: q.active(),
		Counts:        q.counts,
		Problems:      append([]string{}, q.problems...),
	}
}

// BytesDone returns how much of the inputs that are split has been transformed.
func (q *Queue) BytesDone() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.bytesDone
}

// An itemView is a copy of the fields of an item that can change.
type itemView struct {
	*item
	state     wire.State
	token     string
	worker    int
	collected bool
}

func (q *Queue) snapshot() (seen []itemView) {
	q.mu.Lock()
	defer q.mu.Unlock()
	see := func(it *item, worker int, collected bool) {
		s := itemView{item: it, state: it.state, token: it.token, worker: worker, collected: collected}
		if it.job != nil {
			s.token = it.job.Token()
		}
		seen = append(seen, s)
	}
	c, d := &q.claims, &q.done
	for _, group := range [][]*item{
		q.queued.values(), slices.Collect(maps.Keys(c.waiting)), c.granted.values(), c.overflow.values(),
		d.ready.values(), slices.Collect(maps.Values(d.early)), slices.Collect(maps.Keys(d.delivering)),
	} {
		for _, it := range group {
			see(it, 0, false)
		}
	}
	for _, s := range q.slots {
		if s.item != nil {
			see(s.item, s.number, false)
		}
		for _, it := range s.ahead {
			see(it, 0, false)
		}
	}
	for it, s := range q.publishing {
		see(it, s.number, false)
	}
	for _, it := range d.history.values() {
		see(it, 0, it.state != wire.Cleared)
	}
	return seen
}

// WriteItems writes items.json, with one item to a line.
func (q *Queue) WriteItems(to io.Writer) error {
	seen := q.snapshot()
	slices.SortFunc(seen, func(a, b itemView) int { return cmp.Compare(a.turn, b.turn) })
	w := bufio.NewWriterSize(to, 64<<10)
	_ = w.WriteByte('[') // Flush reports the first error
	for i, s := range seen {
		row := wire.Row{
			Item: s.Number, State: s.state, Input: string(s.Input), Args: wire.ArgsOf(s.args()),
			Token: s.token, Worker: s.worker, Collected: s.collected,
		}
		if s.state == wire.Succeeded || s.state == wire.Failed {
			row.Ending = &s.ending
		}
		line, err := json.Marshal(row)
		if err != nil {
			return err
		}
		if i > 0 {
			_ = w.WriteByte(',')
		}
		if _, err := w.Write(append([]byte{'\n'}, line...)); err != nil {
			return err
		}
	}
	_, _ = w.WriteString("\n]\n")
	return w.Flush()
}
