package registry

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"sync"
	"syscall"

	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// A journalReader reads one user's journals, those of other systems too, so that a map
// can be resumed on any host. After it has reported the end, it goes on with the
// entries that have been added since.
type journalReader struct {
	state *os.Root
	uid   uint32
	slot  *handover.Slot

	mu sync.Mutex
	// Reading is cleared once the end has been reported.
	journalReaderRecord
}

func (j *journals) reader(uid uint32, slot *handover.Slot) *journalReader {
	r := &journalReader{state: j.state, uid: uid, slot: slot}
	_ = slot.Load(&r.journalReaderRecord) // there is none before the first read
	r.Files.claim(slot.Memory())
	return r
}

func (*journalReader) Stream()                        {}
func (*journalReader) Write(vfile.Call, []byte) error { return syscall.EBADF }

func (r *journalReader) Read(call vfile.Call, p []byte, _ int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.Reading {
		if err := r.look(); err != nil {
			return 0, err
		}
	}
	n, err := r.Files.read(p)
	if err != nil {
		return 0, err
	}
	r.Reading = n > 0
	vfile.Commit(call, p[:n], r.slot.Put(r.journalReaderRecord))
	return n, nil
}

// look finds the entries that are new. It opens each file afresh, since only then does
// a client of NFS see all that another host has written. A file is known by its inode,
// since a rotation renames it.
func (r *journalReader) look() error {
	var files sections
	for _, name := range r.names() {
		f, err := openSection(r.state, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			files.close()
			return err
		}
		for _, known := range slices.Concat(r.Files, files) {
			if f.Device == known.Device && f.Inode == known.Inode {
				f.From = known.To
			}
		}
		f.To = max(f.To-f.To%wire.EntrySize, f.From)
		files = append(files, f)
	}
	old := r.Files
	r.Files, r.Reading = files, true
	r.slot.Save(r.journalReaderRecord)
	old.close()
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

func (r *journalReader) Close() {
	r.slot.Delete()
	r.Files.close()
}
