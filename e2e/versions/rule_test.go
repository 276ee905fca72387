package versions_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// losses are ways in which a program can take the content from the file $1.
var losses = []struct {
	script, why string
	// copies is set if the version cannot be the old file itself.
	copies bool
}{
	{`echo new >$1`, "rewritten", false},
	{`sort -o $1 $1`, "rewritten", false},
	{`cp /etc/passwd $1`, "rewritten", false},
	{`sed -i s/b/x/ $1`, "replaced", false},
	{`rm $1`, "removed", false},
	{`ln $1 $1.link; rm $1`, "removed", true},
	{`ln $1 $1.link; echo new >$1`, "rewritten", true},
	{`exec 3<>$1; printf x >&3; printf y >&3`, "updated", true},
	{`perl -e 'truncate $ARGV[0], 1' $1`, "updated", true},
	{`python3 -ISc 'import mmap, sys; f = open(sys.argv[1], "r+b"); m = mmap.mmap(f.fileno(), 0); m[0] = 65; m.flush()' $1`, "updated", true},
}

func TestEachLossMakesOneVersionThatUndoPutsBack(t *testing.T) {
	t.Parallel()
	for name, o := range map[string]rig.Options{"root": {}, "an ordinary user": {UID: rig.Nobody}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := keeping(t, o)
			for i, loss := range losses {
				file := fmt.Sprint("f", i)
				m.Sh(`echo b >$1; echo a >>$1; chmod 640 $1`, file).OK()
				before, err := os.Stat(filepath.Join(m.Backing, file))
				require.NoError(t, err)
				m.Sh(loss.script, file).OK()

				list := versionsOf(t, m.Shell, file)
				require.Len(t, list, 1, loss.script)
				assert.Equal(t, loss.why, list[0].Why, loss.script)
				assert.NotEmpty(t, list[0].Program, loss.script)
				stored, _ := filepath.Glob(filepath.Join(m.Backing, ".dsfs/versions", file, "*"))
				kept, err := os.Stat(stored[0])
				require.NoError(t, err)
				assert.Equal(t, loss.copies, !os.SameFile(before, kept), loss.script)

				assert.Equal(t, "b\na\nb\na\n640\n",
					m.Sh(`cat .ctl/versions/$1/*; dsfs undo $1 >&2; cat $1; stat -c %a $1`, file).OK(), loss.script)
			}
		})
	}
}

// The kernel reports each close late, and no hold makes the next open of an exempt file wait for that.
func TestEachRewriteOfAnExemptFileMakesAVersion(t *testing.T) {
	t.Parallel()
	m := keeping(t, rig.Options{})
	m.Sh(`dsfs rule add exempt f; for i in {0..20}; do echo $i >f; done`).OK()
	assert.Len(t, versionsOf(t, m.Shell, "f"), 20)
}

func TestWhatLosesNothingMakesNoVersion(t *testing.T) {
	t.Parallel()
	m := keeping(t, rig.Options{})
	m.Sh(`echo a >f; echo b >>f; : <>f; touch f; chmod 600 f; mv f g
		python3 -ISc 'open("g", "a+").write("c\n")'
		exec 3>scratch; rm scratch; echo secret >&3`).OK()
	assert.Empty(t, versionsOf(t, m.Shell, "."))
}

func TestAFileInAnotherFilesystemIsKeptByACopy(t *testing.T) {
	t.Parallel()
	backing := rig.TempDir(t)
	nested := filepath.Join(backing, "project")
	require.NoError(t, os.Mkdir(nested, 0o755))
	require.NoError(t, unix.Mount("tmpfs", nested, "tmpfs", 0, ""))
	t.Cleanup(func() { _ = unix.Unmount(nested, unix.MNT_DETACH) })
	m := keeping(t, rig.Options{Backing: backing})
	assert.Equal(t, "1\n2\n2\n1\n", m.Sh(`cd project; echo 1 >f; echo 2 >f; rm f
		cat ../.ctl/versions/project/f/*
		dsfs undo f >&2; cat f
		dsfs undo f --to $(ls ../.ctl/versions/project/f | head -1) >&2; cat f`).OK())
}

func TestADamagedStoreLosesNothing(t *testing.T) {
	t.Parallel()
	m := keeping(t, rig.Options{})
	m.Write("f", "text")
	obstacle := filepath.Join(m.Backing, ".dsfs/versions")
	require.NoError(t, os.WriteFile(obstacle, nil, 0o600))
	m.Run("rm", "f").Exits(1, "Input/output error")
	m.AwaitLog("the store of versions is damaged")
	m.Run("dsfs", "versions", "f").Exits(1, "damaged", "move aside")
	require.NoError(t, os.Remove(obstacle))
	m.AllowLog("some versions cannot be listed")
	assert.Equal(t, "text", m.Sh(`rm f; dsfs undo f >&2; cat f`).OK())
}
