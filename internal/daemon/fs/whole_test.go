package fs

import (
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/whole"
)

// newRuledFixture returns a fixture in which a rule covers every file.
func newRuledFixture(t *testing.T, kind rules.Kind) *fixture {
	t.Helper()
	x := newFixture(t, locks.NewLocalTable())
	var err error
	x.Versions, err = versions.Open(x.Store)
	require.NoError(t, err)
	x.Journal = txn.Open(x.Store, x.Versions, x.Log)
	x.Writes = whole.Open(x.Store, x.Journal, x.Log, nil)
	x.Writes.Keeps = func(string) bool { return true }
	require.NoError(t, x.Journal.Recover("", nil))
	x.Locks.SetRules(rules.NewSet(rules.Rule{Kind: kind, Glob: "*"}))
	return x
}

func (x *fixture) node(name string) uint64 {
	node, status := x.lookup(root, name)
	x.ok(status)
	return node
}

// versionsOf returns why each version of a dataset was kept, the oldest first.
func (x *fixture) versionsOf(name string) (reasons []versions.Reason) {
	all, err := x.Versions.List(name)
	require.NoError(x.t, err)
	for _, v := range all {
		reasons = append(reasons, v.Why)
	}
	return reasons
}

func TestWholeWriteOfAKilledProcessIsUndone(t *testing.T) {
	x := newRuledFixture(t, rules.Whole)
	x.file("f", "old")
	for _, flags := range []int{unix.O_WRONLY | unix.O_TRUNC, unix.O_WRONLY | unix.O_APPEND} {
		x.crash(x.node("f"), flags)
		assert.Equal(t, "old", x.stored("f"))
	}
	assert.Equal(t, []versions.Reason{versions.Failed, versions.Failed}, x.versionsOf("f"))
	assert.Contains(t, x.log.String(), "(sleep) was killed by SIGKILL")
}

func TestSyncAndCloseCommitsBeforeTheRelease(t *testing.T) {
	x := newRuledFixture(t, rules.Whole)
	writer, kill := x.process()
	fh := x.open(writer, x.file("f", "old"), unix.O_WRONLY|unix.O_TRUNC)
	x.ok(x.write(writer, fh, 0, "new"))
	x.ok(x.Fsync(nil, &fuse.FsyncIn{Fh: fh}))
	x.ok(x.Flush(nil, &fuse.FlushIn{InHeader: x.header(writer, 0), Fh: fh}))
	assert.Equal(t, []versions.Reason{versions.Rewritten}, x.versionsOf("f"))
	kill()
	x.closeAs(writer, fh)
	assert.Equal(t, "new", x.stored("f"))
}

func TestNewWholeFileIsHiddenAndGoesWhenTheDaemonStops(t *testing.T) {
	x := newRuledFixture(t, rules.Whole)
	writer, _ := x.process()
	other, _ := x.process()
	created, status := x.create(writer, "f", unix.O_WRONLY)
	x.ok(status)
	defer x.close(created.Fh)
	assert.Equal(t, []string{"f"}, x.listed(writer, root))
	assert.Empty(t, x.listed(other, root))
	x.server.EndWrites()
	assert.Equal(t, "absent", x.stored("f"))
	assert.Equal(t, fuse.EIO, x.write(writer, created.Fh, 0, "late"))
}

func TestRemovingAndCreatingIsOneWriteOnlyForOneProcess(t *testing.T) {
	for name, c := range map[string]struct {
		sameProcess, dies bool
		content           string
		kept              []versions.Reason
	}{
		"it succeeds":        {true, false, "new", []versions.Reason{versions.Removed}},
		"it is killed":       {true, true, "old", []versions.Reason{versions.Failed}},
		"another had its rm": {false, true, "absent", []versions.Reason{versions.Removed, versions.Failed}},
	} {
		x := newRuledFixture(t, rules.Whole)
		x.file("f", "old")
		remover, kill := x.process()
		x.ok(x.unlink(remover, "f"))
		assert.Equal(t, "absent", x.stored("f"))
		writer := remover
		if !c.sameProcess {
			writer, kill = x.process()
		}
		created, status := x.create(writer, "f", unix.O_WRONLY|unix.O_EXCL)
		x.ok(status)
		x.ok(x.write(writer, created.Fh, 0, "new"))
		if c.dies {
			kill()
		}
		x.Flush(nil, &fuse.FlushIn{InHeader: x.header(writer, 0), Fh: created.Fh})
		x.aboutToOpen(&fuse.OpenIn{InHeader: x.header(writer, root)})
		x.close(created.Fh)
		assert.Equal(t, c.content, x.stored("f"), name)
		assert.Equal(t, c.kept, x.versionsOf("f"), name)
	}
}

func TestUploadThatWasUndoneMustStartAfresh(t *testing.T) {
	x := newRuledFixture(t, rules.Upload)
	x.crash(x.file("f", "old"), unix.O_WRONLY|unix.O_TRUNC)
	upload := func(flags, offset int) fuse.Status {
		fh := x.open(1, x.node("f"), flags)
		defer x.closeAs(1, fh)
		return x.write(1, fh, offset, "new")
	}
	for _, offset := range []int{appending, 3, 1} {
		assert.Equal(t, ownerDied, upload(unix.O_WRONLY, offset))
	}
	assert.Equal(t, "old", x.stored("f"))
	x.ok(upload(unix.O_WRONLY|unix.O_TRUNC, 0))
	x.ok(upload(unix.O_WRONLY, 3))
	assert.Equal(t, "newnew", x.stored("f"))
}
