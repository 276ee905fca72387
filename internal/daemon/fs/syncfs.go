package fs

import (
	"encoding/binary"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/fusedev"
)

// capSyncfs is FUSE_HAS_SYNCFS, of protocol 7.47. With it, the kernel passes syncfs(2) on
// to a daemon that is root. go-fuse knows neither the flag nor the request.
const capSyncfs = 1 << 44

// answerSyncfs flushes the backing filesystem, and returns the length of the reply.
func (f *fileSystem) answerSyncfs(h *fusedev.Header, out []byte) int {
	f.kernel.Yield()
	reply := fuse.OutHeader{Unique: h.Unique, Status: -int32(f.status(f.syncBacking()))}
	reply.Length = uint32(unsafe.Sizeof(reply))
	length, _ := binary.Encode(out, binary.NativeEndian, reply) // every buffer has room for a header
	return length
}

func (f *fileSystem) syncBacking() error {
	fd, err := f.Store.OpenAt(".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Syncfs(fd)
}
