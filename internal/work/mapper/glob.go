package mapper

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
)

// A glob is one of the patterns of --watch.
type glob struct {
	text string
	// prefix is the directory before the first wildcard, as it was written and
	// ready for a name to be appended. root is its canonical path.
	prefix, root string
	// parts are the rest, one for each level of directory.
	parts   []string
	exclude Exclusions
}

// A position is the parts of a glob, by index, that the next name may match.
type position []int

func parseGlob(text string) (*glob, error) {
	base, rest := doublestar.SplitPattern(text)
	g := &glob{text: text, parts: slices.DeleteFunc(strings.Split(rest, "/"), func(part string) bool { return part == "" })}
	if base != "." || strings.HasPrefix(text, "./") {
		g.prefix = strings.TrimSuffix(base, "/") + "/"
	}
	if info, err := os.Stat(text); len(g.parts) == 0 || err == nil && info.IsDir() {
		return nil, cli.Usagef("--watch takes globs, and %s is a directory; try '%s/*'", ctl.Quote(text), ctl.Escape(strings.TrimSuffix(text, "/")))
	}
	if slices.ContainsFunc(g.parts, func(part string) bool { return !doublestar.ValidatePattern(part) }) {
		return nil, cli.Usagef("%s is not a valid glob; close each [ and { before the next /, or put a backslash before it", ctl.Quote(text))
	}
	if g.parts[len(g.parts)-1] == "**" {
		g.parts = append(g.parts, "*")
	}
	_, err := os.Stat(base + "/.")
	if err == nil {
		g.root, err = ctl.Canonical(base)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot watch %s; make its directory first: %w", ctl.Quote(text), err)
	}
	return g, nil
}

// start returns the position in the glob's root.
func (g *glob) start() position { return g.reach(nil, 0) }

// reach adds a part to a position, and those after it if it can match no name at all.
func (g *glob) reach(at position, part int) position {
	for ; !slices.Contains(at, part); part++ {
		at = append(at, part)
		if g.parts[part] != "**" {
			break
		}
	}
	return at
}

// step reports whether a file of this name matches, and returns the position in a
// directory of this name. That is empty if nothing in there can match.
func (g *glob) step(at position, name string) (matches bool, inside position) {
	for _, i := range at {
		switch part := g.parts[i]; {
		case inTransit(name, part):
		case part == "**":
			inside = g.reach(inside, i)
		case !doublestar.MatchUnvalidated(part, name):
		case i == len(g.parts)-1:
			matches = true
		default:
			inside = g.reach(inside, i+1)
		}
	}
	return matches, inside
}

// matches reports whether the glob matches a canonical path.
func (g *glob) matches(path string) (matches bool) {
	below, ok := ctl.Beneath(g.root, path)
	if !ok || g.exclude.match(g.prefix+below) {
		return false
	}
	at := g.start()
	for name := range strings.SplitSeq(below, "/") {
		matches, at = g.step(at, name)
	}
	return matches
}

// example returns a path below the root that the glob probably matches.
func (g *glob) example() string {
	return strings.NewReplacer("**", "x", "*", "x", "?", "x").Replace(strings.Join(g.parts, "/"))
}
