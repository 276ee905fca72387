package registry

import (
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/vfile"
)

// queueFiles are the files in a queue's directory.
var queueFiles = []vfile.Info{
	{Name: "ctl", Mode: 0o200},
	{Name: "items.json", Mode: 0o400},
	{Name: "status", Mode: 0o400},
	{Name: "status.json", Mode: 0o400},
}

var (
	batchFile = strings.TrimPrefix(ctl.BatchFile, wire.Dir+"/")
	// hiddenFiles are those that dsfs's own commands use. They are not listed.
	hiddenFiles = []string{wire.Socket, wire.StateFile, wire.JournalFile, batchFile}
	// descriptors is how many an open keeps: a journal and its old one, or a partial output and its notes.
	descriptors = map[string]int{wire.JournalFile: 2, wire.StateFile: 2}
)

// lookup is find, with the registry locked and another user's queue unseen.
func (r *registry) lookup(c vfile.Caller, name string) (*queue, error) {
	r.lock()
	defer r.unlock()
	q, err := r.find(c, name)
	if err != nil {
		return nil, syscall.ENOENT
	}
	return q, nil
}

func (r *registry) Stat(c vfile.Caller, path []string) (vfile.Info, error) {
	if len(path) == 0 {
		return vfile.Info{Name: wire.Dir, Mode: fs.ModeDir | 0o555}, nil
	}
	if len(path) == 1 && slices.Contains(hiddenFiles, path[0]) {
		return vfile.Info{Name: path[0], Mode: 0o666, Descriptors: descriptors[path[0]]}, nil
	}
	q, err := r.lookup(c, path[0])
	if err != nil {
		return vfile.Info{}, err
	}
	info := vfile.Info{Name: q.name, Mode: fs.ModeDir | 0o500}
	if len(path) > 1 {
		i := slices.IndexFunc(queueFiles, func(file vfile.Info) bool { return file.Name == path[1] })
		if i < 0 || len(path) > 2 {
			return vfile.Info{}, syscall.ENOENT
		}
		info = queueFiles[i]
	}
	info.UID, info.GID = q.user.UID, q.user.GID
	return info, nil
}

func (r *registry) List(c vfile.Caller, path []string) ([]vfile.Info, error) {
	if len(path) > 0 {
		if _, err := r.lookup(c, path[0]); err != nil {
			return nil, err
		}
		return slices.Clone(queueFiles), nil
	}
	r.lock()
	defer r.unlock()
	var entries []vfile.Info
	for _, name := range r.queuesOf(func(q *queue) bool { return c.May(q.user.UID) }) {
		entries = append(entries, vfile.Info{Name: name, Mode: fs.ModeDir | 0o500})
	}
	return entries, nil
}

func (r *registry) Open(call vfile.Call, path []string, flags int) (vfile.File, error) {
	user, access, slot := call.Caller(), flags&syscall.O_ACCMODE, vfile.SlotOf(call)
	if slot.Resumed() && len(path) > 1 {
		return r.resume(call, path[1])
	}
	info, err := r.Stat(user, path)
	switch {
	case err != nil:
		return nil, err
	case info.Mode.IsDir():
		return nil, syscall.EISDIR
	case info.Name == wire.Socket && slot.Resumed():
		return r.resumeSocket(user, slot)
	case info.Name == wire.Socket:
		return newSocket(r, user, slot), nil
	case info.Name == batchFile:
		return r.OpenBatch(call), nil
	case info.Name == wire.StateFile:
		return newStateFile(r, user, slot), nil
	case info.Name == wire.JournalFile && access == syscall.O_RDONLY:
		return r.journals.reader(user.UID, slot), nil
	case info.Name == wire.JournalFile:
		return r.journals.writer(user.UID), nil
	case (info.Name == "ctl") == (access == syscall.O_RDONLY):
		return nil, syscall.EACCES // the kernel lets root past the mode
	}
	q, err := r.lookup(user, path[0])
	if err != nil {
		return nil, err
	}
	switch info.Name {
	case "ctl":
		slot.Save(queueRef{q.name, q.id})
		return control{r, q}, nil
	case "items.json":
		return r.items(call, q)
	}
	return vfile.OpenSnapshot(call, func() (vfile.Snapshot, error) { return r.status(call, q, info.Name == "status.json") })
}
