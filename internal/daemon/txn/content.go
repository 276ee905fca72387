package txn

import (
	"cmp"
	"context"
	"hash/crc32"
	"io"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/store"
)

// AtEnd is the offset of an append.
const AtEnd = math.MaxInt64

func (f *fileState) protects(offset int64) bool {
	return f.own || f.copied || f.sized && offset >= f.size
}

// onFile calls save with the start of a record about an open file, and with what has
// been saved of it. It does nothing if a rollback could not bring the file back.
func (t *Txn) onFile(name string, fd int, save func(Record, *unix.Stat_t, *fileState) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var st unix.Stat_t
	if err := cmp.Or(t.refusal(), unix.Fstat(fd, &st)); err != nil || st.Nlink == 0 {
		return err
	}
	r := Record{Name: name}
	if name == "" {
		index, aside := t.aside[IDOf(&st)]
		if !aside || t.records[index].done {
			return nil
		}
		r.Saved = index + 1
	} else if err := t.touches(name, st.Dev); err != nil {
		return err
	}
	f := t.files[IDOf(&st)]
	err := save(r, &st, &f)
	t.setFile(IDOf(&st), f)
	return err
}

// Protects reports whether an open file may now be changed from an offset on.
func (t *Txn) Protects(fd int, offset int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	var st unix.Stat_t
	if t.refusal() != nil || unix.Fstat(fd, &st) != nil {
		return false
	}
	f := t.files[IDOf(&st)]
	return f.protects(offset)
}

// Write lets the caller change a regular file from an offset on, or cut it there. If
// that is within the old content, it copies all of that, once. fd may be open with
// O_PATH. name is empty if the file has been removed.
func (t *Txn) Write(name string, fd int, offset int64) error {
	return t.onFile(name, fd, func(r Record, st *unix.Stat_t, f *fileState) error {
		if !f.own && !f.sized {
			attrs, err := readAttrs(fd, st)
			if err != nil {
				return err
			}
			if err := t.record(Record{Op: Appended, Name: r.Name, Saved: r.Saved, Size: st.Size, Attrs: attrs, Inode: st.Ino}); err != nil {
				return err
			}
			f.sized, f.attributed, f.size, f.modified = true, true, st.Size, st.Mtim.Nano()
		}
		if f.protects(offset) {
			return nil
		}
		// The step's parent may have the file open, and must go on with the same one.
		r.InPlace = t.step != 0 || r.Name == ""
		old := *st
		old.Size, old.Mtim = f.size, unix.NsecToTimespec(f.modified)
		err := t.saveCopy(context.Background(), r, fd, &old)
		f.copied = err == nil
		return err
	})
}

// Snapshot makes a rollback put back what a name has now, a regular file or nothing,
// whatever is done to it meanwhile. It copies the file, unless ctx ends first.
func (t *Txn) Snapshot(ctx context.Context, name string, umask uint32) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.at(name, func(at *target) error {
		r := Record{Op: Created, Name: name, Snapshot: &Snapshot{Directory: at.parent.Ino, Umask: umask}}
		if at.st == nil {
			return t.record(r)
		}
		fd, err := at.open(unix.O_PATH)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		var st unix.Stat_t
		if err := unix.Fstat(fd, &st); err != nil {
			return err
		} else if !isRegular(&st) {
			return fault.New(unix.EINVAL, "it is not a regular file")
		}
		r.Inode, r.Snapshot.Changed = st.Ino, st.Ctim.Nano()
		return t.saveCopy(ctx, r, fd, &st)
	})
}

// saveCopy durably copies an open file, with the size and times in st, and journals that.
func (t *Txn) saveCopy(ctx context.Context, r Record, fd int, st *unix.Stat_t) error {
	if r.Name == "" {
		return t.saveCopyNear(ctx, r, fd, st, t.dir)
	}
	return t.at(r.Name, func(at *target) error {
		if err := t.noteListing(at); err != nil { // renaming the copy back will change its directory
			return err
		}
		r.Reach = t.reachOf(r.Name)
		return t.saveCopyNear(ctx, r, fd, st, at.dir)
	})
}

func (t *Txn) saveCopyNear(ctx context.Context, r Record, fd int, st *unix.Stat_t, dir int) error {
	from, err := reopen(fd, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer from.Close()
	temp, slot := t.slot(len(t.records), tempSuffix), t.slot(len(t.records), oldSuffix)
	err = t.journal.versions.WithRoomFor(st.Uid, st.Blocks*512, func() error {
		_ = temp.remove() // an earlier attempt may have left it
		to, twin, err := t.newTwin(temp, dir, fd, st, t.copier(&r))
		if err != nil {
			return err
		}
		defer to.Close()
		r.Op, r.Size, r.InPlace = Updated, st.Size, r.InPlace || !twin
		r.Sum, err = t.fill(ctx, to, from, st)
		return err
	})
	if err == nil {
		err = cmp.Or(temp.renameTo(slot), t.order())
	}
	if err == nil {
		err = t.record(r)
	}
	// Data does not wait for metadata, so the change could reach the disk before its record.
	if err == nil && !t.header.Final {
		return t.log.flush()
	} else if err != nil {
		_, _ = temp.remove(), slot.remove() // or else End will
	}
	return err
}

// copier returns whose privileges a copy may keep. A snapshot is put back with no record
// of the attributes, so it loses the set-id bits that a write by the user would clear.
func (t *shared) copier(r *Record) store.User {
	if r.Snapshot != nil {
		return t.header.User
	}
	return store.User{}
}

// fill makes a saved copy complete and durable, and returns its checksum.
func (t *shared) fill(ctx context.Context, to, from *os.File, st *unix.Stat_t) (*uint32, error) {
	var made unix.Stat_t
	fd := int(to.Fd())
	if err := unix.Fstat(fd, &made); err != nil {
		return nil, err
	}
	if err := store.CopyContent(to, from, func() error { return cmp.Or(context.Cause(ctx), t.goesOn()) }); err != nil {
		return nil, withoutPath(err)
	}
	t.journal.crashPoint()
	if err := unix.Ftruncate(fd, st.Size); err != nil {
		return nil, err
	}
	sum, err := checksum(to, st.Size)
	attrs := attrsOf(st)
	attrs.Mode = made.Mode & 0o7777 // writing it may have cleared set-id bits
	if err := cmp.Or(err, attrs.applyMode(fd), attrs.applyTimes(fd)); err != nil {
		return &sum, err
	}
	return &sum, unix.Fsync(fd)
}

// withoutPath drops the name of a private file from an error, and leaves others as they are.
func withoutPath(err error) error {
	if _, ok := err.(*fault.Error); ok { //nolint:errorlint // a wrapped one has a path before it
		return err
	}
	return bare(err)
}

// checksum is the CRC-32 of a small file, and otherwise of blocks spread evenly over it.
// To read it all would cost far more than a reflink does.
func checksum(f *os.File, size int64) (uint32, error) {
	const blocks, blockSize = 64, 64 << 10
	sum, buffer := crc32.NewIEEE(), make([]byte, min(size+1, blockSize))
	for i := int64(0); i < blocks && i*blockSize < size; i++ {
		at := max(i*blockSize, (size-blockSize)/(blocks-1)*i)
		if _, err := io.CopyBuffer(sum, io.NewSectionReader(f, at, blockSize), buffer); err != nil {
			return 0, bare(err)
		}
	}
	return sum.Sum32(), nil
}

// newTwin makes an empty file in a slot. twin reports whether it could stand in for the
// file that fd has open in the directory dir: it has the same owner and attributes, it
// can be renamed there, and the file has no other name.
func (t *shared) newTwin(slot place, dir, fd int, st *unix.Stat_t, by store.User) (file *os.File, twin bool, err error) {
	// A file that is made in the directory is in its project, and so can go back there.
	made, err := unix.Openat(dir, ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	twin = err == nil && t.acrossProjects(func() error { return slot.link(made) }) == nil
	if err == nil && !twin {
		_ = unix.Close(made)
	}
	if !twin {
		twin = err == unix.EOPNOTSUPP && sameMount(dir, t.dir) &&
			unix.Faccessat2(dir, "", unix.W_OK|unix.X_OK, unix.AT_EACCESS|unix.AT_EMPTY_PATH) == nil
		made, err = slot.open(unix.O_RDWR | unix.O_CREAT | unix.O_EXCL)
		if err != nil {
			return nil, false, err
		}
	}
	twin = store.CopyMetadata(by, made, fd) == nil && twin && st.Nlink == 1 && sameMount(fd, dir)
	return os.NewFile(uintptr(made), slot.base), twin, nil
}

func sameMount(a, b int) bool {
	var first, second unix.Statx_t
	return unix.Statx(a, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &first) == nil &&
		unix.Statx(b, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &second) == nil &&
		first.Mnt_id == second.Mnt_id && first.Dev_minor == second.Dev_minor
}

// Empty empties an open file without copying it: it moves the file aside, and puts an
// empty twin in its place. It returns that, opened with flags, for the caller to close.
// If it returns -1 and no error, use Write and truncate the file instead.
func (t *Txn) Empty(name string, fd, flags int) (fresh int, err error) {
	fresh = -1
	if name == "" {
		return fresh, nil
	}
	err = t.changeName(name, func(at *target) error {
		var st unix.Stat_t
		if err := unix.Fstat(fd, &st); err != nil || at.st == nil || IDOf(at.st) != IDOf(&st) || st.Size == 0 || st.Nlink != 1 {
			return err
		}
		if f := t.files[IDOf(&st)]; f.protects(0) {
			return nil
		}
		if err := t.noteListing(at); err != nil {
			return err
		}
		fresh, err = t.empty(at, fd, flags)
		return err
	})
	return fresh, err
}

func (t *Txn) empty(at *target, fd, flags int) (fresh int, err error) {
	stage := t.slot(len(t.records), tempSuffix)
	var file *os.File
	var twin bool
	err = t.withRoom(func() (err error) {
		file, twin, err = t.newTwin(stage, at.dir, fd, at.st, store.User{})
		return err
	})
	if err != nil {
		return -1, err
	}
	defer file.Close()
	fresh, err = stage.open(flags) // this fails if the mode has changed since the file was opened
	if err != nil || !twin {
		_ = unix.Close(fresh)
		return -1, stage.remove()
	}
	_ = os.Chtimes(store.FDPath(fresh), time.Unix(at.st.Atim.Unix()), time.Time{}) // no one relies on an atime
	err = t.replace(Record{Op: Replaced, Emptied: true}, at, stage)
	if err != nil {
		_ = unix.Close(fresh)
		fresh = -1
	}
	if err == unix.EXDEV && t.doomed == nil {
		err = nil
	}
	return fresh, err
}
