package fs

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

func TestACLIsMadeOnlyWhereTheModeMisleads(t *testing.T) {
	st := &unix.Stat_t{Mode: 0o640, Uid: 1, Gid: 10}
	stranger, member := store.User{UID: 2, GID: 20}, store.User{UID: 2, GID: 20, Groups: []int{10}}
	assert.Empty(t, aclGiving(stranger, 0, st))
	assert.Empty(t, aclGiving(member, unix.R_OK, st))
	assert.Empty(t, aclGiving(store.User{UID: 1}, 0, st))
	assert.NotEmpty(t, aclGiving(member, 0, st))
	// user::rw- user:2:rw- group::r-- mask::rw- other::---
	assert.Equal(t, "02000000"+"01000600ffffffff"+"0200060002000000"+"04000400ffffffff"+"10000600ffffffff"+"20000000ffffffff",
		hex.EncodeToString(aclGiving(stranger, unix.R_OK|unix.W_OK, st)))
}

func TestOnlyTheNFSClientsNamesAreHidden(t *testing.T) {
	const leftover = ".nfs00000000000c0a1f00000001"
	f := &fileSystem{network: true}
	assert.True(t, f.isNFSLeftover(leftover))
	for _, name := range []string{".nfs", ".nfsrc", leftover + "00", leftover[1:], leftover[:27] + "x"} {
		assert.False(t, f.isNFSLeftover(name), name)
	}
	assert.False(t, new(fileSystem).isNFSLeftover(leftover))
}
