package view

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"sync"
	"syscall"

	"dsfs/dataset/copybook"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// shelf is .ctl/copybooks/, and the directory of that name in the store. Only one
// who may read a dataset can learn the digest of its copybook.
type shelf struct{ store *store.Store }

// Copybooks returns the tree for ctl.CopybookDir.
func Copybooks(o Options) vfile.Tree { return shelf{o.Store} }

// read is a copybook.Shelf.
func (s shelf) read(digest string) ([]byte, error) {
	return store.Private(s.store).ReadFile(path.Join(ctl.CopybookDir, digest))
}

func (s shelf) add(text string) error {
	// A Japanese page takes every kind of field.
	if _, err := copybook.Parse([]byte(text), "932"); err != nil {
		return syscall.EINVAL
	}
	digest := copybook.Digest([]byte(text))
	if stored, err := s.read(digest); err == nil && string(stored) == text {
		return nil
	}
	private := store.Private(s.store)
	if err := private.Mkdir(ctl.CopybookDir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	others, err := fs.ReadDir(private.FS(), ctl.CopybookDir)
	if err != nil {
		return err
	} else if len(others) >= ctl.MaxCopybooks {
		return syscall.EDQUOT
	}
	if err := store.WriteFile(s.store, path.Join(ctl.CopybookDir, digest), []byte(text)); err != nil {
		return err
	}
	return store.SyncDir(s.store, ".")
}

func (shelf) Stat(_ vfile.Caller, names []string) (vfile.Info, error) {
	info := vfile.Info{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	switch {
	case len(names) == 0:
		info.Mode, info.Static = fs.ModeDir|0o555, true
	case names[0] == ctl.CopybookNew:
		info.Mode = 0o222
	case copybook.IsDigest(names[0]):
		info.Mode = 0o444
	default:
		return info, syscall.ENOENT
	}
	return info, nil
}

func (shelf) List(vfile.Caller, []string) ([]vfile.Info, error) { return nil, nil }

func (s shelf) Open(call vfile.Call, names []string, flags int) (vfile.File, error) {
	if names[0] == ctl.CopybookNew {
		var r shelvingRecord
		slot := vfile.SlotOf(call)
		_ = slot.Load(&r) // there is none unless something was written
		return &shelving{shelf: s, slot: slot, input: jsonl.Decoder[string]{Limit: 2 * copybook.MaxSource, Unfinished: r.Unfinished}}, nil
	} else if writes(flags) {
		return nil, syscall.EROFS
	}
	// A copybook never changes, so a successor simply opens it again.
	file, err := store.Private(s.store).Open(path.Join(ctl.CopybookDir, names[0]))
	if err != nil {
		return nil, err
	}
	return shelved{file}, nil
}

// shelved is an open of a copybook.
type shelved struct{ file *os.File }

func (s shelved) Read(_ vfile.Call, p []byte, off int64) (int, error) {
	n, err := syscall.Pread(int(s.file.Fd()), p, off)
	return max(n, 0), err
}

func (shelved) Write(vfile.Call, []byte) error { return syscall.EBADF }

func (s shelved) Close() { _ = s.file.Close() } // it was only read

// A shelving is an open of ctl.CopybookNew.
type shelving struct {
	shelf shelf
	slot  *handover.Slot
	mu    sync.Mutex
	input jsonl.Decoder[string]
}

func (*shelving) Stream() {}

func (s *shelving) Write(call vfile.Call, p []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.input.Feed(p, s.shelf.add); err != nil {
		s.slot.Save(shelvingRecord{})
		return err
	}
	vfile.Commit(call, nil, s.slot.Put(shelvingRecord{s.input.Unfinished}))
	return nil
}

func (*shelving) Read(vfile.Call, []byte, int64) (int, error) { return 0, nil }

func (*shelving) Close() {}
