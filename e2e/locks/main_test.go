// Package locks_test checks the enqueue that each file operation takes, and
// the commands that mount, unmount and show the table.
package locks_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// A test that needs its own close to take effect at once is not parallel. While another
// test starts a program, the child has a copy of every descriptor. For the same reason, a
// test in which an open may be refused awaits an empty table after it has written a file.
func TestMain(m *testing.M) { rig.Main(m) }

// grace is how long a test gives something that must not happen. A slow machine
// can only make such a test weaker; it cannot fail it.
const grace = 150 * time.Millisecond

// The C library's words for the errnos of a refusal.
const (
	eagain = "Resource temporarily unavailable"
	eacces = "Permission denied"
)

func testdata(name string) string { return rig.Source(filepath.Join("e2e/locks/testdata", name)) }

// python returns the command for a single-threaded Python program.
func python(program string, args ...string) []string {
	return append([]string{"python3", "-ISuc", "import os, sys\n" + program}, args...)
}

// open opens a file from the test's own process, which has many threads.
func open(t *testing.T, path string, flags int) int {
	t.Helper()
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o644)
	require.NoError(t, err)
	return fd
}

// touch opens a file and closes it again.
func touch(path string, flags int) error {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}
