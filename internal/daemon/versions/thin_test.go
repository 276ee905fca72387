package versions

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// crowd describes versions that are each later than the one before.
type crowd []entry

func (c *crowd) add(owner uint32, name string, why Reason, count int, bytes int64) {
	for range count {
		id := ID(len(*c) + 1)
		*c = append(*c, entry{path: fmt.Sprint(name, "/", int(id)), id: id, why: why, owner: owner, bytes: bytes})
	}
}

// within returns the versions that thinning to a limit leaves.
func (c crowd) within(limit int64) (paths []string) {
	order := fairOrder(c)
	for total(order) > limit {
		order = order[1:]
	}
	for _, e := range order {
		paths = append(paths, e.path)
	}
	return paths
}

func TestThinningIsFair(t *testing.T) {
	t.Run("a busy file spares a quiet one, even a larger one", func(t *testing.T) {
		var c crowd
		c.add(1, "quiet", Removed, 1, 70)
		c.add(1, "busy", Rewritten, 100, 10)
		require.ElementsMatch(t, []string{"quiet/1", "busy/99", "busy/100", "busy/101"}, c.within(100))
	})
	t.Run("and another user's", func(t *testing.T) {
		var c crowd
		c.add(1, "quiet", Removed, 1, 70)
		c.add(2, "busy", Rewritten, 100, 10)
		require.Contains(t, c.within(100), "quiet/1")
	})
	t.Run("a user who removes a tree spares another's history", func(t *testing.T) {
		var c crowd
		c.add(1, "notes", Rewritten, 3, 5)
		for i := range 500 {
			c.add(2, fmt.Sprint("tree/", i), Removed, 1, 1)
		}
		require.Subset(t, c.within(100), []string{"notes/1", "notes/2", "notes/3"})
	})
	t.Run("failures spare the last good content", func(t *testing.T) {
		var c crowd
		c.add(1, "f", Rewritten, 2, 10)
		c.add(1, "f", Failed, 50, 10)
		require.ElementsMatch(t, []string{"f/2", "f/52"}, c.within(20))
	})
}

var block = strings.Repeat("x", 64<<10)

func TestTheBoundsAreStoredAndApplied(t *testing.T) {
	f := newFixture(t)
	f.write("old", "text")
	f.move(Note{Name: "old", Why: Failed, ID: IDAt(time.Now().Add(-3 * time.Hour))})
	for range 8 {
		f.add("busy", Rewritten, block)
	}
	f.add("huge", Failed, strings.Repeat(block, 8))

	f = f.remount()
	require.NoError(t, f.SetBounds([]string{"keep-size=256k"}))
	require.Len(t, f.contents("busy"), 3)
	require.Len(t, f.contents("old"), 1)
	require.NoError(t, f.SetBounds([]string{"keep-time=2h"}))
	require.Empty(t, f.contents("old"))
	require.Len(t, f.contents("huge"), 1, "what dsfs discarded is kept whole for a day")

	require.Error(t, f.SetBounds([]string{"keep-time=0"}))
	require.Equal(t, []string{"keep-time=2h0m0s", "keep-size=256k"}, f.remount().Bounds().Assignments())

	require.NoError(t, f.SetBounds([]string{"keep-time=7d"}))
	f.thin(time.Now().Add(grace))
	require.Empty(t, f.contents("huge"))
	require.NotEmpty(t, f.contents("busy"))
}

func TestRunThinsWhatArrivesLater(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.SetBounds([]string{"keep-size=100k"}))
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		f.Run(stop)
		close(stopped)
	}()
	for range 4 {
		f.add("busy", Rewritten, block)
	}
	require.Eventually(t, func() bool {
		count, _ := f.Usage()
		return count == 1
	}, time.Minute, 10*time.Millisecond)
	close(stop)
	<-stopped
}

func TestVersionsGiveWayOnlyWhenThatHelps(t *testing.T) {
	f := newFixture(t)
	var kept []Version
	for range 4 {
		kept = append(kept, f.add("f", Rewritten, block))
	}
	f = f.remount()
	disk := space{size: 1 << 30, free: 1 << 29}
	f.room.measure = func() (space, error) { return disk, nil }
	me := uint32(unix.Geteuid())
	require.False(t, f.MakeRoom(unix.ENOSPC, me, 0), "another filesystem is full")
	disk.free = 0
	require.False(t, f.MakeRoom(unix.EIO, me, 0))
	require.False(t, f.MakeRoom(unix.EDQUOT, me+1, 0), "another user's quota is full")
	require.False(t, f.MakeRoom(unix.ENOSPC, me, 1<<40), "it could never fit")
	require.Len(t, f.contents("f"), 4)

	defer f.Pin(kept[0])()
	require.NoError(t, f.WithRoom(me, func() error {
		if len(f.contents("f")) > 2 {
			return unix.ENOSPC
		}
		return nil
	}))
	left, err := f.List("f")
	require.NoError(t, err)
	require.True(t, slices.Equal(left, []Version{kept[0], kept[3]}), left)
	require.ErrorIs(t, f.WithRoom(me, func() error { return unix.ENOSPC }), unix.ENOSPC)
}

func TestAStepCountsOnTheRoomThatAnotherIsMaking(t *testing.T) {
	f := newFixture(t)
	f.room.making.Add(1) // its version has left the index, but not yet the disk
	looks := int64(0)
	f.room.measure = func() (space, error) {
		looks++
		return space{size: 1 << 30, free: looks / 3 * blockSize}, nil
	}
	require.True(t, f.MakeRoom(unix.ENOSPC, 0, blockSize))
}

func TestRoomIsFreedAheadOfAWriter(t *testing.T) {
	f := newFixture(t)
	disk := space{size: 1 << 30, free: 1 << 20}
	f.room.measure = func() (space, error) { return disk, nil }
	f.checkRoom(0)
	require.False(t, f.Tight(), "with no versions there is nothing to give")

	f.add("f", Removed, block)
	require.True(t, f.Tight(), "a writer may come before the next look")
	f.checkRoom(disk.free)
	require.Len(t, f.contents("f"), 1, "the disk is not filling")
	f.checkRoom(disk.free + 1)
	require.Empty(t, f.contents("f"))
}
