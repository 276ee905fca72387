package store

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/fault"
)

// InGroup reports whether name would be a generation.
func (s *Store) InGroup(name string) bool {
	if !dataset.IsGeneration(path.Base(name)) {
		return false
	}
	dir, _, err := s.openParent(name)
	if err != nil {
		return false
	}
	defer unix.Close(dir)
	_, err = unix.Getxattr(FDPath(dir), dataset.LimitAttr, nil)
	return err == nil
}

// OnGroup sets what tells Group of the generations that jobs are still making. Call it
// before any job runs.
func (s *Store) OnGroup(newGenerations func() ([]string, error)) { s.newGenerations = newGenerations }

// Group reads a generation data group. Jobs that add generations to one group
// must take turns, from before they read it until their Allocation has ended.
func (s *Store) Group(u User, name string) (*dataset.Group, error) {
	// A generation is in the journal from before it is created until it has
	// rolled in or gone, so the journal is read between two listings that agree.
	var before *dataset.Group
	var unfinished []string
	for {
		var g *dataset.Group
		err := u.Do(func() (err error) {
			g, err = s.listGroup(name)
			return err
		})
		switch {
		case err == unix.ENOENT || err == unix.ENOTDIR || err == unix.ENODATA || err == unix.ENOTSUP:
			return nil, fault.New(unix.ENOENT, fmt.Sprintf("%q is not a generation data group; make it one with 'dsfs alloc --gdg --limit N'", name))
		case err != nil:
			return nil, fmt.Errorf("group %q: %w", name, err)
		case before != nil && slices.Equal(before.RolledIn, g.RolledIn):
			for _, name := range unfinished {
				g.LeaveOut(name)
			}
			return g, nil
		}
		if s.newGenerations != nil {
			unfinished, err = s.newGenerations()
		}
		if err != nil {
			return nil, err
		}
		before = g
	}
}

func (s *Store) listGroup(name string) (*dataset.Group, error) {
	fd, err := s.OpenAt(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	var limit [32]byte
	size, err := unix.Fgetxattr(fd, dataset.LimitAttr, limit[:])
	if err != nil {
		return nil, err
	}
	entries, err := dir.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	return dataset.NewGroup(name, string(limit[:size]), entries)
}

// RollOff deletes the generations that are past a group's limit. It offers each
// to ifFree, which must call remove only while nobody else can hold the name.
// One that is passed over is offered again next time.
func (s *Store) RollOff(u User, group string, ifFree func(name string, remove func() error) error) error {
	g, err := s.Group(u, group)
	if err != nil {
		return err
	}
	for _, name := range g.PastLimit() {
		if failed := ifFree(name, func() error { return Remove(s, Job{User: u}, name) }); failed != nil {
			err = errors.Join(err, fmt.Errorf("roll off %q: %w", name, failed))
		}
	}
	return err
}

// SetAside keeps a generation that is not to roll in, under a name that is not
// a generation's. rename, if it is not nil, makes the renames.
func (s *Store) SetAside(job Job, name string, rename func(from, to string) error) error {
	files := append(s.Companions(job.User, name), name)
	return s.inParent(job.User, name, func(dir int, base string) error {
		suffix := ".failed"
		aside := func(file string) string { return base + suffix + strings.TrimPrefix(file, name) }
		// RENAME_NOREPLACE would do, but NFS lacks it.
		taken := func(file string) bool {
			return unix.Fstatat(dir, aside(file), new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil
		}
		for n := 2; slices.ContainsFunc(files, taken); n++ {
			suffix = ".failed." + strconv.Itoa(n)
		}
		for _, file := range files {
			var err error
			if rename != nil {
				err = s.Changing(file, func() error { return rename(file, path.Join(path.Dir(name), aside(file))) })
			} else {
				err = s.change(job, file, func() error { return unix.Renameat(dir, path.Base(file), dir, aside(file)) })
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
