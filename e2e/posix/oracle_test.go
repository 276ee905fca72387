package posix_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// transcript runs a script of system calls as a user, in a directory that it
// first makes if need be. testdata/calls.py explains the script and the result.
func transcript(t *testing.T, uid uint32, dir, script string) string {
	t.Helper()
	interpreter, err := os.ReadFile("testdata/calls.py")
	require.NoError(t, err)
	sh := rig.NewShell(t).As(uid).Within(2 * time.Minute)
	return sh.Input(script).Sh(`mkdir -p "$1"; cd "$1"; exec python3 -ISc "$2"`, dir, string(interpreter)).OK()
}

// An oracle is what a script does on the backing filesystem itself.
type oracle struct {
	uid                       uint32
	script, transcript, final string
}

func consult(t *testing.T, uid uint32, script string) oracle {
	t.Helper()
	parent := rig.TempDir(t)
	require.NoError(t, os.Chown(parent, int(uid), int(uid)))
	dir := parent + "/calls"
	return oracle{uid, script, transcript(t, uid, dir, script), transcript(t, 0, dir, "")}
}

// check requires that the script does the same on a mount, and leaves the same
// in the backing directory.
func (o oracle) check(t *testing.T, m *rig.Mount) {
	t.Helper()
	requireSameLines(t, o.transcript, transcript(t, o.uid, m.Path("calls"), o.script))
	requireSameLines(t, o.final, transcript(t, 0, m.Backing+"/calls", ""))
}

// requireSameLines shows the first difference, since the rest follow from it.
func requireSameLines(t *testing.T, want, got string) {
	t.Helper()
	if want == got {
		return
	}
	wants, gots := strings.SplitAfter(want, "\n"), strings.SplitAfter(got, "\n")
	same := 0
	for wants[same] == gots[same] {
		same++
	}
	excerpt := func(lines []string, from, to int) string {
		return strings.Join(lines[max(from, 0):min(to, len(lines))], "")
	}
	t.Fatalf("after\n%s\nthe backing filesystem has\n%s\nbut the mount has\n%s",
		excerpt(wants, same-12, same), excerpt(wants, same, same+4), excerpt(gots, same, same+4))
}

// The scripts named *.users.calls change user, so only root can run them.
func TestCallsActAsOnTheBackingFilesystem(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob("testdata/*.calls")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		script, err := os.ReadFile(path)
		require.NoError(t, err)
		name := strings.TrimSuffix(filepath.Base(path), ".calls")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rig.Modes(t, consult(t, 0, string(script)).check, "--allow-other")
			if !strings.HasSuffix(name, ".users") {
				t.Run("unprivileged", func(t *testing.T) {
					consult(t, rig.Nobody, string(script)).check(t, rig.Options{UID: rig.Nobody}.Mount(t))
				})
			}
		})
	}
}

// With passthrough, the kernel keeps the O_APPEND of the open for good.
func TestAppendingCanBeTurnedOffWithoutPassthrough(t *testing.T) {
	t.Parallel()
	consult(t, 0, `import fcntl
		fd = open("log", O_RDWR|O_CREAT|O_APPEND); write(fd, b"appended")
		fcntl.fcntl(fd, fcntl.F_SETFL, 0); pwrite(fd, b"A", 0)`).check(t, rig.New(t, "--passthrough", "off"))
}
