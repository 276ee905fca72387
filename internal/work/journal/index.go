package journal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/stamp"
	"dsfs/internal/common/wire"
)

// An Index is the caller's journal, in memory. It reads each entry only once, however
// often it is brought up to date. It is safe for concurrent use.
type Index struct {
	mount  *ctl.Mount
	writer Writer

	mu     sync.Mutex
	file   io.Reader
	reader *bufio.Reader
	// buckets has the entries by their first two bytes. They are digests, so they spread
	// evenly, and this takes half the memory of a map of entries.
	buckets [1 << 16][]Entry
	// converted are entries that replace old ones, and have yet to be written.
	converted []Entry
}

// NewIndex returns an index that has read nothing yet.
func NewIndex(m *ctl.Mount) *Index { return &Index{mount: m, writer: Writer{Mount: m}} }

// Update reads the entries that have been added since the last call, on any host.
func (x *Index) Update() (err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.file == nil {
		x.file, err = wire.OpenControl(x.mount, wire.JournalFile, unix.O_RDONLY)
		if err != nil {
			return err
		}
		x.reader = bufio.NewReaderSize(x.file, 128<<10)
	}
	for entry := new(Entry); ; x.add(*entry) {
		if _, err := io.ReadFull(x.reader, entry[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read what earlier runs finished: %w", ctl.Explain(err))
		}
	}
}

// Add adds an entry that is on its way to the journal.
func (x *Index) Add(e Entry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.add(e)
}

func (x *Index) bucket(e Entry) *[]Entry { return &x.buckets[binary.BigEndian.Uint16(e[:])] }

func (x *Index) add(e Entry) {
	bucket := x.bucket(e)
	*bucket = append(*bucket, e)
}

func (x *Index) find(e Entry) (s Status) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, recorded := range *x.bucket(e) {
		s = max(s, e.compare(recorded))
	}
	return s
}

// Status returns what is known of work whose input is in. Call Save afterwards.
func (x *Index) Status(w Work, in Input) (s Status) {
	outputs := w.outputs(in.Stamp)
	for _, out := range outputs {
		e := w.Entry(in.Stamp, out)
		s = max(s, x.find(e))
		if s == Undone && out == (stamp.Stamp{}) && x.find(e.Doubted()) == Done {
			s = Doubtful
		}
	}
	if s != Done && w.Recipe.Transform.InPlace {
		s = max(s, w.markedStatus(in.Stamp))
	}
	for _, out := range outputs {
		if s == Undone && x.convertOld(w, in, out) {
			s = Done
		}
	}
	return s
}

// Save writes the entries that Status has converted from an earlier release's.
func (x *Index) Save() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.converted) > 0 {
		_ = x.writer.Add(false, x.converted...) // or else the old ones are converted again
		x.converted = nil
	}
}

// Ended implements queue.Filter. It finds the items that another run has done while
// they waited for their datasets.
func (x *Index) Ended(recipe *wire.Recipe, item wire.Item, held bool) (wire.Ending, bool) {
	if !held {
		return wire.Ending{}, false
	}
	w := Work{Mount: x.mount, Recipe: recipe, Item: item}
	in := w.Input()
	if in == (Input{}) {
		return wire.Ending{}, false // its worker says what is wrong
	}
	return x.EndedWith(w, in)
}

// EndedWith is Ended for work that is held, and whose input is in.
func (x *Index) EndedWith(w Work, in Input) (wire.Ending, bool) {
	if err := x.Update(); err != nil {
		return refusal(err), true
	}
	defer x.Save()
	return w.Ended(x.Status(w, in))
}
