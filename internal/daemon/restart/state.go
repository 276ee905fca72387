package restart

import (
	"fmt"
	"strings"
	"time"

	"dsfs/internal/common/stamp"
)

// A State describes what a dataset holds at one moment. It is Absent, Unknown, or
// "DESCRIPTION = CONTENT". A record of version 0 has only the description.
type State string

// The states that describe no content.
const (
	Absent  State = "absent"
	Unknown State = ""
)

const fileLayout = "%d bytes at %d.%d"

// A Look returns the present state of a dataset.
type Look func(name string) State

// File returns the state of a file that has a stamp.
func File(s stamp.Stamp) State {
	modified := time.Unix(0, s.Modified)
	return State(fmt.Sprintf(fileLayout+" = %s", s.Size, modified.Unix(), modified.Nanosecond(), s.Content()))
}

// Tree returns the state of a directory, from digests of the Parts of all that is in it.
func Tree(descriptions, contents []byte) State {
	return State(fmt.Sprintf("tree %.16x = %.16x", descriptions, contents))
}

// uncounted is the content of a tree that was too large to read.
const uncounted = "uncounted"

// Uncounted returns the state of a tree of which s covers only a part. It is the Same as no other.
func (s State) Uncounted() State {
	description, _ := s.Parts()
	return State(description + " = " + uncounted)
}

func (s State) isUncounted() bool { return strings.HasSuffix(string(s), uncounted) }

// Parts returns the state's two halves. The second may be empty.
func (s State) Parts() (description, content string) {
	description, content, _ = strings.Cut(string(s), " = ")
	return description, content
}

// Same reports whether two states are known to have the same content.
func (s State) Same(other State) bool {
	description, content := s.Parts()
	otherDescription, otherContent := other.Parts()
	if content != "" && otherContent != "" {
		return content == otherContent && content != uncounted
	}
	return s != Unknown && description == otherDescription
}

// File returns a file's size and modification time. ok is false for any other state.
func (s State) File() (size int64, modified time.Time, ok bool) {
	var seconds, nanoseconds int64
	_, err := fmt.Sscanf(string(s), fileLayout, &size, &seconds, &nanoseconds)
	return size, time.Unix(seconds, nanoseconds), err == nil
}

// IsTree reports whether the state is a directory's.
func (s State) IsTree() bool { return strings.HasPrefix(string(s), "tree ") }

func (s State) isFile() bool {
	_, _, ok := s.File()
	return ok
}

func (s State) isEmptyFile() bool {
	size, _, ok := s.File()
	return ok && size == 0
}
