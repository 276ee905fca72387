// Package atomic_test checks 'dsfs run --atomic' with real programs.
package atomic_test

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// atomically returns the command that runs a script as an atomic job.
func atomically(script string, flags ...string) []string {
	return slices.Concat([]string{"dsfs", "run", "--atomic"}, flags, []string{"--", "bash", "-ec", script})
}

// paused starts an atomic job, and returns once it has run first. It runs rest when told to proceed.
func paused(sh rig.Shell, first, rest string, flags ...string) *rig.Process {
	p := sh.Start(atomically(first+"; echo paused; read -r; "+rest, flags...)...)
	p.AwaitOutput("paused")
	return p
}

// recentTimes is a moment after every time that a test sets, and before any that a change gives.
const recentTimes = 1_000_000_000

// survey describes each name beneath a directory: its type, mode, owner, time, content,
// attributes and other names. Unless exact is set, all recent times look alike.
func survey(tb testing.TB, root string, exact bool) string {
	tb.Helper()
	var lines []string
	firstName := map[uint64]string{}
	require.NoError(tb, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err == nil {
			err = unix.Lstat(path, &st)
		}
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(path, root)
		if firstName[st.Ino] == "" {
			firstName[st.Ino] = name
		}
		if !exact && st.Mtim.Sec > recentTimes {
			st.Mtim = unix.Timespec{}
		}
		lines = append(lines, fmt.Sprintf("%s mode=%o owner=%d:%d time=%d links=%d first=%s %s %s",
			name, st.Mode, st.Uid, st.Gid, st.Mtim.Nano(), st.Nlink, firstName[st.Ino], contentOf(tb, path, &st), attributesOf(tb, path)))
		return nil
	}))
	return strings.Join(lines, "\n")
}

func contentOf(tb testing.TB, path string, st *unix.Stat_t) string {
	tb.Helper()
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		target, err := os.Readlink(path)
		require.NoError(tb, err)
		return "-> " + target
	case unix.S_IFREG:
		data, err := os.ReadFile(path)
		require.NoError(tb, err)
		return fmt.Sprintf("size=%d/%d %.6x", st.Size, len(data), sha256.Sum256(data))
	}
	return ""
}

func attributesOf(tb testing.TB, path string) (all []string) {
	tb.Helper()
	buffer := make([]byte, 1024)
	size, err := unix.Llistxattr(path, buffer)
	require.NoError(tb, err)
	for key := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if key != "" && !strings.HasPrefix(key, "user.dsfs.") {
			size, err := unix.Lgetxattr(path, key, buffer)
			require.NoError(tb, err)
			all = append(all, fmt.Sprintf("%s=%q", key, buffer[:size]))
		}
	}
	slices.Sort(all)
	return all
}
