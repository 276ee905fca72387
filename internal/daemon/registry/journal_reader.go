package registry

import (
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"sync"
	"syscall"

	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/vfile"
)

// A journalReader reads one user's journals, those of other systems too, so that a map
// can be resumed on any host. After it has reported the end, it goes on with the
// entries that have been added since.
type journalReader struct {
	state *os.Root
	uid   uint32

	mu    sync.Mutex
	files []*journalFile
	// unread is nil once the end has been reported.
	unread io.Reader
}

// A journalFile is known by its inode, since a rotation renames it. Keeping it open
// keeps that number from being used again.
type journalFile struct {
	file *os.File
	info fs.FileInfo
	// read is how much of it has been given to unread.
	read int64
}

func (j *journals) reader(uid uint32) *journalReader { return &journalReader{state: j.state, uid: uid} }

func (*journalReader) Stream()                        {}
func (*journalReader) Write(vfile.Call, []byte) error { return syscall.EBADF }

func (r *journalReader) Read(_ vfile.Call, p []byte, _ int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unread == nil {
		if err := r.look(); err != nil {
			return 0, err
		}
	}
	n, err := r.unread.Read(p)
	if err != io.EOF {
		return n, err
	}
	if n == 0 {
		r.unread = nil
	}
	return n, nil
}

// look finds the entries that are new. It opens each file afresh, since only then does
// a client of NFS see all that another host has written.
func (r *journalReader) look() error {
	var files []*journalFile
	for _, name := range r.names() {
		f, err := openJournal(r.state, name)
		if ignoreMissing(err) != nil {
			closeJournals(files)
			return err
		} else if err == nil {
			files = append(files, f)
		}
	}
	var parts []io.Reader
	for i, f := range files {
		for _, known := range slices.Concat(r.files, files[:i]) {
			if os.SameFile(f.info, known.info) {
				f.read = known.read
			}
		}
		if end := f.info.Size() - f.info.Size()%wire.EntrySize; end > f.read {
			parts = append(parts, io.NewSectionReader(f.file, f.read, end-f.read))
			f.read = end
		}
	}
	closeJournals(r.files)
	r.files, r.unread = files, io.MultiReader(parts...)
	return nil
}

// names returns the names that the user's journals may have. Each comes before its old
// one, so that a rotation between the two opens hides neither.
func (r *journalReader) names() (names []string) {
	for _, dir := range resumeDirs(r.state) {
		_ = withDir(r.state, dir, refresh) // if this fails, so does the open
		name := path.Join(dir, journalName(r.uid))
		names = append(names, name, name+".old")
	}
	return names
}

// resumeDirs returns each system's resume directory.
func resumeDirs(state *os.Root) (all []string) {
	for _, pattern := range []string{"local", "systems/*"} {
		dirs, _ := fs.Glob(state.FS(), path.Join(pattern, "resume")) // the pattern is valid
		all = append(all, dirs...)
	}
	return all
}

func openJournal(state *os.Root, name string) (*journalFile, error) {
	file, err := state.Open(name)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return &journalFile{file: file, info: info}, nil
}

func closeJournals(files []*journalFile) {
	for _, f := range files {
		_ = f.file.Close() // it was only read
	}
}

func (r *journalReader) Close() { closeJournals(r.files) }
