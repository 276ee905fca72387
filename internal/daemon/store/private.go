package store

import (
	"net/url"
	"os"
	"path"
	"strings"
)

// Private returns StateDir, for the packages that keep files of their own there.
// It belongs to the Store, so do not close it.
func Private(s *Store) *os.Root { return s.state.dir }

// System returns the name of this system, which is empty outside a sysplex.
func System(s *Store) string { return s.state.system }

// Systems returns every system that has had a directory in StateDir, live or
// dead. The last is "", the daemon that serves alone.
func Systems(s *Store) ([]string, error) {
	dirs, err := s.state.list(systemsDir)
	var systems []string
	for _, dir := range dirs {
		escaped, ok := strings.CutSuffix(path.Base(dir), ".d")
		if system, err := url.PathUnescape(escaped); ok && err == nil {
			systems = append(systems, system)
		}
	}
	return append(systems, ""), err
}

// SystemDir returns a system's own directory, as a path in Private. For OpenAt,
// join it to StateDir. Only this system's is sure to exist.
func SystemDir(system string) string { return systemDir(system) }

// WriteFile creates or replaces a file in Private, atomically and durably.
func WriteFile(s *Store, name string, data []byte) error { return s.state.writeDurably(name, data) }

// SyncDir makes the names in a directory of Private durable.
func SyncDir(s *Store, name string) error { return s.state.sync(name) }

// SyncParent makes the names durable in the directory that dir has open, which
// may be with O_PATH.
func SyncParent(s *Store, dir int) error { return syncParent(dir, s.state.anyFile()) }
