package registry

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// An inheritance has what the last daemon left, until the open files have claimed their
// parts. The rest belonged to calls that were under way, and those are made again.
type inheritance struct {
	pipes map[uint64]*pipe
	// read and written have the pipes that are claimed for each use.
	read, written map[*pipe]bool
	// calls and queues have those that are not claimed.
	calls  map[uint64]*connection
	queues map[*queue]bool
}

// loadEach passes on the records of one kind.
func loadEach[V handover.Value](r *registry, use func(V, kept)) error {
	records, err := handover.Load[V](r.Memory)
	for _, record := range records {
		use(record.Value, kept{record: record.Record})
	}
	return err
}

// inherit restores the last daemon's registry, if there was one.
func (r *registry) inherit() error {
	left := &inheritance{
		pipes: map[uint64]*pipe{}, read: map[*pipe]bool{}, written: map[*pipe]bool{},
		calls: map[uint64]*connection{}, queues: map[*queue]bool{},
	}
	r.inherited = left
	return errors.Join(
		loadEach(r, func(v numbersRecord, k kept) { r.numbers = numbers{kept: k, numbersRecord: v} }),
		loadEach(r, func(v removedRecord, k kept) {
			r.removed = append(r.removed, &removedQueue{k, v.Name, v.UID, v.Reason})
		}),
		loadEach(r, r.appendUnlessThere),
		r.inheritPipes(),
		r.inheritQueues(),
		loadEach(r, func(v callRecord, k kept) {
			if q := r.queues[v.Queue]; q != nil {
				left.calls[v.ID] = q.addCall(v.ID, duplex{r.oldPipe(v.Client.In), r.oldPipe(v.Client.Out)})
				left.calls[v.ID].kept = k
			} else {
				r.Memory.Delete(&k.record)
			}
		}),
	)
}

func (r *registry) inheritPipes() error {
	err := loadEach(r, func(v pipeRecord, k kept) {
		r.inherited.pipes[v.ID] = &pipe{kept: k, r: r, id: v.ID, skip: v.Skip, size: -v.Skip, closed: v.Closed}
	})
	chunks := r.Memory.LoadBytes(chunkKind)
	slices.SortFunc(chunks, func(a, b handover.InheritedBytes) int {
		return bytes.Compare(a.Data[:chunkHeader], b.Data[:chunkHeader])
	})
	for _, c := range chunks {
		r.numbers.chunk = max(r.numbers.chunk, binary.BigEndian.Uint64(c.Data[chunkHeader/2:]))
		p := r.oldPipe(binary.BigEndian.Uint64(c.Data))
		p.chunks = append(p.chunks, &chunk{kept{record: c.Record}, bytes.Clone(c.Data)})
		p.size += len(c.Data) - chunkHeader
	}
	return err
}

func (r *registry) oldPipe(id uint64) *pipe {
	pipes := r.inherited.pipes
	if pipes[id] == nil {
		pipes[id] = &pipe{kept: kept{gone: true}, r: r, id: id, closed: true}
	}
	return pipes[id]
}

func (r *registry) inheritQueues() error {
	askers := map[*category][]string{}
	categoriesErr := loadEach(r, func(v categoryRecord, k kept) {
		c := &category{kept: k, r: r, categoryKey: categoryKey{v.UID, v.Name}, max: v.Max}
		r.categories[c.categoryKey], askers[c] = c, v.Askers
	})
	err := loadEach(r, func(v queueRecord, k kept) {
		q := &queue{
			kept: k, name: v.Name, id: v.ID, command: v.Command, parent: v.Parent, parentID: v.ParentID, user: v.User, pid: v.PID,
			runner: v.Runner, failures: v.Failures, created: v.Created, named: v.Named, signals: r.oldPipe(v.Signals),
			calls: map[uint64]*connection{}, category: r.categories[categoryKey{v.User.UID, v.Category}],
		}
		if q.category != nil {
			q.active = v.Active
			q.category.active += q.active
		}
		q.activity = r.Activity.Begin(q.runner, q.entry())
		r.queues[q.name], r.inherited.queues[q] = q, true
	})
	for c, names := range askers {
		for _, name := range names {
			if q := r.queues[name]; q != nil {
				c.askers = append(c.askers, q)
			}
		}
	}
	return errors.Join(categoriesErr, err)
}

// claimEnd returns an end of a connection that an open file has.
func (r *registry) claimEnd(ids endRecord) *duplex {
	end := &duplex{r.oldPipe(ids.In), r.oldPipe(ids.Out)}
	r.inherited.read[end.in], r.inherited.written[end.out] = true, true
	return end
}

// queueAt returns a queue, or else one that is off the register.
func (r *registry) queueAt(ref queueRef) *queue {
	if q := r.queues[ref.Name]; q != nil && q.id == ref.ID {
		return q
	}
	return &queue{name: ref.Name, id: ref.ID}
}

func (r *registry) resumeSocket(user vfile.Caller, slot *handover.Slot) (vfile.File, error) {
	var v socketRecord
	if err := slot.Load(&v); err != nil {
		return nil, err
	}
	s, left := r.blankSocket(user, slot), r.inherited
	s.hellos.Unfinished, s.signals.Unfinished, s.greeted = v.Hello, v.Signal, v.Greeted
	s.replies = r.claimEnd(endRecord{v.Replies, v.Replies}).in
	if v.Queue.Name != "" {
		s.queue = r.queueAt(v.Queue)
		delete(left.queues, s.queue)
	}
	if v.Peer.In != 0 {
		s.peer = r.claimEnd(v.Peer)
	}
	s.dialled = left.calls[v.Call]
	if s.dialled != nil { // the runner's end has yet to be opened
		r.claimEnd(endRecord{v.Peer.Out, v.Peer.In})
		delete(left.calls, v.Call)
	}
	return s, nil
}

// resume opens again a file of a queue, which may have gone.
func (r *registry) resume(call vfile.Call, name string) (vfile.File, error) {
	slot := vfile.SlotOf(call)
	switch name {
	case "ctl":
		var ref queueRef
		err := slot.Load(&ref)
		return control{r, r.queueAt(ref)}, err
	case "items.json":
		var ids endRecord
		if err := slot.Load(&ids); err != nil {
			return nil, err
		}
		return listing{r, *r.claimEnd(ids)}, nil
	}
	return vfile.OpenSnapshot(call, nil)
}

// dropUnclaimed closes what no open file has. The registry is locked.
func (r *registry) dropUnclaimed() {
	left := r.inherited
	r.inherited = nil
	for _, c := range left.calls {
		c.hangUp()
	}
	for q := range left.queues {
		r.remove(q, nil, "the daemon died, and its successor could not go on with it")
	}
	for _, p := range left.pipes {
		if !left.read[p] {
			p.discard()
		} else if !left.written[p] {
			p.close()
		}
	}
}
