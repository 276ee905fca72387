package dataset

import (
	"maps"
	"path"
	"slices"
)

// Fixed is a group as one job sees it. As in JCL, (0) and those before it stay what
// they were when the job first used the group, and (+1) stays the one that it added.
type Fixed struct {
	Group
	// Added has the number of each generation that the job has added, by its relative number.
	Added map[int]int `json:"added,omitempty"`
}

// Resolve returns the name of a generation.
func (f Fixed) Resolve(relative int) (string, error) {
	if n, ok := f.Added[relative]; ok {
		return generationName(f.Name, n), nil
	}
	return f.Group.Resolve(relative)
}

// With returns f once the job has added a generation as the given relative one.
func (f Fixed) With(relative int, name string) Fixed {
	added := map[int]int{}
	maps.Copy(added, f.Added)
	added[relative] = generationNumber(path.Base(name))
	return Fixed{Group: f.Group, Added: added}
}

// Adding returns f for a step that creates some relative generations, with numbers that
// are free in the group as it is now. A (+2) that follows the job's (+1) leaves no gap.
func (f Fixed) Adding(now *Group, created []int) Fixed {
	f.Highest, f.Added = now.Highest, maps.Clone(f.Added)
	for _, relative := range created {
		delete(f.Added, relative)
	}
	if len(created) > 0 && f.Added[slices.Min(created)-1] != 0 {
		f.Highest -= slices.Min(created) - 1
	}
	return f
}

// Missed returns the newest generation of the group as it is now, if a step that reads
// (0) in order to create relative generation first would pass over it, and so lose what
// it holds. Otherwise it returns "".
func (f Fixed) Missed(now *Group, first int) string {
	newest := now.newest()
	if newest <= f.newest() || newest >= f.Highest+first {
		return ""
	}
	for relative, n := range f.Added {
		if n == newest && relative < first {
			return ""
		}
	}
	return generationName(f.Name, newest)
}

func (g *Group) newest() int {
	if len(g.RolledIn) == 0 {
		return 0
	}
	return g.RolledIn[len(g.RolledIn)-1]
}
