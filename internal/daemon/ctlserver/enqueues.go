package ctlserver

import (
	"net/url"
	"slices"
	"syscall"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/vfile"
)

// enqueues is enq/SCOPE/QNAME/RNAME. Every valid name exists, so none is listed
// below the scopes, and opening one never has to create it.
type enqueues struct{ Options }

// named reads a path. Its missing parts are filled in with valid ones.
func (e enqueues) named(path []string) (*ctl.Named, error) {
	names := []string{"system", "Q", "r"}
	for i, part := range path {
		var err error
		names[i], err = url.PathUnescape(part)
		if err != nil {
			return nil, syscall.EINVAL
		}
	}
	if _, err := enq.ParseScope(names[0]); err != nil {
		return nil, syscall.ENOENT
	}
	if _, err := e.Locks.Named(names[0], names[1], names[2]); err != nil {
		if names[1] == enq.DatasetQName || names[1][0] == 0 {
			return nil, syscall.EINVAL
		}
		return nil, syscall.ENAMETOOLONG
	}
	return &ctl.Named{Scope: names[0], QName: ctl.Text(names[1]), RName: ctl.Text(names[2])}, nil
}

func (e enqueues) Stat(_ vfile.Caller, path []string) (vfile.Info, error) {
	const depth = 3
	_, err := e.named(path)
	self := info(directoryMode)
	if len(path) == depth {
		self.Mode = 0o666
	}
	self.Static = true
	return self, err
}

func (enqueues) List(_ vfile.Caller, path []string) ([]vfile.Info, error) {
	var scopes []vfile.Info
	if len(path) == 0 {
		for _, scope := range []enq.Scope{enq.Step, enq.System, enq.Systems} {
			scopes = append(scopes, vfile.Info{Name: scope.String(), Mode: directoryMode})
		}
	}
	return scopes, nil
}

func (e enqueues) Open(call vfile.Call, path []string, flags int) (vfile.File, error) {
	hold, err := e.hold(call, path, flags)
	if err != nil {
		return nil, err
	}
	hold.Opened(vfile.Inode(slices.Concat([]string{"enq"}, path)), flags)
	vfile.SlotOf(call).Save(enqueueRecord{hold.Token()})
	return heldFile{vfile.Snapshot(hold.Token() + "\n"), hold}, nil
}

func (e enqueues) hold(call vfile.Call, path []string, flags int) (*locks.Hold, error) {
	if slot := vfile.SlotOf(call); slot.Resumed() {
		var r enqueueRecord
		if err := slot.Load(&r); err != nil {
			return nil, err
		}
		if hold := e.Locks.Resume(r.Token); hold != nil {
			return hold, nil
		}
		return nil, handover.ErrNoState
	}
	named, err := e.named(path)
	if err != nil {
		return nil, err
	}
	named.Shared = !writes(flags)
	claims, err := e.Jobs.Claims(call.Caller().User(), &ctl.JobSpec{Enqueue: named})
	if err != nil {
		return nil, err
	}
	return e.Locks.Obtain(call, locks.Request{
		Kind: locks.Open, Party: e.Locks.Describe(call.Caller()), Claims: claims, Named: true,
		Policy: locks.Policy{NoWait: flags&syscall.O_NONBLOCK != 0},
	})
}

// A heldFile reads as its token.
type heldFile struct {
	vfile.Snapshot
	hold *locks.Hold
}

// Read is how a holder can learn that its host has lost the enqueue.
func (f heldFile) Read(call vfile.Call, p []byte, off int64) (int, error) {
	if err := f.hold.Check(); err != nil {
		return 0, err
	}
	return f.Snapshot.Read(call, p, off)
}

func (f heldFile) Close() { f.hold.Release() }
