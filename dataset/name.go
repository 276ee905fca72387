package dataset

import (
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// StateDir is the directory, in the root, that holds dsfs's private state.
const StateDir = ".dsfs"

// CheckName reports why name cannot be a dataset's name. The error wraps EINVAL.
func CheckName(name string) error {
	top, _, _ := strings.Cut(name, "/")
	switch {
	case name != path.Clean(name) || top == "" || top == ".." || strings.ContainsRune(name, 0):
		return fmt.Errorf("%q is not a clean path inside the mount: %w", name, unix.EINVAL)
	case top == StateDir || top == ".ctl":
		return fmt.Errorf("%q is in %s, which is reserved for dsfs: %w", name, top, unix.EINVAL)
	}
	return nil
}
