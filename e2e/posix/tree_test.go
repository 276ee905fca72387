package posix_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// While the kernel still believes in a directory or a file, its name in the
// backing directory becomes a link to something outside.
func TestSymlinkSwapDoesNotLeadTheDaemonOutOfTheTree(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		outside := rig.NewShell(t)
		outside.Sh(`mkdir sub; echo outside >f; setfattr -n user.k -v outside f`).OK()
		const survey = `find . -printf '%p %m %U %n %s %T@ %C@\n' | sort`
		before := outside.Sh(survey).OK()

		for _, swap := range []string{`mv "$d" "$d.old"; ln -s "$out" "$d"`, `rm "$d/f"; ln -s "$out/f" "$d/f"`} {
			for _, action := range []string{
				`cat <&8`, `cat $f`, `echo x >$f`, `truncate -s0 $f`, `chmod 777 $f`, `chown 7 $f`, `touch -d @1 $f`,
				`getfattr -d $f`, `setfattr -n user.k -v x $f`, `ln -L $f hard; cat hard`,
				`: >new`, `mkdir new`, `ln -s x new`, `mkfifo new`, `rm f`, `rmdir sub`, `mv f g`,
			} {
				// Through /proc, f is reached without a lookup that would find the link.
				r := m.Sh(`out=$2; dir=$(mktemp -d XXXXXX); d=$1/$dir; cd $dir; mkdir sub; echo inside >f; exec 8<f; f=/proc/self/fd/8
					`+swap+`; echo swapped; `+action, m.Backing, outside.Dir())
				require.True(t, strings.HasPrefix(r.Stdout, "swapped\n"), r)
				assert.NotContains(t, r.Stdout, "outside", action)
				require.Equal(t, before, outside.Sh(survey).OK(), action)
			}
		}
	}, "--allow-other")
}

func TestOnlyTheOwnerEntersWithoutAllowOther(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "data")
	m.In("/").As(rig.Alice).Run("cat", m.Path("f")).Exits(1, "Permission denied")
}

func TestStatfsIsThatOfTheBackingFilesystem(t *testing.T) {
	t.Parallel()
	m := rig.Options{Backing: rig.Tmpfs(t, "8m")}.Mount(t)
	m.Write("f", strings.Repeat("x", 1<<20))
	const format = "%b %f %a %c %d %S %l"
	assert.Equal(t, m.Run("stat", "-fc", format, m.Backing).OK(), m.Run("stat", "-fc", format, ".").OK())
}

func TestReadOnlyBackingFilesystem(t *testing.T) {
	t.Parallel()
	backing := rig.Tmpfs(t, "1m")
	m := rig.Options{Backing: backing}.Mount(t)
	m.Sh(`cd "$1"; mkdir ro; mount -t tmpfs none ro; echo data >ro/f; mount -o remount,ro ro`, backing).OK()
	assert.Equal(t, "data\n", m.Read("ro/f"))
	for _, script := range []string{`: >ro/f`, `: >ro/new`, `rm -f ro/f`, `mkdir ro/d`, `chmod 600 ro/f`} {
		m.Sh(script).Exits(1, "Read-only file system")
	}
}

// Two filesystems beneath the backing directory give out the same inode numbers.
func TestFilesOfDifferentFilesystemsStayApart(t *testing.T) {
	t.Parallel()
	m := rig.Options{Backing: rig.Tmpfs(t, "1m")}.Mount(t)
	m.Sh(`cd "$1"; for d in a b; do mkdir $d; mount -t tmpfs none $d; echo $d >$d/f; done`, m.Backing).OK()
	m.Hold(rig.OLD, "a/f")
	assert.Equal(t, "b\n", m.Sh(`[ ! a/f -ef b/f ]; cat b/f`).OK())
	require.ErrorIs(t, os.Rename(m.Path("b/f"), m.Path("a/g")), unix.EXDEV)
}

func TestLargeDirectoryIsListedOnceWhileItShrinks(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	const n = 3000
	m.Sh(`mkdir "$1/d"; cd "$1/d"; seq -f %040g "$2" | xargs touch`, m.Backing, fmt.Sprint(n)).OK()
	dir, err := os.Open(m.Path("d"))
	require.NoError(t, err)
	defer dir.Close()
	for range n {
		names, err := dir.Readdirnames(1)
		require.NoError(t, err)
		require.NoError(t, os.Remove(m.Path("d/"+names[0])))
	}
	require.NoError(t, os.Remove(m.Path("d")))
}

// A process can descend, a step at a time, to where no single path reaches.
func TestTreeDeeperThanPathMax(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		out := m.Run("python3", "-ISc", `import os
for _ in range(25):
    os.mkdir("d" * 200)
    os.chdir("d" * 200)
with open("f", "w") as f:
    f.write("deep")
os.rename("f", "g")
print(open("g").read(), os.listdir())`).OK()
		assert.Equal(t, "deep ['g']\n", out)
		m.Sh(`rm -r d*`).OK()
	})
}
