package whole

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/store"
)

// A Write is one all-or-nothing write. It ends when Commit or Undo returns nil,
// or with Abandon.
type Write struct {
	journal *Journal
	// id is the intent's path in the private directory.
	id string
	// fence fails once this system may have lost its hold on the file.
	fence func() error
	// name is the dataset's. It is guarded by the journal's mu.
	name string

	mu     sync.Mutex
	intent intent
	// dir and base are the file's place, which holds good if a directory is renamed.
	dir  int
	base string
	// file is the one being written. It is nil until a new file has been made.
	file *os.File
	// saved is the suffix under which the old content is kept, or empty.
	saved string
	// flushed is set once only the intent's removal is left of Commit.
	flushed, ended bool
}

// Begin starts a write to the existing file that fd has open. The caller may then
// append, and make other changes after Protect or Replace. fence may be nil.
func (j *Journal) Begin(name string, fd int, by Writer, fence func() error) (*Write, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, err
	}
	w, err := j.begin(name, intent{Writer: by, Size: st.Size, Mode: st.Mode & 0o7777, Modified: st.Mtim.Nano()}, fence)
	if err != nil {
		return nil, err
	}
	if err := w.follow(fd); err != nil {
		return nil, errors.Join(err, w.forget())
	}
	return w, nil
}

// Create starts a write that makes a file. It calls create, which returns a
// descriptor of the new file for its caller to close.
func (j *Journal) Create(name string, by Writer, fence func() error, create func() (int, error)) (*Write, error) {
	// Recovery would remove a file that was there already.
	if _, err := j.store.Stat(name); err != unix.ENOENT {
		return nil, cmp.Or(err, error(unix.EEXIST))
	}
	w, err := j.begin(name, intent{Writer: by, Created: true}, fence)
	if err != nil {
		return nil, err
	}
	fd, err := create()
	if err != nil {
		return nil, cmp.Or(w.forget(), err)
	}
	if err := w.follow(fd); err != nil {
		_, failed := w.Undo(false)
		return nil, errors.Join(err, failed)
	}
	return w, nil
}

func (j *Journal) begin(name string, in intent, fence func() error) (*Write, error) {
	in.Names = []ctl.Text{ctl.Text(name)}
	w := &Write{journal: j, id: path.Join(j.dir, newID()), fence: fence, name: name, intent: in}
	if err := cmp.Or(w.fenced(), j.makeDir()); err != nil {
		return nil, err
	}
	if err := w.locate(name); err != nil {
		return nil, err
	}
	err := in.save(j.private, w.id)
	if err == nil {
		err = j.sync(j.dir)
	}
	if err != nil {
		return nil, errors.Join(err, w.forget())
	}
	j.track(w, true)
	return w, nil
}

func (w *Write) locate(name string) (err error) {
	w.base = path.Base(name)
	w.dir, err = w.journal.store.OpenAt(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY, 0)
	return err
}

// follow makes the file that fd has open the one being written.
func (w *Write) follow(fd int) error {
	// A descriptor that is open for writing would pass for a program's mapping.
	own, err := unix.Open(store.FDPath(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == unix.EACCES {
		own, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		return err
	}
	if w.file != nil {
		_ = w.file.Close()
	}
	w.file = os.NewFile(uintptr(own), w.base)
	return nil
}

func (w *Write) fenced() error {
	if w.fence == nil {
		return nil
	}
	return w.fence()
}

// Name returns the dataset's present name.
func (w *Write) Name() string {
	w.journal.mu.Lock()
	defer w.journal.mu.Unlock()
	return w.name
}

// setNames rewrites the intent. The first name is the present one.
func (w *Write) setNames(names ...string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	j := w.journal
	j.mu.Lock()
	w.name = names[0]
	j.mu.Unlock()
	if w.ended {
		return nil
	}
	var st unix.Stat_t
	if err := unix.Fstat(int(w.file.Fd()), &st); err != nil {
		return err
	}
	w.intent.Names, w.intent.Inode = nil, st.Ino
	for _, name := range names {
		w.intent.Names = append(w.intent.Names, ctl.Text(name))
	}
	if err := w.intent.save(j.private, w.id+tempSuffix); err != nil {
		return err
	}
	if err := j.private.Rename(w.id+tempSuffix, w.id); err != nil {
		return err
	}
	return j.sync(j.dir)
}

// Commit makes the write durable. If it fails, call Undo.
func (w *Write) Commit() error {
	// The writer has been told that all is well, and flushing can take long. If only
	// the daemon dies meanwhile, this lets the next one finish the flush.
	if mark := w.closedMark(); mark != "" && w.fenced() == nil {
		_ = w.journal.private.Symlink(mark, w.id+closedSuffix) // without it, the write is undone
	}
	if err := w.flush(); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.fenced(); err != nil {
		return err
	}
	w.flushed = true
	return w.forget()
}

// closedMark names the running kernel, whose cache has the data, and the file's size.
func (w *Write) closedMark() string {
	if w.file == nil || proc.Realm() == "" {
		return ""
	}
	st, err := w.file.Stat()
	if err != nil {
		return ""
	}
	return fmt.Sprint(proc.Realm(), " ", st.Size())
}

// flush may take long, so it does not keep a directory's rename waiting for mu.
func (w *Write) flush() error {
	w.mu.Lock()
	file, newName := w.file, w.intent.Created || w.saved == oldSuffix
	w.mu.Unlock()
	if err := file.Sync(); err != nil || !newName {
		return err
	}
	return store.SyncParent(w.journal.store, w.dir)
}

// forget removes the intent, which is the moment at which a write has ended.
func (w *Write) forget() error {
	j, dir := w.journal, path.Dir(w.id)
	if err := removeFile(j.private, w.id); err != nil {
		return err
	}
	if err := j.sync(dir); err != nil {
		return err
	}
	for _, suffix := range []string{closedSuffix, oldSuffix, copySuffix, tempSuffix} {
		_ = j.private.Remove(w.id + suffix) // or else recovery will
	}
	w.close()
	return nil
}

// Abandon leaves the write to recovery.
func (w *Write) Abandon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.close()
}

func (w *Write) close() {
	if w.ended {
		return
	}
	w.ended = true
	w.journal.track(w, false)
	_ = unix.Close(w.dir)
	if w.file != nil {
		_ = w.file.Close()
	}
}
