package proc

import (
	"slices"

	"golang.org/x/sys/unix"
)

// commandBadge names the empty memory file by which dsfs's own commands are known.
// A process name would not do: any program can have it, and a renamed binary lacks it.
const commandBadge = "dsfs-command"

// DeclareCommand makes IsCommand true of this process, but not of the programs
// that it starts. That grants no right: it only spares the process some waits.
func DeclareCommand() {
	_, _ = unix.MemfdCreate(commandBadge, unix.MFD_CLOEXEC) // without it, the command waits as any program does
}

// IsCommand reports whether a thread belongs to one of dsfs's own commands.
func IsCommand(tid int) bool {
	const searched = 256 // the badge took the first free descriptor
	return slices.ContainsFunc(numbered(path(tid, "fd"), searched), func(fd int) bool {
		return link(tid, fd) == "/memfd:"+commandBadge+" (deleted)"
	})
}
