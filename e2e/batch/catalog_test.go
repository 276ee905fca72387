package batch

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/command/catalog"
)

func ls(t *testing.T, m *rig.Mount, args ...string) (entries []catalog.Entry) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(m.Run(append([]string{"dsfs", "ls", "--json"}, args...)...).OK()), &entries))
	return entries
}

func TestLs(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	assert.Equal(t, "[]\n", m.Run("dsfs", "ls", "--json").OK())
	m.Sh(`printf abcdef | tee fixed short >/dev/null; dsfs alloc fixed --recfm fb --lrecl 2; dsfs alloc short --recfm f --lrecl 4
		dsfs alloc g --gdg --limit 3 --recfm vb; dsfs run --dd 'OUT:new=g(+1)' -- true`).Exits(0, "warning: short")
	assert.Equal(t, `NAME        TYPE     RECFM  LRECL  RDW  SIZE  RECORDS  HOLDERS
fixed       file     fb     2      -    6     3        -
g           gdg:1/3  vb     -      zos  -     -        -
short       file     f      4      -    6     ?        -
g/G0001V00  file     vb     -      zos  0     0        -
`, m.Run("dsfs", "ls", ".", "g(0)").Exits(0, "short: offset 4").Stdout)
	assert.Contains(t, m.Run("dsfs", "ls", "missing", "fixed").Exits(1, "missing: no such file").Stdout, "fixed")
	m.Run("dsfs", "ls", "g(-1)").Exits(1, "generation (-1)")
	assert.Contains(t, m.In("/").Run("dsfs", "ls").OK(), m.Path("fixed"))
}

func TestLsAndAllocNeverWait(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("dir/f", "1\n2\n")
		outer := midJob(m.Shell, "exec 3>>dir/f; echo 3 >&3", "--name", "POST", "--old", "dir")
		reader := m.Queue("cat", "dir/f")

		m.Run("dsfs", "alloc", "dir/f", "--recfm", "text").OK()
		e := ls(t, m, "dir")[0]
		assert.EqualValues(t, 3, *e.Records)
		require.Len(t, e.Holders, 2)
		assert.Equal(t, "POST", e.Holders[1].Job)
		require.Len(t, e.Waiters, 1)
		assert.Equal(t, reader.PID, e.Waiters[0].PID)
		assert.Regexp(t, `OLD job POST, pid \d+ .*; 1 waiter\n$`, m.Run("dsfs", "ls", "dir/f").OK())
		outer.Release()
		reader.Wait().OK()
	})
}

func TestAllocRefusesWrongFlags(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	for args, want := range map[string]string{"--recfm fb": "need an lrecl", "--recfm vbs": "spanned", "--gdg": "--limit", "--limit 3": "--gdg"} {
		m.Run(strings.Fields("dsfs alloc new "+args)...).Exits(2, want)
	}
	assert.Empty(t, list(t, m.Root))
}

func TestABackingFilesystemWithoutXattrs(t *testing.T) {
	t.Parallel()
	m := mountOver(t, "ramfs", "")
	m.Run("dsfs", "alloc", "f", "--recfm", "f", "--lrecl", "80").Exits(1, "no extended attributes")
	m.Run("dsfs", "alloc", "g", "--gdg", "--limit", "2").Exits(1, "no extended attributes")
	assert.Empty(t, list(t, m.Root))

	m.Write("f", "old\n")
	m.Run(job(": >f; exit 9", "--dd", "F:old,keep,restore=f")...).Exits(9)
	assert.EqualValues(t, 1, *ls(t, m, "f")[0].Records)
}
