package store

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func (b *bed) publish(name, content string, inPlace bool) error {
	temp, err := b.CreateTemp(me, b.root, 0o600)
	require.NoError(b.t, err)
	defer temp.Discard()
	_, err = unix.Write(temp.FD, []byte(content))
	require.NoError(b.t, err)
	return temp.Publish(me, name, inPlace, func(step func() error) error { return step() })
}

func TestPublishKeepsWhatItShould(t *testing.T) {
	for _, c := range []struct {
		inPlace bool
		mode    uint32
		note    string
	}{{false, 0o751, absent}, {true, 0o751, "mine"}} {
		b := newBed(t)
		require.NoError(t, b.publish("f", "first", c.inPlace))
		assert.Equal(t, "first", b.read("f"))
		require.NoError(t, os.Chmod(b.path("f"), 0o751))
		b.setAttr("f", "user.dsfs.recfm", "vb")
		b.setAttr("f", "user.note", "mine")

		require.NoError(t, b.publish("f", "second", c.inPlace))
		assert.Equal(t, "second", b.read("f"))
		assert.Equal(t, "vb", b.attr("f", "user.dsfs.recfm"))
		assert.Equal(t, c.note, b.attr("f", "user.note"))
		assert.Equal(t, c.mode, b.stat("f").Mode&0o7777)
		assert.Empty(t, b.list(".dsfs/local/tmp"))
	}
}

func TestPublishReplacesOnlyARegularFile(t *testing.T) {
	b := newBed(t)
	b.write("dir/f", "kept")
	require.NoError(t, os.Symlink("dir/f", b.path("link")))
	require.ErrorIs(t, b.publish("dir", "new", false), unix.EISDIR)
	require.ErrorIs(t, b.publish("link", "new", false), unix.EINVAL)
	require.ErrorIs(t, b.publish("none/f", "new", false), unix.ENOENT)
	assert.Equal(t, "kept", b.read("link"))
	assert.Equal(t, []string{".dsfs", "dir", "link"}, b.list("."))
}

func TestAStandInLeavesNothingBehind(t *testing.T) {
	b := newBed(t)
	standIn := func() *Temp {
		temp := &Temp{store: b.Store}
		require.NoError(t, temp.createNamed(me, b.root, 0o600))
		return temp
	}
	linked := standIn()
	require.NoError(t, linked.Link(b.root, "f"))
	linked.Discard()
	assert.EqualValues(t, 1, b.stat("f").Nlink)
	standIn().Discard()
	assert.Empty(t, b.list(".dsfs/local/tmp"))

	unix.Close(standIn().FD)
	b.restart()
	assert.Empty(t, b.list(".dsfs/local/tmp"))
}
