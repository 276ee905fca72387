package undo

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/versions"
)

var (
	undoLast = ctl.UndoRequest{Action: ctl.UndoFiles}
	listAll  = ctl.UndoRequest{Action: ctl.ListVersions}
	purgeAll = ctl.UndoRequest{Action: ctl.PurgeVersions}
)

func undoTo(v versions.Version) ctl.UndoRequest {
	return ctl.UndoRequest{Action: ctl.UndoFiles, ID: v.ID.String()}
}

func hoursAgo(n int) time.Time { return time.Now().Add(-time.Duration(n) * time.Hour) }

// had stores text as what a path had for the hour that ended some hours ago.
func (f *fixture) had(name string, why versions.Reason, text string, ended int) versions.Version {
	f.write(name, text)
	require.NoError(f.t, os.Chtimes(f.at(name), time.Time{}, hoursAgo(ended+1)))
	v, err := f.Versions.Move(unix.AT_FDCWD, f.at(name), versions.Note{Name: name, Why: why, ID: versions.IDAt(hoursAgo(ended))})
	require.NoError(f.t, err)
	return v
}

func (f *fixture) undo(request ctl.UndoRequest, names ...string) []ctl.UndoChange {
	reply, err := f.ask(self, request, names...)
	require.NoError(f.t, err)
	return reply.Changes
}

// refused checks that a request fails, and changes no file and no version.
func (f *fixture) refused(c call, request ctl.UndoRequest, message string, names ...string) {
	before := f.tree()
	kept, _ := f.ask(self, listAll, ".")
	_, err := f.ask(c, request, names...)
	require.ErrorContains(f.t, err, message)
	require.Equal(f.t, before, f.tree())
	still, _ := f.ask(self, listAll, ".")
	require.Subset(f.t, still.Versions, kept.Versions)
}

func TestUndoPassesOverFailuresAndCanBeUndone(t *testing.T) {
	f := newFixture(t)
	first := f.had("f", versions.Rewritten, "one", 3)
	second := f.had("f", versions.Rewritten, "two", 2)
	failed := f.had("f", versions.Failed, "ha", 1)
	f.write("f", "three")

	changes := f.undo(ctl.UndoRequest{Action: ctl.UndoFiles, DryRun: true}, "f")
	require.Equal(t, []ctl.UndoChange{{Path: "f", Effect: restored, ID: second.ID.String()}}, changes)
	require.Equal(t, "three", f.read("f"))
	for _, step := range []struct {
		request ctl.UndoRequest
		want    string
	}{
		{undoLast, "two"}, {undoLast, "three"}, {undoTo(failed), "ha"}, {undoTo(first), "one"},
		{ctl.UndoRequest{Action: ctl.UndoFiles, At: hoursAgo(2).Add(-time.Minute)}, "two"},
	} {
		f.undo(step.request, "f")
		require.Equal(t, step.want, f.read("f"))
		info, err := os.Stat(f.at("f"))
		require.NoError(t, err)
		require.WithinDuration(t, time.Now(), info.ModTime(), 10*time.Minute)
	}
}

func TestUndoBringsBackARemovedTree(t *testing.T) {
	f := newFixture(t)
	f.had("d/sub/a", versions.Removed, "a", 1)
	f.had("d/moved", versions.Rewritten, "it lives on elsewhere", 1)
	require.NoError(t, os.Chmod(f.at("d"), 0o700))
	require.NoError(t, os.Symlink("sub/a", f.at("d/link")))
	_, err := f.Versions.Move(unix.AT_FDCWD, f.at("d/link"), versions.Note{Name: "d/link", Why: versions.Removed})
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(f.at("d")))

	f.undo(undoLast, "d")
	require.Equal(t, map[string]string{
		".": "drwxr-xr-x", "d": "drwx------", "d/sub": "drwxr-xr-x", "d/sub/a": "-rw-r--r--a", "d/link": "Lrwxrwxrwx -> sub/a",
	}, f.tree())
	require.Equal(t, removed, f.undo(undoLast, "d/sub/a")[0].Effect)
	require.NoFileExists(t, f.at("d/sub/a"))
	f.undo(undoLast, "d/sub/a")
	require.Equal(t, "a", f.read("d/sub/a"))
}

func TestUndoKeepsLinksAndPrivacy(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"linked", "private"} {
		f.had(name, versions.Rewritten, "old", 1)
		f.write(name, "newer")
	}
	require.NoError(t, os.Link(f.at("linked"), f.at("twin")))
	require.NoError(t, os.Chmod(f.at("private"), 0o600))
	f.undo(undoLast, "linked", "private")
	require.Equal(t, "old", f.read("twin"))
	require.Equal(t, "-rw-------old", f.tree()["private"])
	f.undo(undoLast, "linked")
	require.Equal(t, "newer", f.read("twin"))
}

func TestAFailedAppendFitsOnlyTheFileThatItFollowed(t *testing.T) {
	f := newFixture(t)
	f.write("f", "head tail")
	file, err := os.Open(f.at("f"))
	require.NoError(t, err)
	defer file.Close()
	tail, err := f.Versions.Copy(int(file.Fd()), versions.Note{Name: "f", Why: versions.Failed, Offset: 4})
	require.NoError(t, err)
	f.refused(self, undoLast, "only the content of failed writes", "f")
	f.refused(self, undoTo(tail), "no longer has the 4 bytes", "f")
	f.write("f", "head")
	f.undo(undoTo(tail), "f")
	require.Equal(t, "head tail", f.read("f"))
}

func TestARefusedRequestLosesNothing(t *testing.T) {
	f := newFixture(t)
	v := f.had("f", versions.Rewritten, "old", 1)
	f.had("g", versions.Removed, "old", 1)
	f.write("f", "new")
	v.ID++
	f.refused(self, undoTo(v), "has no version "+v.ID.String(), "f")
	f.refused(self, ctl.UndoRequest{Action: ctl.UndoFiles, At: hoursAgo(9)}, "the next was last written", "f")
	f.refused(self, ctl.UndoRequest{Action: ctl.UndoFiles, At: hoursAgo(0)}, "has not changed since", "f")
	f.refused(self, undoLast, "other has no version", "f", "other")
	f.refused(self, undoLast, "is a directory", ".")
	f.refused(self, undoLast, "..", "../f")
	f.refused(stranger, purgeAll, "belongs to user", "f")
	f.refused(stranger, purgeAll, "no version of yours", "other")

	f.files.failAt = f.files.steps + 2
	f.refused(self, undoLast, "free some room", "f", "g")

	f.Locks.SetRules(rules.NewSet(rules.Rule{Kind: rules.Exempt, Glob: "f"}))
	f.files.inUse = true
	f.refused(self, undoLast, "is open for writing", "f")

	stored, err := filepath.Glob(f.at(".dsfs/versions/g/*"))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(stored[0], 1))
	f.refused(self, undoLast, "damaged version", "g")
}

func TestListAndPurgeCoverADirectory(t *testing.T) {
	f := newFixture(t)
	older, newer := f.had("d/f", versions.Rewritten, "1", 2), f.had("d/f", versions.Removed, "22", 1)
	f.had("e", versions.Removed, "", 1)
	reply, err := f.ask(self, listAll, "d", "d/f")
	require.NoError(t, err)
	require.Len(t, reply.Versions, 2)
	require.Equal(t, []string{newer.ID.String(), older.ID.String()}, []string{reply.Versions[0].ID, reply.Versions[1].ID})

	require.NoError(t, os.Chmod(f.at("d"), 0o700))
	reply, err = f.ask(stranger, listAll, ".")
	require.NoError(t, err)
	require.Len(t, reply.Versions, 1)

	f.undo(purgeAll, "d")
	reply, err = f.ask(self, listAll, ".")
	require.NoError(t, err)
	require.Len(t, reply.Versions, 1)
}
