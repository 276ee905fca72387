package registry

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"dsfs/internal/common/fault"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// A stateFile is one open of wire.StateFile.
type stateFile struct {
	r    *registry
	user vfile.Caller
	slot *handover.Slot

	mu       sync.Mutex
	requests jsonl.Decoder[wire.StateRequest]
	stateRecord
	// redone is set while a write is one that the last daemon had begun.
	redone bool
}

func newStateFile(r *registry, user vfile.Caller, slot *handover.Slot) *stateFile {
	f := &stateFile{r: r, user: user, slot: slot}
	_ = slot.Load(&f.stateRecord) // there is none before the first write
	f.Files.claim(slot.Memory())
	f.requests.Limit, f.requests.Unfinished = 8*wire.MaxStateValue, slices.Clone(f.Unfinished)
	return f
}

func (*stateFile) Stream() {}

func (f *stateFile) Write(call vfile.Call, p []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.redone = vfile.Redone(call)
	err := f.requests.Feed(p, func(request wire.StateRequest) error {
		if old := f.Files; len(old) > 0 {
			f.Files = nil
			f.slot.Save(f.stateRecord)
			old.close()
		}
		reply, err := f.answer(request)
		reply.Error = fault.From(err)
		f.Reply, f.NoteAt = jsonl.Line(reply), nil
		return nil
	})
	f.Unfinished = f.requests.Unfinished
	if err != nil {
		f.slot.Save(f.stateRecord)
		return err
	}
	vfile.Commit(call, nil, f.slot.Put(f.stateRecord))
	return nil
}

func (f *stateFile) answer(request wire.StateRequest) (reply wire.StateReply, err error) {
	if len(request.Key) > 64 || strings.Trim(request.Key, "0123456789abcdef") != "" || len(request.Value) > wire.MaxStateValue {
		return reply, syscall.EINVAL
	}
	switch request.Op {
	case wire.JoinShare, wire.GetRecord, wire.PutRecord, wire.ForgetShare:
		reply.Value, err = f.answerShare(request)
		return reply, err
	case wire.KeepPartial, wire.NotePartial, wire.FetchPartial, wire.DropPartial:
		return f.answerPartial(request)
	}
	return reply, syscall.EINVAL
}

func (f *stateFile) Read(call vfile.Call, p []byte, _ int64) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.Reply) > 0 {
		n = copy(p, f.Reply)
		f.Reply = f.Reply[n:]
	} else {
		n, err = f.Files.read(p)
	}
	if err == nil {
		vfile.Commit(call, p[:n], f.slot.Put(f.stateRecord))
	}
	return n, err
}

func (f *stateFile) Close() {
	f.slot.Delete()
	f.Files.close()
}

// giveToUser makes what a user has stored count against their disk quota. Only
// a root daemon can, and any other stores it as its own.
func (f *stateFile) giveToUser(root *os.Root, name string) {
	if int(f.user.UID) != os.Geteuid() {
		_ = root.Lchown(name, int(f.user.UID), int(f.user.GID))
	}
}

// expire removes the entries of a directory that have not changed for life, and
// returns how many are left.
func expire(root *os.Root, dir string, life time.Duration) (left int) {
	entries, _ := fs.ReadDir(root.FS(), dir) // what cannot be read or removed stays for next time
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || time.Since(info.ModTime()) < life || root.RemoveAll(path.Join(dir, entry.Name())) != nil {
			left++
		}
	}
	return left
}

// expireAll is expire for the directory of each user in dir.
func expireAll(root *os.Root, dir string, life time.Duration) {
	users, _ := fs.ReadDir(root.FS(), dir) // it need not exist
	for _, user := range users {
		expire(root, path.Join(dir, user.Name()), life)
	}
}

// expireDaily removes old shares and partial outputs, at most once a day. It also
// removes those of systems that have left the sysplex.
func (r *registry) expireDaily() {
	if r.State == nil || time.Since(r.expired) < 24*time.Hour {
		return
	}
	r.expired = time.Now()
	go func() {
		expireAll(r.State, sharesDir, shareLife)
		for _, dir := range resumeDirs(r.State) {
			expireAll(r.State, path.Join(dir, partialsDir), partialLife)
		}
	}()
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// withDir calls use on an open directory.
func withDir(root *os.Root, name string, use func(*os.File) error) error {
	dir, err := root.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(dir)
}
