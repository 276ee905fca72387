package versions

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
)

// Versions give way to writes in two ways. A call that the daemon makes is repeated
// after MakeRoom. A write through passthrough never reaches the daemon, so watchRoom
// frees room ahead of it, and Tight says when a new writer should not get passthrough.
const (
	// tightBelow is the free room below which a writer could outrun watchRoom.
	tightBelow = 1 << 30
	// maxHeadroom is the most room that watchRoom keeps free.
	maxHeadroom = 256 << 20
	// fastestWrite, in bytes a second, decides how often watchRoom looks.
	fastestWrite = 4 << 30
	// busyLook and idleLook are the shortest and the longest time between two looks.
	busyLook, idleLook = 20 * time.Millisecond, 5 * time.Second
	// longestAwait is how long a step that does not fit waits for the room that others make.
	longestAwait = 5 * time.Second
)

type room struct {
	measure func() (space, error)
	// low is set while less than tightBelow is free.
	low atomic.Bool
	// found is set if watchRoom last found versions, which the index may not list.
	found atomic.Bool
	// making counts the calls that are removing versions.
	making atomic.Int32
	// lastMade is when one was last removed while room was short, in Unix nanoseconds.
	lastMade atomic.Int64
	// changed wakes watchRoom when the store gets its first version.
	changed chan struct{}
}

// space is the state of the backing filesystem. Sizes are in bytes.
type space struct {
	size, free int64
	noInodes   bool
}

func (s space) headroom() int64 { return min(s.size/20, maxHeadroom) }

func (s *Store) statfs() (space, error) {
	fd, err := s.files.OpenAt(dataset.StateDir, unix.O_PATH, 0)
	if err != nil {
		return space{}, err
	}
	defer unix.Close(fd)
	var st unix.Statfs_t
	err = unix.Fstatfs(fd, &st)
	const fewInodes = 64
	unit := int64(st.Frsize) //nolint:unconvert // it is narrower on some processors
	return space{size: int64(st.Blocks) * unit, free: int64(st.Bavail) * unit, noInodes: st.Files > 0 && st.Ffree < fewInodes}, err
}

// Tight reports whether there are versions on a filesystem that is nearly full. It
// makes no system call.
func (s *Store) Tight() bool {
	if !s.room.low.Load() {
		return false
	}
	count, _ := s.index.usage()
	return count > 0 || s.room.found.Load()
}

// WithRoom runs a step, and repeats it for as long as it lacks room that versions can
// give. uid owns the file that the step writes.
func (s *Store) WithRoom(uid uint32, step func() error) error { return s.WithRoomFor(uid, 0, step) }

// WithRoomFor is WithRoom for a step that needs a known number of bytes. No version goes
// for a step that could not succeed anyway, so one that fails must give back what it took.
func (s *Store) WithRoomFor(uid uint32, need int64, step func() error) error {
	for {
		err := step()
		if err == nil || !s.MakeRoom(err, uid, need) {
			return err
		}
	}
}

// MakeRoom removes versions if cause is a lack of room that this could cure, and reports
// whether to try again. uid owns the file that was being written, and need is the bytes
// that it needs in all, or 0 if that is not known.
func (s *Store) MakeRoom(cause error, uid uint32, need int64) bool {
	if !store.Full(cause) {
		return false
	}
	s.scan(false, nil)
	if count, _ := s.index.usage(); count == 0 && s.shared() {
		s.scan(true, nil)
	}
	for deadline := time.Now().Add(longestAwait); time.Now().Before(deadline); {
		candidates := s.index.unpinned()
		now, err := s.room.measure()
		switch {
		case errors.Is(cause, unix.EDQUOT):
			candidates = slices.DeleteFunc(candidates, func(e entry) bool { return e.owner != uid })
		case err != nil:
			return false
		case now.free > need+now.headroom() && !now.noInodes:
			// What is full is another filesystem or project, or another caller has just made room.
			return s.awaitOthers()
		}
		if need <= now.free+total(candidates) {
			return s.giveWay(candidates, need-now.free) || s.awaitOthers()
		}
		// It would fail even with no versions left, unless some that are in neither sum are going.
		if !s.awaitOthers() {
			break
		}
	}
	return false
}

// giveWay frees at least need bytes if it can, and reports whether it freed any.
func (s *Store) giveWay(candidates []entry, need int64) bool {
	defer s.removing()()
	// Each pass sorts all the versions, so it takes enough to make the passes few.
	freed := s.free(candidates, max(need, total(candidates)/16, 1))
	if freed > 0 {
		s.room.lastMade.Store(time.Now().UnixNano())
		s.Log.Info("removed versions to make room", "bytes", freed)
	}
	return freed > 0
}

// removing tells MakeRoom that some room may be neither free nor a listed version's, until
// done is called.
func (s *Store) removing() (done func()) {
	s.room.making.Add(1)
	return func() { s.room.making.Add(-1) }
}

// awaitOthers reports whether room is being made or has just been, after giving that
// a moment to take effect. XFS and btrfs free a removed file's blocks in the background.
func (s *Store) awaitOthers() bool {
	const settling = 250 * time.Millisecond
	if s.room.making.Load() == 0 && time.Since(time.Unix(0, s.room.lastMade.Load())) > settling {
		return false
	}
	time.Sleep(settling / 10)
	return true
}

// watchRoom keeps some room free while the filesystem is filling, until stop is closed.
func (s *Store) watchRoom(stop <-chan struct{}) {
	var before int64
	for wait := time.Duration(0); pause(wait, s.room.changed, stop); {
		before, wait = s.checkRoom(before)
	}
}

// checkRoom takes the free room of the last look. It returns that of this one, and how
// long to wait for the next.
func (s *Store) checkRoom(before int64) (free int64, wait time.Duration) {
	found := s.mayHaveVersions()
	s.room.found.Store(found)
	if !found {
		return 0, idleLook
	}
	now, ok := s.look()
	if !ok {
		return 0, time.Second
	}
	spare := now.free - now.headroom()
	// A disk that is nearly full but no longer filling keeps its versions.
	if spare < 0 && now.free < before {
		s.scan(false, nil)
		s.giveWay(s.index.snapshot(), -spare)
	}
	return now.free, min(max(time.Duration(float64(spare)/fastestWrite*float64(time.Second)), busyLook), idleLook)
}

// look measures the room, and notes whether it is low.
func (s *Store) look() (now space, ok bool) {
	now, err := s.room.measure()
	if err != nil || now.size == 0 {
		return now, false
	}
	s.room.low.Store(now.free < tightBelow)
	return now, true
}

func (s *Store) mayHaveVersions() bool {
	if count, _ := s.index.usage(); count > 0 {
		return true
	}
	for _, err := range s.Beneath(".") { // they may be another host's, or not yet scanned
		return err == nil
	}
	return false
}
