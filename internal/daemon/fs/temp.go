package fs

import (
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// A temp is a file made with O_TMPFILE. It takes no enqueue until it has a name.
type temp struct {
	uid uint32
	// made is how a successor finds the file.
	made tempRecord
	mu   sync.Mutex
	// file is nil once the open that made it is closed.
	file *store.Temp
}

func (t *temp) use(f func(*store.Temp) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.file == nil {
		return unix.ENOENT
	}
	return f(t.file)
}

func (t *temp) discard() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.file.Discard()
	t.file = nil
}

// temps finds temporary files by inode number.
type temps struct {
	mu      sync.Mutex
	byInode map[uint64]*temp
}

func (all *temps) get(inode uint64) *temp {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byInode[inode]
}

func (all *temps) set(inode uint64, t *temp) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byInode == nil {
		all.byInode = map[uint64]*temp{}
	}
	all.byInode[inode] = t
	if t == nil {
		delete(all.byInode, inode)
	}
}

func (f *fileSystem) Tmpfile(interrupted <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	op := &operation{call: f.call(interrupted, &in.InHeader)}
	if err := f.descriptors.admit(in.Uid); err != nil {
		return f.status(err)
	}
	return f.status(f.withNode(in.NodeId, func(_ *node, dir int) error {
		file, err := f.Store.CreateTemp(op.user(), dir, store.ApplyUmask(dir, in.Mode&0o7777, in.Umask))
		if err != nil {
			return err
		}
		h := &handle{flags: int(in.Flags), temp: &temp{uid: in.Uid, file: file, made: tempRecord{file.FD, file.HiddenName()}}}
		h.job = f.jobOf(op.call)
		h.fd, err = unix.FcntlInt(uintptr(file.FD), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			_, err = f.adoptNew(op, h, nil, out) // with no claims, it cannot need a second attempt
		}
		if err != nil {
			file.Discard()
			return err
		}
		f.descriptors.add(in.Uid, 1)
		f.temps.set(out.Ino, h.temp)
		return nil
	}))
}
