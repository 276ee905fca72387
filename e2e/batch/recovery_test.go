package batch

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// The archive is a backing directory of release 4d3ed29, whose daemon was killed
// in the middle of this job, once that had written to master and to the report:
//
//	dsfs run --name POST --dd M:old,keep,restore=master \
//	    --dd T:old,delete,keep=trans --dd 'R:new=reports(+1)' -- ...
func TestAJobOfTheFirstReleaseIsRecovered(t *testing.T) {
	t.Parallel()
	sh := rig.NewShell(t)
	sh.Run("tar", "--xattrs", "-xf", rig.Source("e2e/batch/testdata/format1.tar.gz")).OK()
	require.Equal(t, "torn\n", sh.Run("cat", "master").OK())

	m := rig.Options{Backing: sh.Dir()}.Mount(t)
	m.AwaitLog("unfinished job")
	assert.Equal(t, "old\n", m.Read("master"))
	assert.Equal(t, "input\n", m.Read("trans"))
	assert.Equal(t, []string{"G0001V00"}, list(t, m.Path("reports")))
	assert.Equal(t, "first\n", m.Run(job("cat $DD_R", "--dd", "R:shr=reports(0)")...).OK())
	assert.Contains(t, m.Run("dsfs", "ls", "--json", "master").OK(), `"fb"`)
	assert.Empty(t, journal(t, m))
	assert.Equal(t, "2\n", m.Stored(".dsfs/format"))
}

func TestRecoveryNamesADamagedCopyAndKeepsBoth(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("unfinished job")
	m.AllowLog("left as it is")
	m.Write("f", "the old content")
	p := midJob(m.Shell, "echo torn >f", "--dd", "F:old,keep,restore=f")
	m.KillDaemon()
	p.Wait().Exits(125)
	id := journal(t, m)[0]
	require.NoError(t, os.Truncate(filepath.Join(m.Backing, ".dsfs/local/txn", id, "0.old"), 3))

	m.Remount()
	assert.Contains(t, m.AwaitLog("saved copy has been altered"), "dsfs versions")
	assert.Equal(t, "torn\n", m.Read("f"))
	assert.Equal(t, "the", m.Sh(`cat .ctl/versions/f/*`).OK())
}
