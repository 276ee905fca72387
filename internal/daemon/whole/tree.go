package whole

import (
	"io"
	"io/fs"
	"os"
	"strconv"
	"syscall"

	"dsfs/internal/daemon/vfile"
)

// Failed is the directory .ctl/failed/. Users see only their own writes, and root all.
var _ vfile.Tree = (*Failed)(nil)

// find returns the kept file of a name, if the caller may see it.
func (f *Failed) find(c vfile.Caller, path []string) (keptFile, error) {
	users, _ := fs.ReadDir(f.private.FS(), failedDir) // there may be none yet
	for _, user := range users {
		uid, err := strconv.ParseUint(user.Name(), 10, 32)
		k := keptFile{uid: uint32(uid), name: path[0]}
		if err == nil && c.May(k.uid) {
			k.info, err = f.private.Lstat(k.path())
			if err == nil {
				return k, nil
			}
		}
	}
	return keptFile{}, syscall.ENOENT
}

// Stat implements vfile.Tree.
func (f *Failed) Stat(c vfile.Caller, path []string) (vfile.Info, error) {
	if len(path) == 0 {
		return vfile.Info{Mode: fs.ModeDir | 0o555, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Static: true}, nil
	}
	k, err := f.find(c, path)
	if err != nil {
		return vfile.Info{}, err
	}
	st := k.info.Sys().(*syscall.Stat_t)
	return vfile.Info{Mode: 0o400, UID: k.uid, GID: st.Gid, Size: st.Size, ModTime: k.info.ModTime(), Inode: st.Ino}, nil
}

// List implements vfile.Tree.
func (f *Failed) List(c vfile.Caller, _ []string) ([]vfile.Info, error) {
	var infos []vfile.Info
	for _, k := range f.list(c.May) {
		infos = append(infos, vfile.Info{Name: k.name})
	}
	return infos, nil
}

// Open implements vfile.Tree.
func (f *Failed) Open(call vfile.Call, path []string, flags int) (vfile.File, error) {
	if flags&(syscall.O_ACCMODE|syscall.O_TRUNC) != syscall.O_RDONLY {
		return nil, syscall.EROFS
	}
	k, err := f.find(call.Caller(), path)
	if err != nil {
		return nil, err
	}
	file, err := f.private.Open(k.path())
	return keptReader{file}, err
}

type keptReader struct{ file *os.File }

func (r keptReader) Read(_ vfile.Call, p []byte, off int64) (int, error) {
	n, err := r.file.ReadAt(p, off)
	if err == io.EOF {
		err = nil
	}
	return n, err
}

func (keptReader) Write(vfile.Call, []byte) error { return syscall.EBADF }

func (r keptReader) Close() { _ = r.file.Close() }
