package fs

import (
	"time"

	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/handover"
)

// Kernel is the connection to a mount. It is a *fusedev.Conn, whose methods say
// what these do, except in tests.
type Kernel interface {
	Serve(fusedev.Handler) error
	Yield()
	AfterReply(chore func())
	Idle() bool
	Settle(patience func(*fusedev.Header) time.Duration)
	ExpireAttributes(node uint64)
	ExpireContent(node uint64)
	ExpireEntry(dir uint64, name string)
	OpenBacking(fd int) (int32, error)
	CloseBacking(id int32)
	KeepBackings(inUse map[int32]bool) error
	Waiting(unique uint64) (done func())
	Note(unique uint64) *handover.Record
	AdoptNote(unique uint64, note handover.Record) bool
}
