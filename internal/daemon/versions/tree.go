package versions

import (
	"cmp"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// Tree returns .ctl/versions/, in which each version is PATH/ID. A user finds only the
// versions that the user may read, and the directories that lead to those.
func (s *Store) Tree() vfile.Tree { return versionTree{s} }

type versionTree struct{ *Store }

func directory(static bool) vfile.Info {
	return vfile.Info{Mode: fs.ModeDir | 0o555, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Static: static}
}

func datasetAt(elements []string) string { return cmp.Or(strings.Join(elements, "/"), ".") }

// readableVersion returns a version, if it has content that the user may read.
func (s *Store) readableVersion(u store.User, name, id string) (Version, error) {
	parsed, err := ParseID(id)
	if err != nil || parsed.String() != id || dataset.CheckName(name) != nil {
		return Version{}, unix.ENOENT
	}
	v, err := s.Find(name, parsed)
	if err == nil && (v.Why == Absent || !s.MayRead(u, v)) {
		return Version{}, unix.ENOENT
	}
	return v, err
}

func (t versionTree) at(u store.User, elements []string) (Version, error) {
	last := len(elements) - 1
	return t.readableVersion(u, datasetAt(elements[:last]), elements[last])
}

// shows reports whether a dataset, or one below it, has a version that may passes.
func (t versionTree) shows(u store.User, name string, may func(store.User, Version) bool) (bool, error) {
	for v, err := range t.Beneath(name) {
		if err != nil || v.Why != Absent && may(u, v) {
			return err == nil, err
		}
	}
	return false, nil
}

func (t versionTree) Stat(c vfile.Caller, elements []string) (vfile.Info, error) {
	if len(elements) == 0 {
		return directory(true), nil
	}
	u := c.User()
	v, err := t.at(u, elements)
	if err == nil {
		return t.describe(c, v)
	}
	shown, err := t.shows(u, datasetAt(elements), t.MayRead)
	if !shown {
		return vfile.Info{}, cmp.Or[error](err, unix.ENOENT)
	}
	return directory(false), nil
}

func (t versionTree) List(c vfile.Caller, elements []string) ([]vfile.Info, error) {
	u, name := c.User(), datasetAt(elements)
	t.refresh(name)
	var infos []vfile.Info
	for entry, err := range t.entries(name) {
		if err != nil {
			return nil, err
		}
		if entry.IsDir() {
			if shown, _ := t.shows(u, path.Join(name, entry.Name()), t.MayList); shown {
				infos = append(infos, vfile.Info{Name: entry.Name(), Mode: fs.ModeDir})
			}
		} else if v, ok := parseVersion(name, entry.Name()); ok && v.Why != Absent && t.MayRead(u, v) {
			infos = append(infos, vfile.Info{Name: v.ID.String(), Mode: entry.Type()})
		}
	}
	slices.SortFunc(infos, func(a, b vfile.Info) int { return strings.Compare(a.Name, b.Name) })
	return infos, nil
}

func (t versionTree) Open(call vfile.Call, elements []string, flags int) (vfile.File, error) {
	if slot := vfile.SlotOf(call); slot.Resumed() {
		return resumeReader(slot)
	}
	v, err := t.at(call.Caller().User(), elements)
	if err != nil {
		return nil, err
	}
	return t.serve(call, v, flags)
}

// describe shows a version as the caller's, since an ACL may be what lets the caller
// read it. Its mode keeps a copy of a private file private.
func (s *Store) describe(c vfile.Caller, v Version) (vfile.Info, error) {
	file, err := s.OpenContent(v, unix.O_PATH)
	if err != nil {
		return vfile.Info{}, err
	}
	defer file.Close()
	var st unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &st); err != nil {
		return vfile.Info{}, err
	}
	info := vfile.Info{
		Mode: fs.FileMode(st.Mode&0o555 | 0o400), UID: c.UID, GID: st.Gid,
		Size: st.Size, ModTime: time.Unix(st.Mtim.Unix()), Inode: st.Ino,
	}
	if st.Mode&unix.S_IFMT == unix.S_IFLNK {
		info.Mode = fs.ModeSymlink | fs.ModePerm
		info.Target, err = ReadLink(int(file.Fd()))
	}
	return info, err
}

func (s *Store) serve(call vfile.Call, v Version, flags int) (vfile.File, error) {
	if flags&(unix.O_ACCMODE|unix.O_TRUNC) != unix.O_RDONLY {
		return nil, unix.EROFS
	}
	file, err := s.OpenContent(v, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	slot := vfile.SlotOf(call)
	slot.Save(readerRecord{int(file.Fd())})
	return reader{file, slot}, nil
}

type reader struct {
	file *os.File
	slot *handover.Slot
}

// A readerRecord lets the daemon's successor go on reading a version, even one that has been thinned out.
type readerRecord struct{ FD int }

func (readerRecord) RecordKind() handover.Kind { return "vers" }

func resumeReader(slot *handover.Slot) (vfile.File, error) {
	var r readerRecord
	if err := slot.Load(&r); err != nil {
		return nil, err
	}
	slot.Memory().Claim(r.FD)
	return reader{os.NewFile(uintptr(r.FD), "version"), slot}, nil
}

func (r reader) Read(_ vfile.Call, p []byte, off int64) (int, error) {
	n, err := r.file.ReadAt(p, off)
	if err == io.EOF {
		return n, nil
	}
	return n, err
}

func (reader) Write(vfile.Call, []byte) error { return unix.EBADF }

func (r reader) Close() {
	r.slot.Delete()
	_ = r.file.Close()
}

// FailedTree returns .ctl/failed/, which lists the failures among the versions as
// ID-PATH. A user finds only the user's own, and only if the user may read them.
func (s *Store) FailedTree() vfile.Tree { return failedTree{s} }

type failedTree struct{ *Store }

// failedName keeps the end of a path that is too long for one name.
func failedName(v Version) string {
	const longest = unix.NAME_MAX - len(idLayout) - 1
	escaped := url.PathEscape(v.Name)
	return v.ID.String() + "-" + escaped[max(0, len(escaped)-longest):]
}

func isFailureOf(c vfile.Caller, v Version) bool {
	return v.Why == Failed && v.Size > 0 && c.May(v.UID)
}

func (t failedTree) failures(c vfile.Caller) (found []Version) {
	t.scan(t.shared(), nil)
	u := c.User()
	for _, e := range t.index.snapshot() {
		if e.why != Failed {
			continue
		}
		if v := e.version(); isFailureOf(c, v) && t.MayRead(u, v) {
			found = append(found, v)
		}
	}
	slices.SortFunc(found, func(a, b Version) int { return cmp.Compare(a.ID, b.ID) })
	return found
}

func (t failedTree) at(c vfile.Caller, file string) (Version, error) {
	if len(file) == unix.NAME_MAX { // it may have only the end of the path
		for _, v := range t.failures(c) {
			if failedName(v) == file {
				return v, nil
			}
		}
	}
	id, escaped, _ := strings.Cut(file, "-")
	name, _ := url.PathUnescape(escaped) // or else it is empty, and so not valid
	v, err := t.readableVersion(c.User(), name, id)
	if err == nil && !isFailureOf(c, v) {
		return Version{}, unix.ENOENT
	}
	return v, err
}

func (t failedTree) Stat(c vfile.Caller, elements []string) (vfile.Info, error) {
	if len(elements) == 0 {
		return directory(true), nil
	}
	v, err := t.at(c, elements[0])
	if err != nil {
		return vfile.Info{}, err
	}
	return t.describe(c, v)
}

func (t failedTree) List(c vfile.Caller, _ []string) ([]vfile.Info, error) {
	var infos []vfile.Info
	for _, v := range t.failures(c) {
		infos = append(infos, vfile.Info{Name: failedName(v)})
	}
	return infos, nil
}

func (t failedTree) Open(call vfile.Call, elements []string, flags int) (vfile.File, error) {
	if slot := vfile.SlotOf(call); slot.Resumed() {
		return resumeReader(slot)
	}
	v, err := t.at(call.Caller(), elements[0])
	if err != nil {
		return nil, err
	}
	return t.serve(call, v, flags)
}
