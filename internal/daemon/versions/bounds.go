package versions

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/store"
)

const (
	boundsFile = "keep"
	// firstScan is how long after the mount the versions are first counted.
	firstScan = 2 * time.Second
	// expiryInterval is the longest time between two looks for old versions. In a
	// sysplex, each look also counts the other hosts' versions.
	expiryInterval = 10 * time.Minute
	// thinPause keeps a stream of new versions from causing a stream of passes.
	thinPause = 250 * time.Millisecond
)

// Bounds returns the bounds that were last read from the disk.
func (s *Store) Bounds() rules.Bounds { return *s.bounds.Load() }

// Usage returns how many versions this daemon knows of, and the room that they take.
func (s *Store) Usage() (count int, bytes int64) { return s.index.usage() }

// Status returns the bounds and the usage as lines of .ctl/status. It makes no system call.
func (s *Store) Status() [][2]string {
	count, bytes := s.Usage()
	return append(s.Bounds().Status(), [2]string{"versions", strconv.Itoa(count)}, [2]string{"versions_bytes", strconv.FormatInt(bytes, 10)})
}

func (s *Store) loadBounds() error {
	if s.shared() {
		s.files.Refresh(dataset.StateDir + "/" + boundsFile)
	}
	bounds := rules.DefaultBounds
	text, err := store.Private(s.files).ReadFile(boundsFile)
	if err == nil {
		bounds, err = parseBounds(string(text))
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return fault.New(unix.EUCLEAN, fmt.Sprintf("cannot read the bounds of versions in %s/%s: %v; correct it, or remove it to have the defaults",
			dataset.StateDir, boundsFile, err))
	}
	s.bounds.Store(&bounds)
	return nil
}

// KeepAll lets a store whose Open has failed be used. Its versions then give way only to a full disk.
func (s *Store) KeepAll() {
	bounds, _ := rules.DefaultBounds.With([]string{"keep-time=36500d", "keep-size=100%"}) // these are valid
	s.bounds.Store(&bounds)
}

// parseBounds needs every bound, because a default in place of a lost one could
// remove versions that were meant to be kept.
func parseBounds(text string) (rules.Bounds, error) {
	assignments := strings.Fields(strings.TrimPrefix(text, "\ufeff"))
	if want := rules.DefaultBounds.Assignments(); len(assignments) != len(want) {
		return rules.Bounds{}, fmt.Errorf("it must have lines like %s", strings.Join(want, " and "))
	}
	return rules.DefaultBounds.With(assignments)
}

// SetBounds stores changes as rules.Bounds.With takes them, and thins the versions to match.
func (s *Store) SetBounds(assignments []string) error {
	_ = s.loadBounds() // for another host's changes; a damaged file is about to be replaced
	bounds, err := s.Bounds().With(assignments)
	if err != nil {
		return err
	}
	text := strings.Join(bounds.Assignments(), "\n") + "\n"
	if err := s.WithRoom(0, func() error { return store.WriteFile(s.files, boundsFile, []byte(text)) }); err != nil {
		return err
	}
	s.bounds.Store(&bounds)
	s.Log.Info("the bounds of versions changed", "to", assignments)
	s.scan(s.shared(), nil)
	s.thin(time.Now())
	wake(s.overfull) // Run may now have to look sooner
	return nil
}

// shared reports whether other hosts keep versions here too.
func (s *Store) shared() bool { return store.System(s.files) != "" }

// Run keeps the versions within their bounds, and out of writers' way, until stop is closed.
func (s *Store) Run(stop <-chan struct{}) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() { s.watchRoom(stop) })
	if s.shared() {
		watcher.Go(func() {
			for pause(time.Second, nil, stop) {
				_ = s.loadBounds() // for .ctl/status; thinUntil reports any damage
			}
		})
	}
	for rescan := false; pause(firstScan, nil, stop); rescan = s.shared() {
		s.scan(rescan, stop)
		s.expireRuns(time.Now())
		s.thinUntil(time.Now().Add(expiryInterval), stop)
	}
}

func (s *Store) thinUntil(end time.Time, stop <-chan struct{}) {
	for time.Now().Before(end) && pause(thinPause, nil, stop) {
		if err := s.loadBounds(); err != nil {
			s.Log.Warn("versions are not being thinned", "error", err)
			pause(time.Until(end), nil, stop)
			return
		}
		s.thin(time.Now())
		pause(min(time.Duration(s.Bounds().Time)/10, time.Until(end)), s.overfull, stop)
	}
}

// pause waits for a time, or until it is woken. It returns false if stop is closed.
func pause(d time.Duration, woken, stop <-chan struct{}) bool {
	select {
	case <-stop:
	case <-woken:
	case <-time.After(d):
	}
	return !closed(stop)
}
