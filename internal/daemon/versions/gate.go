package versions

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// A gate is what decides who may use a file or directory. dsfs judges it itself,
// because the directory may have gone, and an ordinary user's daemon cannot ask the
// kernel on behalf of someone else.
type gate struct {
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Mode uint32 `json:"mode"`
	// ACL is the value of system.posix_acl_access.
	ACL []byte `json:"acl,omitempty"`
}

// gateOf returns the gate of what fd has open, which may be with O_PATH.
func gateOf(fd int) (gate, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return gate{}, err
	}
	g := gate{UID: st.Uid, GID: st.Gid, Mode: st.Mode & 0o777}
	const attr = "system.posix_acl_access"
	size, err := unix.Getxattr(store.FDPath(fd), attr, nil)
	if err == unix.ENODATA || err == unix.EOPNOTSUPP {
		return g, nil
	} else if err != nil {
		return g, err
	}
	acl := make([]byte, size)
	size, err = unix.Getxattr(store.FDPath(fd), attr, acl)
	g.ACL = acl[:max(size, 0)]
	return g, err
}

// public reports whether everyone may list and search a directory.
func (g gate) public() bool { return g.Mode&0o555 == 0o555 && len(g.ACL) == 0 }

// The layout of an ACL, from <linux/posix_acl_xattr.h>.
const (
	aclHeader, aclEntry = 4, 8

	aclUser, aclOwningGroup, aclGroup = 0x02, 0x04, 0x08
)

// allows reports whether a user has all the wanted bits of rwx, by the rules of acl(5).
func (g gate) allows(u store.User, want uint32) bool {
	has := func(rights uint32) bool { return rights&want == want }
	member := func(gid uint32) bool { return u.GID == gid || slices.Contains(u.Groups, int(gid)) }
	// With an ACL, the mode's group bits are the mask.
	owner, mask, others := g.Mode>>6, g.Mode>>3, g.Mode
	switch {
	case u.UID == 0:
		return true
	case u.UID == g.UID:
		return has(owner)
	case len(g.ACL) < aclHeader && member(g.GID):
		return has(mask)
	case len(g.ACL) < aclHeader:
		return has(others)
	}
	inGroup, granted := false, false
	for entry := range slices.Chunk(g.ACL[aclHeader:], aclEntry) {
		if len(entry) < aclEntry {
			return false
		}
		tag, id := binary.LittleEndian.Uint16(entry), binary.LittleEndian.Uint32(entry[4:])
		rights := uint32(binary.LittleEndian.Uint16(entry[2:])) & mask
		if tag == aclUser && id == u.UID {
			return has(rights)
		}
		if tag == aclOwningGroup && member(g.GID) || tag == aclGroup && member(id) {
			inGroup = true
			granted = granted || has(rights)
		}
	}
	return granted || !inGroup && has(others)
}
