package store

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
)

func TestACopyKeepsItsHolesAndStopsWhenItIsTold(t *testing.T) {
	b := newBed(t)
	b.write("from", "head")
	b.write("to", "longer content")
	from, err := os.OpenFile(b.path("from"), os.O_RDWR, 0)
	require.NoError(t, err)
	defer from.Close()
	to, err := os.OpenFile(b.path("to"), os.O_RDWR, 0)
	require.NoError(t, err)
	defer to.Close()
	_, err = from.WriteAt([]byte("middle"), 1<<20)
	require.NoError(t, err)
	require.NoError(t, from.Truncate(2<<20))

	require.ErrorIs(t, CopyContent(to, from, func() error { return unix.ECANCELED }), unix.ECANCELED)
	assert.Equal(t, "longer content", b.read("to"))
	require.NoError(t, CopyContent(to, from, func() error { return nil }))
	assert.Equal(t, b.read("from"), b.read("to"))
	assert.LessOrEqual(t, b.stat("to").Blocks, b.stat("from").Blocks)
}

func TestCutPutsBackTheSizeAndTheTime(t *testing.T) {
	b := newBed(t)
	b.write("log", "old, and appended")
	before := time.Unix(1_000_000_000, 5)
	require.NoError(t, b.Cut(Job{User: me}, "log", 3, before))
	assert.Equal(t, "old", b.read("log"))
	assert.Equal(t, unix.NsecToTimespec(before.UnixNano()), b.stat("log").Mtim)

	fenced := Job{User: me, Fence: func() error { return unix.EIO }}
	require.ErrorIs(t, b.Cut(fenced, "log", 0, before), unix.EIO)
	assert.Equal(t, "old", b.read("log"))
}

func TestADDThatCannotBeCarriedThroughIsRefused(t *testing.T) {
	b := newBed(t)
	b.write("d/f", "")
	for want, dd := range map[string]dataset.DD{
		"new or mod would create it": {Dataset: "absent", Status: dataset.OLD},
		"make it first":              {Dataset: "absent/f", Status: dataset.New},
		"already exists":             {Dataset: "d/f", Status: dataset.New},
		"is not a regular file":      {Dataset: "d", Status: dataset.OLD, Normal: dataset.Delete},
	} {
		_, err := b.Examine(me, dd)
		require.ErrorContains(t, err, want)
	}
	found, err := b.Examine(me, dataset.DD{Dataset: "d/f", Status: dataset.OLD, Normal: dataset.Delete, Abnormal: dataset.Restore})
	require.NoError(t, err)
	assert.Equal(t, b.stat("d/f").Ino, found.Ino)
}

func TestCreateAppliesTheUmaskAndReplacesNothing(t *testing.T) {
	b := newBed(t)
	job := Job{User: me, Umask: 0o077}
	require.NoError(t, b.Create(job, "f", false))
	assert.EqualValues(t, 0o600, b.stat("f").Mode&0o777)
	require.ErrorIs(t, b.Create(job, "f", false), unix.EEXIST)
}
