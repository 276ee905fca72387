package proc

import (
	"encoding/binary"
	"syscall"

	"golang.org/x/sys/unix"
)

// socketPeer returns the inode of the other end of a connected Unix stream
// socket, or 0. Only sock_diag(7) tells it. Node gives its children such sockets
// in place of pipes.
func socketPeer(inode uint64) uint64 {
	const showPeer, attributePeer, replySize = 4, 2, 16
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	request := struct {
		Header              unix.NlMsghdr
		Family, _           uint8
		_                   uint16
		States, Inode, Show uint32
		Cookie              uint64
	}{Family: unix.AF_UNIX, States: ^uint32(0), Inode: uint32(inode), Show: showPeer, Cookie: ^uint64(0)}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	message, _ := binary.Append(nil, binary.NativeEndian, request) // its size is fixed
	if _, err := unix.Write(fd, message); err != nil {
		return 0
	}
	var buf [256]byte
	n, _ := unix.Read(fd, buf[:]) // the kernel has answered by now, or never will
	replies, _ := syscall.ParseNetlinkMessage(buf[:max(n, 0)])
	if len(replies) == 0 || replies[0].Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return 0
	}
	// The attribute that was asked for comes first.
	reply := replies[0].Data
	if len(reply) < replySize+8 || reply[1] != unix.SOCK_STREAM || binary.NativeEndian.Uint16(reply[replySize+2:]) != attributePeer {
		return 0
	}
	return uint64(binary.NativeEndian.Uint32(reply[replySize+4:]))
}
