package whole

import (
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

const (
	// failedDir, in the private directory, has a directory for each writer's uid.
	failedDir = "failed"
	// stampLayout starts the name of a kept file, so that names sort by age.
	stampLayout = "20060102T150405.000000Z"
	// expiryInterval is how often old files are looked for.
	expiryInterval = time.Hour
)

// limits bound what is kept. The oldest files go first.
type limits struct {
	age   time.Duration
	files int
	// each is how much of one write is kept, and total how much of all, in bytes.
	each, total int64
}

var defaultLimits = limits{age: 7 * 24 * time.Hour, files: 1000, each: 256 << 20, total: 1 << 30}

// Failed keeps what undone writes had written, for their writers to look at.
// Keeping is a courtesy: an error in it never stops an undo.
type Failed struct {
	private *os.Root
	limits  limits
	// pruning keeps two passes from both removing files to make the same room.
	pruning sync.Mutex
}

func newFailed(private *os.Root, l limits) *Failed { return &Failed{private: private, limits: l} }

// A keptFile is one file of Failed.
type keptFile struct {
	uid  uint32
	name string
	info fs.FileInfo
}

func (k keptFile) path() string {
	return path.Join(failedDir, strconv.FormatUint(uint64(k.uid), 10), k.name)
}

// reserve returns the place for a dataset's failed content.
func (f *Failed) reserve(dataset string, uid uint32) (keptFile, error) {
	const longest = unix.NAME_MAX - len(stampLayout) - 1
	escaped := url.PathEscape(dataset)
	k := keptFile{uid: uid, name: time.Now().UTC().Format(stampLayout) + "-" + escaped[max(0, len(escaped)-longest):]}
	return k, f.private.MkdirAll(path.Dir(k.path()), 0o700)
}

// link keeps a file that is about to lose its only name. Call adopt once it has.
func (f *Failed) link(file *os.File, dataset string, uid uint32) (adopt func()) {
	var st unix.Stat_t
	if unix.Fstat(int(file.Fd()), &st) != nil || st.Size == 0 {
		return func() {}
	}
	k, err := f.reserve(dataset, uid)
	var dir *os.File
	if err == nil {
		dir, err = f.private.Open(path.Dir(k.path()))
	}
	if err == nil {
		defer dir.Close()
		if st.Nlink != 1 {
			err = unix.EMLINK // adopting it would change someone else's file
		} else {
			err = unix.Linkat(unix.AT_FDCWD, store.FDPath(int(file.Fd())), int(dir.Fd()), k.name, unix.AT_SYMLINK_FOLLOW)
		}
	}
	if err != nil {
		return func() { f.copy(file, 0, dataset, uid) }
	}
	return func() {
		name := store.FDPath(int(file.Fd()))
		if unix.Chmod(name, 0o600) != nil || st.Size > f.limits.each && unix.Truncate(name, f.limits.each) != nil {
			_ = f.private.Remove(k.path())
		}
		f.prune()
	}
}

// copy keeps what a file has from an offset on.
func (f *Failed) copy(file *os.File, offset int64, dataset string, uid uint32) {
	k, err := f.reserve(dataset, uid)
	if err != nil {
		return
	}
	kept, err := f.private.OpenFile(k.path(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return
	}
	n, err := io.Copy(kept, io.NewSectionReader(file, offset, f.limits.each))
	if errors.Join(err, kept.Close()) != nil || n == 0 {
		_ = f.private.Remove(k.path())
	}
	f.prune()
}

// list returns the kept files of the users whom wanted accepts, oldest first.
func (f *Failed) list(wanted func(uid uint32) bool) []keptFile {
	var all []keptFile
	users, _ := fs.ReadDir(f.private.FS(), failedDir) // there may be none yet
	for _, user := range users {
		uid, err := strconv.ParseUint(user.Name(), 10, 32)
		if err != nil || !wanted(uint32(uid)) {
			continue
		}
		files, _ := fs.ReadDir(f.private.FS(), path.Join(failedDir, user.Name()))
		for _, file := range files {
			k := keptFile{uid: uint32(uid), name: file.Name()}
			k.info, err = f.private.Lstat(k.path())
			if err == nil {
				all = append(all, k)
			}
		}
	}
	slices.SortFunc(all, func(a, b keptFile) int { return strings.Compare(a.name, b.name) })
	return all
}

// prune removes what is past the limits.
func (f *Failed) prune() {
	f.pruning.Lock()
	defer f.pruning.Unlock()
	oldest := time.Now().Add(-f.limits.age).UTC().Format(stampLayout)
	files, bytes := 0, int64(0)
	for _, k := range slices.Backward(f.list(func(uint32) bool { return true })) {
		files, bytes = files+1, bytes+k.info.Size()
		if k.name < oldest || files > f.limits.files || bytes > f.limits.total {
			_ = f.private.Remove(k.path()) // another host may have been first
		}
	}
}

// Expire removes old files, now and from time to time, until stop is closed.
func (f *Failed) Expire(stop <-chan struct{}) {
	for {
		f.prune()
		select {
		case <-stop:
			return
		case <-time.After(expiryInterval):
		}
	}
}
