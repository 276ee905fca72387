package versions

import (
	"encoding/binary"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

var stranger = store.User{UID: 54321, GID: 54321}

func (f *fixture) chmod(name string, mode os.FileMode) {
	require.NoError(f.t, os.Chmod(f.at(name), mode))
}

func TestOnlyThoseWhoCouldReadAFileReadItsVersions(t *testing.T) {
	f := newFixture(t)
	public := f.add("open/f", Removed, "text")
	require.True(t, f.MayRead(stranger, public))
	require.NoError(t, os.Remove(f.at("open")))
	require.True(t, f.MayRead(stranger, public), "its directory has gone")

	f.write("open/f", "text")
	f.chmod("open/f", 0o622)
	require.False(t, f.MayRead(stranger, public), "the file has since been made private")
	writeOnly := f.move(Note{Name: "open/f", Why: Failed, UID: stranger.UID})
	require.False(t, f.MayRead(stranger, writeOnly))
	f.chmod("open", 0o700)
	require.False(t, f.MayRead(stranger, public), "its directory has since been made private")

	hidden := f.add("open/g", Removed, "text")
	f.chmod("open", 0o755)
	require.False(t, f.remount().MayRead(stranger, hidden), "its directory was private then")
	require.True(t, f.MayRead(store.User{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}, hidden))

	f.chmod("open", 0o711)
	unlisted := f.add("open/h", Removed, "text")
	require.True(t, f.MayRead(stranger, unlisted))
	require.False(t, f.MayList(stranger, unlisted))
	f.write(".dsfs/reach/"+string(unlisted.Reach), "[]")
	require.False(t, f.remount().MayRead(stranger, unlisted), "a damaged record opens nothing")
	require.Equal(t, Private, f.Reach("missing/f"))
}

func TestAGateFollowsItsACL(t *testing.T) {
	acl := make([]byte, aclHeader)
	for _, e := range [][3]uint32{{aclUser, 7, 10}, {aclUser, 0, 11}, {aclOwningGroup, 0, 0}, {aclGroup, 5, 20}} {
		acl = binary.LittleEndian.AppendUint32(acl, e[0]|e[1]<<16)
		acl = binary.LittleEndian.AppendUint32(acl, e[2])
	}
	g := gate{UID: 1, GID: 2, Mode: 0o754, ACL: acl}
	require.True(t, g.allows(store.User{UID: 10}, unix.R_OK))
	require.False(t, g.allows(store.User{UID: 10}, unix.W_OK), "the mask")
	require.False(t, g.allows(store.User{UID: 11, GID: 20}, unix.R_OK))
	require.False(t, g.allows(store.User{UID: 12, GID: 2}, unix.R_OK))
	require.True(t, g.allows(store.User{UID: 12, GID: 2, Groups: []int{20}}, unix.X_OK))
	require.True(t, g.allows(store.User{UID: 12, GID: 12}, unix.R_OK))
	require.False(t, g.allows(store.User{UID: 12, GID: 12}, unix.X_OK))
}
