package activity

import (
	"hash/maphash"
	"time"

	"dsfs/internal/common/ctl"
)

// maxWriters is how many of the latest files' writers are remembered.
const maxWriters = 10_000

// writers has the last writer of the files that were written most lately. When recent
// is full it replaces older, which is cheaper than keeping an order.
type writers struct{ recent, older map[uint64]writer }

type writer struct {
	program string
	uid     uint32
	at      int64
}

var seed = maphash.MakeSeed()

// key stands for a name, so that long names take no more memory than short ones.
func key(name string) uint64 { return maphash.String(seed, name) }

func (w *writers) set(name string, by Actor) {
	if w.recent == nil || len(w.recent) >= maxWriters {
		w.older, w.recent = w.recent, map[uint64]writer{}
	}
	w.recent[key(name)] = writer{program: by.Program, uid: by.UID, at: time.Now().UnixNano()}
}

func (w *writers) forget(name string) {
	delete(w.recent, key(name))
	delete(w.older, key(name))
}

func (w *writers) get(name string) (ctl.Writer, bool) {
	found, ok := w.recent[key(name)]
	if !ok {
		found, ok = w.older[key(name)]
	}
	return ctl.Writer{Program: found.program, UID: found.uid, Time: time.Unix(0, found.at).UTC()}, ok
}
