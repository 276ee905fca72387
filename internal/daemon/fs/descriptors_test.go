package fs

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/locks"
)

func TestEachLeakerLeavesAQuarter(t *testing.T) {
	var log lockedBuffer
	shares := newDescriptorShares(ownDescriptors+16_000, slog.New(slog.NewTextHandler(&log, nil)))
	leak := func(uid uint32) (n int) {
		for ; shares.admit(uid) == nil; n++ {
			shares.add(uid, 1)
		}
		return n
	}
	assert.Equal(t, []int{12_000, 3000, 750}, []int{leak(1), leak(2), leak(0)})
	assert.Equal(t, 1, strings.Count(log.String(), "too many open files"))
	shares.add(1, -12_000)
	assert.NoError(t, shares.admit(1))
}

func TestClosingGivesBackEveryDescriptor(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	node, free := x.file("f", ""), x.descriptors.free
	first, second := x.open(1, node, unix.O_RDONLY), x.open(2, node, unix.O_RDONLY)
	x.close(first)
	assert.Equal(t, free-2, x.descriptors.free, "the first stays open as the guard")
	x.close(second)
	assert.Equal(t, free, x.descriptors.free)
	assert.Empty(t, x.descriptors.used)
}
