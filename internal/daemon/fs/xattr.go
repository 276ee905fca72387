package fs

import (
	"bytes"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/mark"
	"dsfs/internal/daemon/store"
)

// capabilities is the extended attribute that gives a program privileges.
const capabilities = "security.capability"

// isOwnAttr reports whether an extended attribute is one that only the daemon may change.
func isOwnAttr(key string) bool { return isStampAttr(key) || key == mark.Attr }

// withPath calls use with a path that leads to a node, even if it is a
// symbolic link, since the calls on attributes take no O_PATH descriptor.
func (f *fileSystem) withPath(id uint64, use func(path string) error) error {
	return f.withNode(id, func(_ *node, fd int) error { return use(store.FDPath(fd)) })
}

// withXAttr is withPath for a call on one attribute. The kernel does not check who
// may use a filesystem's own attributes, such as system.nfs4_acl, so those calls are
// made as the caller.
func (f *fileSystem) withXAttr(in *fuse.InHeader, key string, use func(path string) error) error {
	return f.withNode(in.NodeId, onXAttr(in, key, use))
}

func onXAttr(in *fuse.InHeader, key string, use func(path string) error) func(*node, int) error {
	return func(_ *node, fd int) error {
		if strings.HasPrefix(key, "system.") && !strings.HasPrefix(key, "system.posix_acl_") {
			return callerOf(in).User().Do(func() error { return use(store.FDPath(fd)) })
		}
		return use(store.FDPath(fd))
	}
}

// changeXAttr is withXAttr for a call that changes the attribute.
func (f *fileSystem) changeXAttr(interrupted <-chan struct{}, in *fuse.InHeader, key string, use func(path string) error) error {
	return f.changeAttrs(f.call(interrupted, in), in.NodeId, onXAttr(in, key, use))
}

func (f *fileSystem) GetXAttr(_ <-chan struct{}, in *fuse.InHeader, key string, value []byte) (uint32, fuse.Status) {
	size, err := f.getXAttr(in, key, value)
	if f.judgesCallers && key == accessACL && (err == unix.ENODATA || err == unix.EOPNOTSUPP) {
		var acl []byte
		acl, err = f.callersACL(callerOf(in).User(), in.NodeId)
		if err == nil {
			size, err = copyValue(value, acl)
		}
	}
	// The kernel asks for these on its own account, in the middle of an open.
	if (err == unix.ENOENT || err == unix.EOPNOTSUPP) && (strings.HasPrefix(key, "system.posix_acl_") || key == capabilities) {
		err = unix.ENODATA
	}
	return uint32(max(size, 0)), f.status(err)
}

func (f *fileSystem) getXAttr(in *fuse.InHeader, key string, value []byte) (size int, err error) {
	if in.NodeId == fuse.FUSE_ROOT_ID && key == accessACL {
		acl, err := f.root.acl()
		if err != nil {
			return 0, err
		}
		return copyValue(value, acl)
	}
	if key == mark.Attr {
		return f.getMarkAttr(in.NodeId, value)
	}
	if isStampAttr(key) {
		return f.getStampAttr(in.NodeId, key, value)
	}
	// The kernel asks this before each file's first write, and before a chown.
	if n, _ := f.nodes.get(in.NodeId); n != nil && key == capabilities {
		if guard := n.shareGuard(); guard != nil {
			defer guard.close()
			return unix.Fgetxattr(guard.fd, key, value)
		}
	}
	err = f.withXAttr(in, key, func(path string) (err error) {
		size, err = unix.Getxattr(path, key, value)
		return err
	})
	return size, err
}

// copyValue fills the buffer of getxattr(2). An empty buffer asks only for the size.
func copyValue(buffer, value []byte) (size int, err error) {
	size = copy(buffer, value)
	switch {
	case len(value) == 0:
		err = unix.ENODATA
	case size < len(value) && len(buffer) > 0:
		err = unix.ERANGE
	}
	return len(value), err
}

func (f *fileSystem) ListXAttr(_ <-chan struct{}, in *fuse.InHeader, list []byte) (uint32, fuse.Status) {
	var size int
	err := f.withPath(in.NodeId, func(path string) (err error) {
		size, err = unix.Listxattr(path, list)
		return err
	})
	if err != nil {
		return 0, f.status(err)
	}
	if len(list) > 0 {
		shown := list[:0]
		for key := range bytes.SplitAfterSeq(list[:size], []byte{0}) {
			private := in.Uid != 0 && bytes.HasPrefix(key, []byte("trusted."))
			if !private && !isUnlisted(string(bytes.TrimSuffix(key, []byte{0}))) {
				shown = append(shown, key...)
			}
		}
		size = len(shown)
	}
	return uint32(size), fuse.OK
}

func (f *fileSystem) SetXAttr(interrupted <-chan struct{}, in *fuse.SetXAttrIn, key string, value []byte) fuse.Status {
	if isOwnAttr(key) {
		return fuse.EPERM
	}
	return f.status(f.changeXAttr(interrupted, &in.InHeader, key, func(path string) error {
		set := func() error { return unix.Setxattr(path, key, value, int(in.Flags)) }
		if in.Flags&unix.XATTR_CREATE != 0 && key != accessACL {
			return f.call(interrupted, &in.InHeader).onceOnXAttr(path, key, false, set)
		}
		if key == accessACL { // whether it clears the set-group-id bit depends on who sets it
			return callerOf(&in.InHeader).User().Do(set)
		}
		return set()
	}))
}

func (f *fileSystem) RemoveXAttr(interrupted <-chan struct{}, in *fuse.InHeader, key string) fuse.Status {
	if isOwnAttr(key) {
		return fuse.EPERM
	}
	return f.status(f.changeXAttr(interrupted, in, key, func(path string) error {
		return f.call(interrupted, in).onceOnXAttr(path, key, true, func() error { return unix.Removexattr(path, key) })
	}))
}
