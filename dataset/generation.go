package dataset

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/fault"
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
	Name  string `json:"-"`
	Limit int    `json:"limit"`
	// RolledIn is in ascending order, and may run past the limit.
	RolledIn []int `json:"rolled_in"`
	// Highest also counts the generations that are not rolled in.
	Highest int `json:"highest"`
}

// NewGroup returns the group whose directory has the given entries, and the given
// value of LimitAttr.
func NewGroup(name, limit string, entries []string) (*Group, error) {
	n, err := strconv.Atoi(limit)
	if err != nil || n < 1 || n > MaxGenerations {
		return nil, fmt.Errorf("its limit is %q; set it again with 'dsfs alloc --gdg --limit N'", limit)
	}
	g := &Group{Name: name, Limit: n}
	for _, base := range entries {
		if n := generationNumber(base); n > 0 {
			g.RolledIn, g.Highest = append(g.RolledIn, n), max(g.Highest, n)
		}
	}
	slices.Sort(g.RolledIn)
	return g, nil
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

// LeaveOut records that a job is still creating the dataset. If that is one of the
// group's generations, it has not rolled in, and its number is taken.
func (g *Group) LeaveOut(name string) {
	if path.Dir(name) != g.Name {
		return
	}
	pending := generationNumber(path.Base(name))
	g.RolledIn = slices.DeleteFunc(g.RolledIn, func(n int) bool { return n == pending })
	g.Highest = max(g.Highest, pending)
}

// Resolve returns the name of a generation: 0 is the newest, -1 the one before
// it, and 1 the next to be created.
func (g *Group) Resolve(relative int) (string, error) {
	switch have := min(len(g.RolledIn), g.Limit); {
	case relative > MaxGenerations:
		return "", fault.New(unix.EINVAL, fmt.Sprintf("generation (%+d) of %q is past the highest, (+%d)", relative, g.Name, MaxGenerations))
	case relative > 0:
		return generationName(g.Name, g.Highest+relative), nil
	case relative <= -have:
		return "", fault.New(unix.ENOENT, fmt.Sprintf("generation (%d) of %q does not exist: the group has %d", relative, g.Name, have))
	}
	return generationName(g.Name, g.RolledIn[len(g.RolledIn)-1+relative]), nil
}

// PastLimit returns the names of the generations that are due to roll off, oldest first.
func (g *Group) PastLimit() []string {
	var names []string
	for _, n := range g.RolledIn[:max(len(g.RolledIn)-g.Limit, 0)] {
		names = append(names, generationName(g.Name, n))
	}
	return names
}

// Rewind returns a group in which relative generations mean what they did in was.
// But if first, the lowest that the caller adds, is not its own, it gets a free number.
func (g *Group) Rewind(was Group, first int, own func(name string) bool) *Group {
	was.Name = g.Name
	if !own(generationName(g.Name, was.Highest+first)) {
		was.Highest = max(was.Highest, g.Highest)
	}
	return &was
}
