// Package template fills in the placeholders of a command or a path. They
// mean what they do in GNU parallel, but no shell ever sees the result.
package template

import (
	"slices"
	"strconv"
	"strings"
)

// Values are what the placeholders stand for.
type Values struct {
	Input string
	// Number is {#}, and Worker is {%}. One that is 0 is not yet known, and its
	// placeholder stays.
	Number, Worker int
}

const (
	// Number has no value until an item is queued.
	Number = "{#}"
	// Worker has no value until an item starts.
	Worker = "{%}"
)

var placeholders = []string{"{}", "{.}", "{/}", "{//}", "{/.}", Number, Worker}

// Has reports whether any of words has a placeholder.
func Has(words ...string) bool {
	return slices.ContainsFunc(placeholders, func(placeholder string) bool { return Uses(placeholder, words...) })
}

// Uses reports whether any of words has this placeholder.
func Uses(placeholder string, words ...string) (found bool) {
	for _, word := range words {
		replace(word, func(met string) string {
			found = found || met == placeholder
			return met
		})
	}
	return found
}

// Expand fills in a word. What it puts in is not looked at again.
func (v Values) Expand(word string) string { return replace(word, v.value) }

// replace gives each placeholder in a word its value. One in a second pair of braces,
// such as {{}}, only loses that pair.
func replace(word string, value func(placeholder string) string) string {
	var b strings.Builder
	for {
		end := strings.IndexByte(word, '}') + 1
		if end == 0 {
			return b.String() + word
		}
		start := max(strings.LastIndexByte(word[:end], '{'), 0)
		before, text, after := word[:start], word[start:end], word[end:]
		switch {
		case !slices.Contains(placeholders, text):
		case strings.HasSuffix(before, "{") && strings.HasPrefix(after, "}"):
			before, after = before[:len(before)-1], after[1:]
		default:
			text = value(text)
		}
		b.WriteString(before)
		b.WriteString(text)
		word = after
	}
}

// ExpandAll fills in each of words.
func (v Values) ExpandAll(words []string) []string {
	expanded := make([]string, len(words))
	for i, word := range words {
		expanded[i] = v.Expand(word)
	}
	return expanded
}

func (v Values) value(placeholder string) string {
	switch {
	case placeholder == "{}":
		return v.Input
	case placeholder == "{.}":
		return stem(v.Input)
	case placeholder == "{/}":
		return base(v.Input)
	case placeholder == "{//}":
		return dir(v.Input)
	case placeholder == "{/.}":
		return stem(base(v.Input))
	case placeholder == Number && v.Number != 0:
		return strconv.Itoa(v.Number)
	case placeholder == Worker && v.Worker != 0:
		return strconv.Itoa(v.Worker)
	}
	return placeholder
}

func base(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }

func stem(path string) string {
	if i := strings.LastIndexAny(path, "./"); i >= 0 && path[i] == '.' {
		return path[:i]
	}
	return path
}

// dir is dirname(1). filepath.Dir would fold "link/..".
func dir(path string) string {
	trimmed := strings.TrimRight(path, "/")
	if parent := strings.TrimRight(strings.TrimSuffix(trimmed, base(trimmed)), "/"); parent != "" {
		return parent
	}
	if strings.HasPrefix(path, "/") {
		return "/"
	}
	return "."
}
