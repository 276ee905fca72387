package fs

import (
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/stuck"
	"dsfs/internal/daemon/store"
)

// accessACL is the extended attribute that the kernel reads to judge a caller.
const accessACL = "system.posix_acl_access"

// rootPermissions is what the kernel needs to let a caller pass through the root.
type rootPermissions struct {
	st  unix.Stat_t
	acl []byte
}

// A rootCache answers for the root when the backing filesystem does not. Every
// path to .ctl/ starts there, and .ctl/ must work when the storage is stuck.
type rootCache struct {
	// fd is an O_PATH descriptor of the backing directory.
	fd int
	// remote is set if a server answers for it. A local fstat never waits for the disk.
	remote bool
	// storage has one key, since any question that is stuck means that all would be.
	storage stuck.Guard[struct{}]

	mu   sync.Mutex
	last rootPermissions
	// rights has the backing filesystem's last judgement of each user, if it is asked for any.
	rights map[uint32]uint32
}

func (r *rootCache) stat() (st unix.Stat_t, err error) {
	if !r.remote {
		err = unix.Fstat(r.fd, &st)
		return st, err
	}
	p, err := r.refresh(r.readStat)
	return p.st, err
}

// acl returns the root's ACL, which is empty if it has none.
func (r *rootCache) acl() ([]byte, error) {
	p, err := r.refresh(r.readACL)
	return p.acl, err
}

// aclFor is callersACL for the root. If the storage is stuck, the mode speaks for
// a user who has not been here before.
func (r *rootCache) aclFor(user store.User) ([]byte, error) {
	p, err := r.refresh(func() error {
		rights, err := rightsOf(user, r.fd)
		if err != nil {
			return err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.rights == nil {
			r.rights = map[uint32]uint32{}
		}
		r.rights[user.UID] = rights
		return nil
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	if rights, known := r.rights[user.UID]; known {
		return aclGiving(user, rights, &p.st), err
	}
	return nil, err
}

func (r *rootCache) readStat() error {
	var st unix.Stat_t
	if err := unix.Fstat(r.fd, &st); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last.st = st
	return nil
}

func (r *rootCache) readACL() error {
	acl := make([]byte, unix.Getpagesize()) // the kernel takes no more from FUSE
	n, err := unix.Getxattr(store.FDPath(r.fd), accessACL, acl)
	if err != nil && err != unix.ENODATA && err != unix.EOPNOTSUPP {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last.acl = acl[:max(n, 0)]
	return nil
}

// refresh runs read, unless the storage is stuck, and returns what is then known.
func (r *rootCache) refresh(read func() error) (rootPermissions, error) {
	_, err := stuck.Ask(&r.storage, struct{}{}, func() (struct{}, error) { return struct{}{}, read() })
	if err == unix.ETIMEDOUT {
		err = nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last, err
}
