package history

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Dir is the history's directory in the store's private state.
const Dir = "history"

// The history is two series, each with a size limit of its own, so that a flood
// of waits cannot push out the jobs.
const (
	jobSeries  = "jobs"
	waitSeries = "waits"
)

func seriesOf(kind Kind) string {
	if kind == KindJob {
		return jobSeries
	}
	return waitSeries
}

// Limits are the sizes of the history, in bytes.
type Limits struct {
	// Series is the most that the jobs of all systems take, and so too the rest.
	Series int64
	// Segment is the size at which a system begins a new file.
	Segment int64
}

// DefaultLimits keep 64 MiB.
var DefaultLimits = Limits{Series: 32 << 20, Segment: 1 << 20}

// A segment is a file called SERIES.NUMBER.SYSTEM, which only SYSTEM writes.
type segment struct {
	series   string
	number   uint64
	system   string
	size     int64
	modified time.Time
}

func (s segment) path() string {
	return fmt.Sprintf("%s/%s.%08d.%s", Dir, s.series, s.number, url.PathEscape(s.system))
}

// listSegments returns the segments of every system, each system's oldest first.
func listSegments(state *os.Root) ([]segment, error) {
	entries, err := fs.ReadDir(state.FS(), Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var segments []segment
	for _, entry := range entries {
		parts := strings.SplitN(entry.Name(), ".", 3)
		info, err := state.Lstat(Dir + "/" + entry.Name())
		if len(parts) < 3 || err != nil || !info.Mode().IsRegular() {
			continue
		}
		s := segment{series: parts[0], size: info.Size(), modified: info.ModTime()}
		s.number, _ = strconv.ParseUint(parts[1], 10, 64) // the name is checked below
		s.system, _ = url.PathUnescape(parts[2])
		if s.path() == Dir+"/"+entry.Name() {
			segments = append(segments, s)
		}
	}
	slices.SortFunc(segments, func(a, b segment) int { return cmp.Compare(a.number, b.number) })
	return segments, err
}

// An appender adds lines to one system's part of a series. It keeps no file open,
// so that each batch reaches an NFS server, and it notices if another system has
// pruned its segment.
type appender struct {
	state  *os.Root
	limits Limits
	// last is the segment being filled. Its number is 0 until it has been found.
	last segment
}

// append writes whole lines, and returns the segments that it wrote to.
func (a *appender) append(lines []byte) (paths []string, err error) {
	for len(lines) > 0 {
		f, err := a.open()
		if err != nil {
			return paths, err
		}
		room := min(int(a.limits.Segment-a.last.size), len(lines))
		n := room + bytes.IndexByte(lines[room-1:], '\n')
		_, err = f.WriteAt(lines[:n], a.last.size)
		err = errors.Join(err, f.Close())
		if err != nil {
			a.last.number = 0 // so that the next batch cuts off a torn line
			return paths, err
		}
		a.last.size += int64(n)
		lines, paths = lines[n:], append(paths, a.last.path())
	}
	return paths, nil
}

// open returns a segment that has room.
func (a *appender) open() (*os.File, error) {
	if a.last.number == 0 {
		if err := a.findLast(); err != nil {
			return nil, err
		}
	}
	if a.last.number > 0 && a.last.size < a.limits.Segment {
		f, err := a.state.OpenFile(a.last.path(), os.O_WRONLY, 0)
		if !gone(err) {
			return f, err
		}
	}
	if err := errors.Join(a.state.MkdirAll(Dir, 0o700), a.prune()); err != nil {
		return nil, err
	}
	a.last.number, a.last.size = a.last.number+1, 0
	return a.state.OpenFile(a.last.path(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
}

func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE) }

// findLast finds the system's newest segment, and cuts a torn line off its end.
func (a *appender) findLast() error {
	segments, err := listSegments(a.state)
	segments = slices.DeleteFunc(segments, func(s segment) bool { return s.series != a.last.series || s.system != a.last.system })
	if err != nil || len(segments) == 0 {
		return err
	}
	last := segments[len(segments)-1]
	f, err := a.state.OpenFile(last.path(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(f)
	if err != nil {
		return err
	}
	last.size = int64(bytes.LastIndexByte(data, '\n') + 1)
	if last.size < int64(len(data)) {
		if err := f.Truncate(last.size); err != nil {
			return err
		}
	}
	a.last = last
	return nil
}

// prune makes room for a new segment. It removes the oldest of any system, so a
// system that has left the sysplex takes no space for ever.
func (a *appender) prune() error {
	segments, err := listSegments(a.state)
	slices.SortStableFunc(segments, func(a, b segment) int { return a.modified.Compare(b.modified) })
	total := a.limits.Segment
	for _, s := range slices.Backward(segments) {
		if s.series != a.last.series {
			continue
		}
		total += s.size
		if total > a.limits.Series {
			if failure := a.state.Remove(s.path()); !gone(failure) {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}
