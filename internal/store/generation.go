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

	"dsfs/internal/fault"
)

const (
	// LimitAttr is the extended attribute that makes a directory a generation
	// data group. It holds the number of generations to keep, in decimal.
	LimitAttr = "user.dsfs.limit"
	// MaxGenerations is the highest limit.
	MaxGenerations = 9999
)

// A Group is a generation data group as it stood when it was read. A generation
// that a job creates joins it, or rolls in, when that job ends normally.
type Group struct {
	name  string
	limit int
	// rolledIn is in ascending order, and may run past the limit.
	rolledIn []int
	// highest also counts the generations that are not rolled in.
	highest int
}

// generationName goes on to five digits where z/OS would wrap around.
func generationName(group string, n int) string { return path.Join(group, fmt.Sprintf("G%04dV00", n)) }

// generationNumber returns 42 for G0042V00, and 0 for a name of another form.
func generationNumber(base string) int {
	n, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimPrefix(base, "G"), "V00"), 10, 32)
	if err != nil || n < 1 || generationName("", int(n)) != base {
		return 0
	}
	return int(n)
}

// IsGeneration reports whether a file name has the form of G0042V00.
func IsGeneration(base string) bool { return generationNumber(base) > 0 }

// inGroup reports whether name would be a generation.
func (s *Store) inGroup(name string) bool {
	if !IsGeneration(path.Base(name)) {
		return false
	}
	dir, _, err := s.openParent(name)
	if err != nil {
		return false
	}
	defer unix.Close(dir)
	_, err = unix.Getxattr(FDPath(dir), LimitAttr, nil)
	return err == nil
}

// Group reads a generation data group. Jobs that add generations to one group
// must take turns, from before they read it until their Allocation has ended.
func (s *Store) Group(u User, name string) (*Group, error) {
	// A generation is in the journal from before it is created until it has
	// rolled in or gone, so the journal is read between two listings that agree.
	var before *Group
	var jobs []*Allocation
	for {
		g := &Group{name: name}
		switch err := u.Do(func() error { return g.list(s) }); {
		case err == unix.ENOENT || err == unix.ENOTDIR || err == unix.ENODATA || err == unix.ENOTSUP:
			return nil, fault.New(unix.ENOENT, fmt.Sprintf("%q is not a generation data group; make it one with 'dsfs alloc --gdg --limit N'", name))
		case err != nil:
			return nil, fmt.Errorf("group %q: %w", name, err)
		case before != nil && slices.Equal(before.rolledIn, g.rolledIn):
			g.leaveOutNew(jobs)
			return g, nil
		}
		var err error
		if jobs, err = s.journalled(); err != nil {
			return nil, err
		}
		before = g
	}
}

func (g *Group) list(s *Store) error {
	fd, err := s.OpenAt(g.name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), g.name)
	defer dir.Close()
	var value [32]byte
	size, err := unix.Fgetxattr(fd, LimitAttr, value[:])
	if err != nil {
		return err
	}
	if g.limit, err = strconv.Atoi(string(value[:size])); err != nil || g.limit < 1 || g.limit > MaxGenerations {
		return fmt.Errorf("its limit is %q; set it again with 'dsfs alloc --gdg --limit N'", value[:size])
	}
	names, err := dir.Readdirnames(0)
	for _, base := range names {
		if n := generationNumber(base); n > 0 {
			g.rolledIn, g.highest = append(g.rolledIn, n), max(g.highest, n)
		}
	}
	slices.Sort(g.rolledIn)
	return err
}

func (g *Group) leaveOutNew(jobs []*Allocation) {
	for _, a := range jobs {
		for _, e := range a.intent.Entries {
			if e.Generation && path.Dir(string(e.Dataset)) == g.name {
				pending := generationNumber(path.Base(string(e.Dataset)))
				g.rolledIn = slices.DeleteFunc(g.rolledIn, func(n int) bool { return n == pending })
				g.highest = max(g.highest, pending)
			}
		}
	}
}

// Resolve returns the name of a generation: 0 is the newest, -1 the one before
// it, and 1 the next to be created.
func (g *Group) Resolve(relative int) (string, error) {
	switch have := min(len(g.rolledIn), g.limit); {
	case relative > MaxGenerations:
		return "", fault.New(unix.EINVAL, fmt.Sprintf("generation (%+d) of %q is past the highest, (+%d)", relative, g.name, MaxGenerations))
	case relative > 0:
		return generationName(g.name, g.highest+relative), nil
	case relative <= -have:
		return "", fault.New(unix.ENOENT, fmt.Sprintf("generation (%d) of %q does not exist: the group has %d", relative, g.name, have))
	}
	return generationName(g.name, g.rolledIn[len(g.rolledIn)-1+relative]), nil
}

// RollOff deletes the generations that are past a group's limit. It offers each
// to ifFree, which must call remove only while nobody else can hold the name.
// One that is passed over is offered again next time.
func (s *Store) RollOff(u User, group string, ifFree func(name string, remove func() error) error) error {
	g, err := s.Group(u, group)
	if err != nil {
		return err
	}
	for _, n := range g.rolledIn[:max(len(g.rolledIn)-g.limit, 0)] {
		name := generationName(group, n)
		if failed := ifFree(name, func() error { return Remove(s, Job{User: u}, name) }); failed != nil {
			err = errors.Join(err, fmt.Errorf("roll off %q: %w", name, failed))
		}
	}
	return err
}

// setAside keeps a generation that is not to roll in, under a name that is not
// a generation's.
func (s *Store) setAside(job Job, name string) error {
	files := append(s.alternateKeys(job.User, name), name)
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
			if err := s.change(job, file, func() error { return unix.Renameat(dir, path.Base(file), dir, aside(file)) }); err != nil {
				return err
			}
		}
		return nil
	})
}

// A GroupState is a Group in a form that can be stored.
type GroupState struct {
	Limit    int   `json:"limit"`
	RolledIn []int `json:"rolled_in"`
	Highest  int   `json:"highest"`
}

// StateOf returns what a group's relative generations mean.
func StateOf(g *Group) GroupState { return GroupState{g.limit, g.rolledIn, g.highest} }

// Rewind returns a group in which relative generations mean what they did. But if
// what was (+1) is not the caller's own, (+1) is a number that is free now.
func Rewind(g *Group, was GroupState, own func(name string) bool) *Group {
	if !own(generationName(g.name, was.Highest+1)) {
		was.Highest = max(was.Highest, g.highest)
	}
	return &Group{name: g.name, limit: was.Limit, rolledIn: was.RolledIn, highest: was.Highest}
}
