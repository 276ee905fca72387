package sysplex_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

// cachedView mounts a view of dir that, like a client of NFS, has pages and
// attributes of its own and believes them for a minute.
func cachedView(t *testing.T, dir string) string {
	t.Helper()
	sh := rig.NewShell(t)
	view := sh.Dir()
	sh.In("/").Run("bindfs", "-o", "attr_timeout=60,entry_timeout=60", dir, view).OK()
	t.Cleanup(func() { require.NoError(t, unix.Unmount(view, unix.MNT_DETACH)) })
	return view
}

func python(program string) []string {
	return []string{"python3", "-ISuc", "import mmap, os, sys\n" + program}
}

func TestContentIsCoherent(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a := p.joinWith("a", longLease, rig.Options{Backing: cachedView(t, p.backing)})
	b := p.joinWith("b", longLease, rig.Options{Backing: cachedView(t, p.backing)})
	for _, content := range []string{"one", "two", strings.Repeat("longer", 9999), "", "x"} {
		a.Write("f", content)
		assert.Equal(t, len(content), size(t, b.Path("f")))
		assert.Equal(t, content, b.Read("f"))
	}
	for range 3 {
		a.Sh("printf a >>f").OK()
		b.Sh("printf b >>f").OK()
	}
	assert.Equal(t, "xababab", a.Read("f"))

	a.Run(python(`m = mmap.mmap(os.open("f", os.O_RDWR), 0); m[:2] = b"MM"`)...).OK()
	assert.Equal(t, "MMbabab", b.Run(python(`print(mmap.mmap(os.open("f", os.O_RDONLY), 0, prot=mmap.PROT_READ)[:].decode(), end="")`)...).OK())

	// A waiter's kernel saw the size from before the wait, and this never asks again.
	writer := a.StartSh(`exec 9>>f; echo held; read -r _; printf ' and more' >&9`)
	writer.AwaitOutput("held")
	copier := b.Queue(python(`f = os.open("f", os.O_RDONLY); os.copy_file_range(f, os.open("copy", os.O_WRONLY | os.O_CREAT), 999)`)...)
	writer.Proceed()
	writer.Wait().OK()
	copier.Wait().OK()
	assert.Equal(t, "MMbabab and more", a.Read("copy"))
}

func size(t *testing.T, path string) int {
	t.Helper()
	var st unix.Stat_t
	require.NoError(t, unix.Stat(path, &st))
	return int(st.Size)
}

func TestNamesAreCoherent(t *testing.T) {
	t.Parallel()
	a, b, c := newPlex(t, etcdtest.Options{}).trio(longLease)
	b.Run("cat", "d/f").Exits(1, "No such file")
	a.Write("d/f", "created")
	assert.Equal(t, "created", b.Read("d/f"))
	a.Sh("printf replaced >d/new; mv d/new d/f").OK()
	assert.Equal(t, "replaced", b.Read("d/f"))
	a.Sh("mv d e; mkdir d").OK()
	assert.Equal(t, "d:\n\ne:\nf\n", b.Run("ls", "d", "e").OK())
	a.Run("ln", "e/f", "link").OK()
	holder := b.Hold(rig.OLD, "link")
	reader := c.Queue("cat", "e/f")
	holder.Release()
	reader.Wait().OK()

	for change, want := range map[string]string{"printf new >tmp; mv tmp f": "new+", "rm f": "+"} {
		a.Write("f", "old")
		job := a.Start("dsfs", "run", "--old", "f", "--", "sh", "-c", "echo held; read -r _; "+change)
		job.AwaitOutput("held")
		appender := b.QueueSh("printf + >>f")
		job.Proceed()
		job.Wait().OK()
		appender.Wait().OK()
		assert.Equal(t, want, c.Read("f"), change)
	}
}

func TestNamesChangingUnderWaiters(t *testing.T) {
	t.Parallel()
	a, b, c := newPlex(t, etcdtest.Options{}).trio(longLease)
	var workers []*rig.Process
	for seed, h := range []*host{a, a, b, b, c, c} {
		workers = append(workers, h.Within(3*rig.Patience).Start("python3", "-IS", rig.Source("e2e/sysplex/testdata/names.py"), strconv.Itoa(seed), "200"))
	}
	for _, w := range workers {
		w.Wait().OK()
	}
}
