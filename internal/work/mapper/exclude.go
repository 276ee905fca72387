package mapper

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
)

// Exclusions are the globs of --exclude. As in .gitignore, one with no slash matches a
// name at any depth, and one that matches a directory matches all that is in it.
type Exclusions []string

func (x Exclusions) check() error {
	for _, glob := range x {
		if glob == "" || !doublestar.ValidatePattern(glob) {
			return cli.Usagef("--exclude %s is not a valid glob; close each [ and {, or put a backslash before it", ctl.Quote(glob))
		}
	}
	return nil
}

// match reports whether an input, as the user spelled it, is excluded.
func (x Exclusions) match(input string) bool {
	return slices.ContainsFunc(x, func(glob string) bool {
		glob = path.Clean(glob)
		for at := path.Clean(input); at != "." && at != "/"; at = path.Dir(at) {
			if doublestar.MatchUnvalidated(glob, at) || doublestar.MatchUnvalidated(glob, path.Base(at)) {
				return true
			}
		}
		return false
	})
}

// apply removes the excluded inputs, and says how many of the first operands are left.
func (x Exclusions) apply(inputs []string, operands int) (left []string, operandsLeft int) {
	for i, input := range inputs {
		if (i >= operands || input != Stdin) && x.match(input) {
			continue
		}
		left = append(left, input)
		if i < operands {
			operandsLeft++
		}
	}
	return left, operandsLeft
}

// transitSuffixes are what uploaders, browsers and editors add to the name of a file
// that they have yet to finish. Some close it, and open it again, before they rename it.
var transitSuffixes = []string{
	".part", ".filepart", ".partial", ".crdownload", ".download", ".opdownload", ".tmp", ".temp", ".swp", "._copying_", "~",
}

// inTransit reports whether a name is one for a file in transit, and the part of a glob
// does not spell out that it wants those. As in a shell, that goes for a leading dot,
// which is rsync's way.
func inTransit(name, part string) bool {
	if name[0] == '.' && part[0] != '.' {
		return true
	}
	name, part = strings.ToLower(name), strings.ToLower(part)
	spelled := strings.FieldsFunc(part, func(r rune) bool { return strings.ContainsRune("*?.{,}", r) })
	return slices.ContainsFunc(transitSuffixes, func(suffix string) bool {
		return strings.HasSuffix(name, suffix) && !strings.HasSuffix(part, suffix) && !slices.Contains(spelled, strings.TrimPrefix(suffix, "."))
	})
}
