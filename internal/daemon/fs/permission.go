package fs

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// The kernel judges each caller by a file's mode and POSIX ACL, and a root daemon
// then acts for those whom it lets in. A network filesystem may have ACLs of
// another kind, as NFSv4 does. There, when the kernel asks for a file's ACL, the
// daemon asks the backing filesystem what this caller may do, and answers with
// an ACL that says just that. The kernel is not allowed to cache it.
//
// The kernel asks for no ACL if the caller owns the file, or if the mode gives
// the group nothing. So an open is also checked directly, in recheck.

// The layout of system.posix_acl_access, from <linux/posix_acl_xattr.h>.
const (
	aclVersion = 2

	aclOwner, aclUser, aclGroup, aclMask, aclOthers = 0x01, 0x02, 0x04, 0x10, 0x20
	aclNoID                                         = 1<<32 - 1
)

// rightsOf returns the bits of rwx that the backing filesystem gives a user on a file.
func rightsOf(user store.User, fd int) (rights uint32, err error) {
	err = user.Do(func() error {
		for _, right := range [...]uint32{unix.R_OK, unix.W_OK, unix.X_OK} {
			switch err := unix.Faccessat2(fd, "", right, unix.AT_EACCESS|unix.AT_EMPTY_PATH); err {
			case nil:
				rights |= right
			case unix.EACCES, unix.EPERM, unix.EROFS:
			default:
				return err
			}
		}
		return nil
	})
	return rights, err
}

// aclGiving returns an ACL that gives a user these rights on a file, or nothing if
// the mode does so already.
func aclGiving(user store.User, rights uint32, st *unix.Stat_t) []byte {
	owner, group, others := st.Mode>>6&7, st.Mode>>3&7, st.Mode&7
	byMode := others
	if user.GID == st.Gid || slices.Contains(user.Groups, int(st.Gid)) {
		byMode = group
	}
	if rights == byMode || user.UID == st.Uid {
		return nil
	}
	acl := binary.LittleEndian.AppendUint32(nil, aclVersion)
	for _, entry := range [...][3]uint32{
		{aclOwner, owner, aclNoID}, {aclUser, rights, user.UID}, {aclGroup, group, aclNoID},
		{aclMask, group | rights, aclNoID}, {aclOthers, others, aclNoID},
	} {
		acl = binary.LittleEndian.AppendUint32(acl, entry[0]|entry[1]<<16)
		acl = binary.LittleEndian.AppendUint32(acl, entry[2])
	}
	return acl
}

// callersACL returns the ACL that stands for the backing filesystem's judgement
// of a caller. It is empty if the mode says the same.
func (f *fileSystem) callersACL(user store.User, id uint64) (acl []byte, err error) {
	defer f.kernel.ExpireAttributes(id) // before the reply, so that it is used only once
	if user.UID == 0 {
		return nil, nil
	}
	if id == f.nodes.root.id {
		return f.root.aclFor(user)
	}
	err = f.withNode(id, func(_ *node, fd int) error {
		var st unix.Stat_t
		if err := unix.Fstat(fd, &st); err != nil {
			return err
		}
		rights, err := rightsOf(user, fd)
		acl = aclGiving(user, rights, &st)
		return err
	})
	return acl, err
}
