package migrate

import (
	"bytes"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/daemon/dispose"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
)

// An old is a backing directory that release 76424a8 wrote. Its daemon was killed in the
// middle of a rewrite, an append, an update, an update of a file with two names, a new file,
// a write through the text view, and this job, with one failed write kept from before:
//
//	dsfs run --name POST --dd M:old,keep,restore=master \
//	    --dd T:old,delete,keep=trans --dd 'R:new=reports(+1)' -- ...
type old struct {
	t   *testing.T
	dir string
	log bytes.Buffer
	// failures has the failed versions of some files, as of the last mount.
	failures map[string][]string
}

func unpack(t *testing.T) *old {
	t.Helper()
	o := &old{t: t, dir: t.TempDir()}
	output, err := exec.CommandContext(t.Context(), "tar", "-C", o.dir, "-xpf", "testdata/busy1.tar.gz").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return o
}

type crash struct{}

// mount migrates and recovers as a daemon does. It reports whether the migration came
// to an nth crash point, at which it is ended.
func (o *old) mount(n int) (crashed bool) {
	s, err := store.Open(o.dir, store.Options{})
	require.NoError(o.t, err)
	defer s.Close()
	kept, err := versions.Open(s)
	require.NoError(o.t, err)
	log := slog.New(slog.NewTextHandler(&o.log, nil))
	journal := txn.Open(s, kept, log)
	(&dispose.Manager{Store: s, Journal: journal, Versions: kept, Log: log}).Attach()
	journal.OnCrashPoint(func() {
		n--
		if n == 0 {
			panic(crash{})
		}
	})
	defer func() {
		if p := recover(); p == (crash{}) {
			crashed = true
		} else if p != nil {
			panic(p)
		}
	}()
	require.NoError(o.t, Run(s, journal, kept, log))
	n = -1
	require.NoError(o.t, journal.Recover("", nil))
	o.readFailures(kept)
	return false
}

func (o *old) readFailures(kept *versions.Store) {
	o.failures = map[string][]string{}
	for _, name := range []string{"sub/undone.csv", "sub/new.csv", "master"} {
		list, err := kept.List(name)
		require.NoError(o.t, err)
		for _, v := range list {
			file, err := kept.OpenContent(v, os.O_RDONLY)
			require.NoError(o.t, err)
			content, _ := io.ReadAll(file)
			require.NoError(o.t, file.Close())
			if v.Why == versions.Failed {
				o.failures[name] = append(o.failures[name], string(content))
			}
		}
	}
}

func (o *old) glob(pattern string) []string {
	names, err := filepath.Glob(filepath.Join(o.dir, pattern))
	require.NoError(o.t, err)
	return names
}

func (o *old) read(name string) string {
	data, err := os.ReadFile(filepath.Join(o.dir, name))
	if os.IsNotExist(err) {
		return "absent"
	}
	require.NoError(o.t, err)
	return string(data)
}

func TestAllIsRecoveredWhereverTheMigrationCrashes(t *testing.T) {
	// Each entry takes the same steps, so every third crash point covers them all.
	for n, crashed := 1, true; crashed; n += 3 {
		o := unpack(t)
		crashed = o.mount(n)
		o.mount(-1)
		for name, want := range map[string]string{
			"sub/rewritten.csv": "old rewritten\n", "sub/appended.csv": "old appended\n", "sub/updated.csv": "old updated\n",
			"sub/linked.csv": "old linked\n", "link": "old linked\n", "sub/new.csv": "absent", "cards": "OLD1    OLD2    ",
			"master": "old master\n", "trans": "input\n", "reports/G0001V00": "first\n", "reports/G0002V00": "absent", ".dsfs/format": "2\n",
		} {
			assert.Equal(t, want, o.read(name), "%s after crash %d", name, n)
		}
		assert.Equal(t, map[string][]string{"sub/undone.csv": {"a failed write\n"}, "sub/new.csv": {"HALF\n"}, "master": {"torn\n"}}, o.failures)
		for _, pattern := range []string{"failed", "local/journal", "local/writes", "local/txn/*"} {
			assert.Empty(t, o.glob(".dsfs/"+pattern))
		}
		assert.NotContains(t, o.log.String(), "level=ERROR")
	}
}

func TestAJobGoesOnFromItsRecordedOutcome(t *testing.T) {
	for outcome, want := range map[string][3]string{
		"normal":    {"torn\n", "absent", "half\n"},
		"abnormal":  {"old master\n", "input\n", "absent"},
		"unstarted": {"torn\n", "input\n", "absent"},
	} {
		o := unpack(t)
		intent := o.glob(".dsfs/local/journal/*/running@")[0]
		require.NoError(t, os.Rename(intent, filepath.Join(filepath.Dir(intent), outcome+"@")))
		o.mount(-1)
		assert.Equal(t, want, [3]string{o.read("master"), o.read("trans"), o.read("reports/G0002V00")}, outcome)
	}
}

func TestARestoreThatWasHalfDoneIsNoError(t *testing.T) {
	o := unpack(t)
	dir := o.glob(".dsfs/local/journal/*")[0]
	require.NoError(t, os.Rename(dir+"/running@", dir+"/abnormal@"))
	require.NoError(t, os.Rename(dir+"/saved/0", filepath.Join(o.dir, "master")))
	o.mount(-1)
	assert.Equal(t, "old master\n", o.read("master"))
	assert.NotContains(t, o.log.String(), "level=ERROR")
}

func TestADamagedEntryStaysAndIsReported(t *testing.T) {
	o := unpack(t)
	saved := o.glob(".dsfs/local/writes/*.copy")[0]
	require.NoError(t, os.Truncate(saved[:len(saved)-len(copySuffix)], 0))
	require.NoError(t, os.Truncate(o.glob(".dsfs/local/journal/*/running@")[0], 9))
	o.mount(-1)
	assert.FileExists(t, saved)
	assert.Len(t, o.glob(".dsfs/local/journal/*/saved/0"), 1)
	assert.Equal(t, 2, bytes.Count(o.log.Bytes(), []byte("cannot be undone")), "%s", &o.log)
	assert.Equal(t, "old rewritten\n", o.read("sub/rewritten.csv"))
}
