package txn

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/versions"
)

// journalDir, in a system's own directory, has a directory for each transaction.
const journalDir = "txn"

// A Journal has the transactions of one backing directory.
type Journal struct {
	// Memory lets the daemon's successor go on with the transactions. It may be nil.
	Memory *handover.Memory
	// InheritedFence is the Fence of an inherited transaction until Resume gives it another.
	InheritedFence func() error

	store    *store.Store
	private  *os.Root
	versions *versions.Store
	log      *slog.Logger
	system   string
	handlers map[Kind]Handler
	pulse    pulse
	lastID   atomic.Int64
	hasDir   atomic.Bool
	// spareDirs has the names of empty directories, in this system's own.
	spareDirs chan string
	// crashPoint is called between the steps that a crash could come between.
	// Only tests make it do anything.
	crashPoint func()

	mu sync.Mutex
	// live has the transactions that this daemon is at work on, by their directories.
	live map[string]*shared
	// inherited has those of the last daemon, from Inherit until Recover.
	inherited map[string]*Txn
	// lost says why others could not be taken up. Their owners must not take them to have ended.
	lost map[string]error
	// stuck has those that recovery could not finish, newest first.
	stuck  []*stuckTxn
	holder Holder
	stop   <-chan struct{}
}

// Open returns a store's journal. It writes nothing, so a full disk can be mounted.
func Open(s *store.Store, v *versions.Store, log *slog.Logger) *Journal {
	j := &Journal{
		store: s, private: store.Private(s), versions: v, log: log, system: store.System(s),
		handlers: map[Kind]Handler{}, live: map[string]*shared{}, crashPoint: func() {},
		spareDirs: make(chan string, maxSpareDirs),
	}
	j.pulse.init(j.private, j.system)
	return j
}

// A Kind says what a transaction is for, and so which Handler recovery calls.
type Kind string

// The kinds of transaction.
const (
	Write Kind = "write"
	Job   Kind = "job"
	Undo  Kind = "undo"
)

// Options describe a transaction. They are the first line of its log.
type Options struct {
	Kind Kind `json:"kind"`
	// User, Program and Job say who makes the changes.
	User    store.User `json:"user"`
	Program string     `json:"program,omitempty"`
	Job     string     `json:"job,omitempty"`
	// Note is the caller's. Recovery hands it back.
	Note json.RawMessage `json:"note,omitempty"`
	// Keep makes a version of the content that a committed transaction has replaced.
	Keep bool `json:"keep,omitempty"`
	// Keeps, if set, does the same for the names that it accepts. Recovery has no Keeps.
	Keeps func(name string) bool `json:"-"`
	// Why, if set, is the reason that those versions give.
	Why versions.Reason `json:"why,omitempty"`
	// Final means that the transaction exists only to keep versions. It is never
	// rolled back, not even by recovery, and it flushes only a copy.
	Final bool `json:"final,omitempty"`
	// Tree makes a rollback restore the times of directories too.
	Tree bool `json:"tree,omitempty"`
	// Fence, if set, fails once this system may have lost its holds. The transaction
	// then changes nothing more, and stays in the journal for recovery.
	Fence func() error `json:"-"`
}

type header struct {
	Options
	// Realm names the running kernel, whose cache has what has not been flushed.
	Realm string `json:"realm,omitempty"`
	// Inode is the log's own. In a copy of the backing directory it is another.
	Inode uint64 `json:"inode,omitempty,string"`
	// Resumed is as in Foundling.
	Resumed bool `json:"resumed,omitempty"`
}

func (h *header) encode() ([]byte, error) {
	line, err := json.Marshal(h)
	return append(line, '\n'), err
}

// Begin starts a transaction. It lasts until End or Abandon.
func (j *Journal) Begin(o Options) (*Txn, error) {
	t := j.newTxn(path.Join(store.SystemDir(j.system), journalDir, j.nextID()))
	t.header, t.state = header{Options: o, Realm: proc.Realm()}, state{phase: running, system: j.system}
	if err := t.fenced(); err != nil {
		return nil, err
	}
	j.track(t.shared)
	err := t.withRoom(func() error {
		err := t.makeLog()
		if err != nil {
			t.closeFiles()
			_ = j.private.RemoveAll(t.path) // or else recovery will
		}
		return err
	})
	// If another system has already recovered this one, the log would later undo
	// the work of others.
	if err == nil && t.fenced() != nil {
		err = errors.Join(t.fenced(), t.End())
	}
	if err != nil {
		t.Abandon()
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.memory = j.Memory
	t.remember()
	return t, nil
}

func (t *shared) makeLog() (err error) {
	j := t.journal
	if err := j.makeDir(); err != nil {
		return err
	}
	if !t.takeSpareDir() {
		if err := j.private.Mkdir(t.path, 0o700); err != nil {
			return bare(err)
		}
	}
	j.crashPoint()
	if err := t.openDir(); err != nil {
		return err
	}
	t.log.fd, err = unix.Openat(t.dir, t.state.fileName(), unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	j.crashPoint()
	var st unix.Stat_t
	if err := unix.Fstat(t.log.fd, &st); err != nil {
		return err
	}
	t.header.Inode = st.Ino
	line, err := t.header.encode()
	if err != nil {
		return err
	}
	if err := t.log.append(line, t.durability()); err != nil || t.durability() != atOnce {
		return err
	}
	return t.syncNames()
}

// syncNames makes the names of the log and of its directory durable.
func (t *shared) syncNames() error {
	return errors.Join(unix.Fsync(t.dir), store.SyncDir(t.journal.store, path.Dir(t.path)))
}

func (t *shared) openDir() (err error) {
	t.dir, err = t.journal.store.OpenAt(path.Join(dataset.StateDir, t.path), unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	var st unix.Stat_t
	err = unix.Fstat(t.dir, &st)
	t.device, t.ordered = st.Dev, keepsOrder(t.dir)
	return err
}

// makeDir makes the journal's directory for the first transaction.
func (j *Journal) makeDir() error {
	if j.hasDir.Load() {
		return nil
	}
	own := store.SystemDir(j.system)
	if err := j.private.Mkdir(path.Join(own, journalDir), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return bare(err)
	}
	err := errors.Join(store.SyncDir(j.store, own), store.SyncDir(j.store, path.Dir(own)), store.SyncDir(j.store, "."))
	j.hasDir.Store(err == nil)
	return err
}

// nextID returns a name that sorts after those before it, even if the clock is set back.
func (j *Journal) nextID() string {
	for {
		last := j.lastID.Load()
		if id := max(last+1, time.Now().UnixNano()); j.lastID.CompareAndSwap(last, id) {
			return formatID(id)
		}
	}
}

func formatID(id int64) string { return fmt.Sprintf("%016x", id) }

// hasBegunAfter reports whether any transaction is newer than t.
func (j *Journal) hasBegunAfter(t *shared) bool { return formatID(j.lastID.Load()) > path.Base(t.path) }

func (j *Journal) track(t *shared) {
	j.mu.Lock()
	j.live[t.path] = t
	j.mu.Unlock()
	t.tracked = true
	j.pulse.join()
}

func (j *Journal) untrack(t *shared) {
	if !t.tracked {
		return
	}
	t.tracked = false
	t.forgetAll()
	j.pulse.leave()
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.live[t.path] == t {
		delete(j.live, t.path)
	}
}

// all returns the live transactions, oldest first.
func (j *Journal) all() []*shared {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.SortedFunc(maps.Values(j.live), func(a, b *shared) int { return strings.Compare(a.path, b.path) })
}

// bare drops the name of a private file from an error.
func bare(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}
