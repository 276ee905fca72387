// Package rules defines what an operator can change on a live mount: the rules,
// which say by name how files are locked and written, and the settings.
//
// Locks: a Keeper takes editing, then the flock on the rules' lock file, then mu.
// Only mu is needed to read, and it is never held across a call to the disk.
package rules

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// A Kind is what a rule does to the files that match it.
type Kind uint8

// The kinds of rule.
const (
	// Exempt files take no enqueue.
	Exempt Kind = iota
	// Process files are held by a process and its descendants together.
	Process
	// Whole files are written all or nothing.
	Whole
	// Upload files are Whole, and their writer must close them itself.
	Upload
	// Versions files keep the content that they lose. So do Whole files.
	Versions
	kinds
)

// KindNames are the kinds as users write them, in the order of their values.
var KindNames = []string{"exempt", "process", "whole", "upload", "versions"}

func (k Kind) String() string { return KindNames[k] }

// MarshalText returns the kind's name.
func (k Kind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText takes a kind's name.
func (k *Kind) UnmarshalText(text []byte) error {
	return choose(k, "the kind", KindNames, string(text))
}

// choose sets v to the index of word in names.
func choose[T ~uint8](v *T, what string, names []string, word string) error {
	i := slices.Index(names, word)
	if i < 0 {
		last := len(names) - 1
		return fmt.Errorf("%s must be %s or %s, not %q", what, strings.Join(names[:last], ", "), names[last], word)
	}
	*v = T(i)
	return nil
}

// A Rule applies a kind to the files that match a glob.
type Rule struct {
	Kind Kind
	// Glob must be as CleanGlob returns it.
	Glob string
}

// These limits keep a rule within one write of .ctl/command, and matching quick.
const (
	// MaxGlob is the longest glob of a stored rule, in bytes.
	MaxGlob = 1024
	// MaxRules is how many rules can be stored.
	MaxRules = 1000
)

// Parse checks a rule that a user wants to store.
func Parse(kind, glob string) (r Rule, err error) {
	if err := r.Kind.UnmarshalText([]byte(kind)); err != nil {
		return r, err
	}
	if len(glob) > MaxGlob {
		return r, fmt.Errorf("a glob can have at most %d bytes", MaxGlob)
	}
	r.Glob, err = CleanGlob(glob)
	if r.Glob == "." || strings.HasPrefix(r.Glob+"/", "../") {
		return r, fmt.Errorf("%q matches no file; a glob is a name or a path from the mount's root, and '*' is every file", glob)
	}
	return r, err
}

// A Set is an unchanging set of rules. The nil Set is empty.
type Set struct {
	rules []Rule
	globs [kinds][]glob
}

// implied has the kinds that each kind includes.
var implied = [kinds][]Kind{Whole: {Versions}, Upload: {Whole, Versions}}

// NewSet returns the set of the rules given, which may repeat.
func NewSet(rules ...Rule) *Set {
	s := &Set{rules: slices.Clone(rules)}
	slices.SortFunc(s.rules, func(a, b Rule) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Glob, b.Glob)) })
	s.rules = slices.Compact(s.rules)
	for _, r := range s.rules {
		s.globs[r.Kind] = append(s.globs[r.Kind], compile(r.Glob))
		for _, kind := range implied[r.Kind] {
			s.globs[kind] = append(s.globs[kind], compile(r.Glob))
		}
	}
	return s
}

// Rules returns the rules, ordered by kind and glob. The caller must not change them.
func (s *Set) Rules() []Rule {
	if s == nil {
		return nil
	}
	return s.rules
}

// Has reports whether any name could match the kind.
func (s *Set) Has(kind Kind) bool { return s != nil && len(s.globs[kind]) > 0 }

// Match reports whether a rule of the kind applies to the dataset called name.
// A glob applies if it matches the name, a directory above it, or any one
// element of it. What matches Upload also matches Whole, and what matches
// Whole also matches Versions.
func (s *Set) Match(kind Kind, name string) bool {
	if !s.Has(kind) {
		return false
	}
	for at := name; at != "." && at != "/"; at = path.Dir(at) {
		base := path.Base(at)
		for _, g := range s.globs[kind] {
			if g.match(base) || at != base && g.match(at) {
				return true
			}
		}
	}
	return false
}

// A glob is a pattern with the plain text at its ends, which rejects most
// names at the cost of a comparison.
type glob struct{ pattern, prefix, suffix string }

// special has the characters that do not stand for themselves in a glob.
const special = `*?[]{}\`

func compile(pattern string) glob {
	first, last := strings.IndexAny(pattern, special), strings.LastIndexAny(pattern, special)
	if first < 0 {
		return glob{pattern, pattern, pattern}
	}
	// The slash beside a ** may match nothing.
	return glob{pattern, strings.TrimSuffix(pattern[:first], "/"), strings.TrimPrefix(pattern[last+1:], "/")}
}

func (g glob) match(name string) bool {
	return strings.HasPrefix(name, g.prefix) && strings.HasSuffix(name, g.suffix) && doublestar.MatchUnvalidated(g.pattern, name)
}

// CleanGlob checks a user's glob, and returns it in the form that rules keep.
func CleanGlob(text string) (string, error) {
	clean := path.Clean(text)
	switch {
	case text == "" || strings.Contains(text, "\x00") || !doublestar.ValidatePattern(clean):
		return "", fmt.Errorf("%q is not a valid glob", text)
	case path.IsAbs(clean):
		return "", fmt.Errorf("%q must be relative to the mount's root", text)
	}
	return clean, nil
}

// Literal returns a glob in which every character of name stands for itself.
func Literal(name string) string {
	var text []byte
	for _, b := range []byte(name) {
		if strings.IndexByte(special, b) >= 0 {
			text = append(text, '\\')
		}
		text = append(text, b)
	}
	return string(text)
}
