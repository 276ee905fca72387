package mapper

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
)

// A file is offered on any sign that it may be new. Its item's SHR then waits
// for a writer to finish, and an item that finds no change is skipped.
const (
	arrivals   = unix.IN_CLOSE_WRITE | unix.IN_MOVED_TO | unix.IN_CREATE | unix.IN_ATTRIB
	departures = unix.IN_DELETE | unix.IN_MOVED_FROM
)

// A match is a path below the root of a glob.
type match struct {
	glob  *glob
	below string
}

func (m match) input() string     { return m.glob.prefix + m.below }
func (m match) canonical() string { return path.Join(m.glob.root, m.below) }

// A watchedDir is a directory in which a glob can match.
type watchedDir struct {
	match
	at position
}

// news is what a notifier has seen.
type news struct {
	// changed and gone come from events, and listed from reading directories.
	changed, gone, listed []match
	// lost says that events were missed, so that only a scan tells what there is.
	lost bool
}

// A notifier finds the files that globs match, and hears of changes to them.
// fsnotify would do, but that it does not report the close of a written file.
type notifier struct {
	globs []*glob
	fd    int
	file  *os.File
	dirs  map[int][]watchedDir
	buf   []byte
}

func newNotifier(globs []*glob) (*notifier, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("cannot watch for files: %w; end other watchers, or raise the sysctl fs.inotify.max_user_instances", err)
	}
	return &notifier{globs: globs, fd: fd, file: os.NewFile(uintptr(fd), "inotify"), buf: make([]byte, 256<<10)}, nil
}

// scan watches every directory afresh, and lists all that matches. If the root of a glob
// is missing, it does the others before it returns that error.
func (n *notifier) scan() (listed []match, missing error) {
	before := n.dirs
	n.dirs = map[int][]watchedDir{}
	for _, g := range n.globs {
		switch more, err := n.enter(listed, watchedDir{match{glob: g}, g.start()}); {
		case errors.Is(err, fs.ErrNotExist):
			missing = err
		case err != nil:
			return nil, err
		default:
			listed = more
		}
	}
	for id := range before {
		if n.dirs[id] == nil {
			_, _ = unix.InotifyRmWatch(n.fd, uint32(id)) // it may have gone with its directory
		}
	}
	return listed, missing
}

// enter watches a directory and those beneath it, and appends what matches there.
// The watch comes before the listing, so no file falls between the two.
func (n *notifier) enter(listed []match, dir watchedDir) ([]match, error) {
	id, err := unix.InotifyAddWatch(n.fd, dir.canonical(), arrivals|departures|unix.IN_DELETE_SELF|unix.IN_MOVE_SELF|unix.IN_ONLYDIR|unix.IN_EXCL_UNLINK)
	var entries []fs.DirEntry
	if err == nil {
		n.dirs[id] = append(slices.DeleteFunc(n.dirs[id], func(other watchedDir) bool { return other.glob == dir.glob }), dir)
		entries, err = os.ReadDir(dir.canonical())
	}
	switch {
	case dir.below != "" && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENOTDIR)):
		return listed, nil // as a shell's glob would
	case errors.Is(err, unix.ENOSPC):
		return nil, fmt.Errorf("cannot watch %s, as there are too many directories; narrow the glob, or raise the sysctl fs.inotify.max_user_watches",
			ctl.Quote(dir.canonical()))
	case err != nil:
		return nil, fmt.Errorf("cannot watch %s: %w", ctl.Quote(dir.canonical()), err)
	}
	for _, entry := range entries {
		child, matches := dir.child(entry.Name())
		if !entry.IsDir() && matches {
			listed = append(listed, child.match)
		} else if entry.IsDir() && len(child.at) > 0 {
			listed, err = n.enter(listed, child)
			if err != nil {
				return nil, err
			}
		}
	}
	return listed, nil
}

func (d watchedDir) child(name string) (child watchedDir, matches bool) {
	child.match = match{d.glob, path.Join(d.below, name)}
	if d.glob.exclude.match(child.input()) {
		return child, false
	}
	matches, child.at = d.glob.step(d.at, name)
	return child, matches
}

// read waits for events. A deadline that is not zero ends the wait with no news.
func (n *notifier) read(deadline time.Time) (all news, err error) {
	_ = n.file.SetReadDeadline(deadline) // if it is closed, so is the read
	size, err := n.file.Read(n.buf)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return all, nil
	}
	for rest := n.buf[:size]; len(rest) > 0 && err == nil; {
		var e unix.InotifyEvent
		_, _ = binary.Decode(rest, binary.NativeEndian, &e) // the kernel gives whole events
		name := string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:][:e.Len], "\x00"))
		rest = rest[unix.SizeofInotifyEvent+e.Len:]
		all.lost = all.lost || e.Mask&(unix.IN_Q_OVERFLOW|unix.IN_DELETE_SELF|unix.IN_MOVE_SELF|unix.IN_UNMOUNT) != 0
		for _, dir := range slices.Clone(n.dirs[int(e.Wd)]) {
			if name != "" && err == nil {
				err = n.note(&all, dir, name, e.Mask)
			}
		}
	}
	return all, err
}

func (n *notifier) note(all *news, dir watchedDir, name string, mask uint32) (err error) {
	switch child, matches := dir.child(name); {
	case mask&unix.IN_ISDIR != 0:
		if mask&arrivals != 0 && len(child.at) > 0 {
			all.listed, err = n.enter(all.listed, child)
		}
		// It may have gone before it had a watch of its own to say so.
		all.lost = all.lost || mask&departures != 0 && len(child.at) > 0
	case matches && mask&arrivals != 0:
		all.changed = append(all.changed, child.match)
	case matches:
		all.gone = append(all.gone, child.match)
	}
	return err
}
