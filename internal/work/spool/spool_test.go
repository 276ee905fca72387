package spool

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTextsAreWhatWasCutAndSurviveTheFreeingOfOthers(t *testing.T) {
	temp, err := Temp()
	require.NoError(t, err)
	defer temp.Close()
	w, file := Writer{File: temp}, &File{File: temp}
	cut := func(text string) Text {
		_, err := io.WriteString(&w, "a failed attempt")
		require.NoError(t, err)
		w.Discard()
		_, err = io.WriteString(&w, text)
		require.NoError(t, err)
		return file.Text(w.Cut())
	}
	first, large, empty, last := cut("first "), cut(strings.Repeat("x", 1<<20)), cut(""), cut("last")
	assert.Equal(t, []int64{6, 1 << 20, 0}, []int64{first.Size(), large.Size(), empty.Size()})
	large.Free()
	rest, err := io.ReadAll(Reader(first, empty, last))
	require.NoError(t, err)
	assert.Equal(t, "first last", string(rest))
}

func TestAMissingDirectoryIsExplained(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir()+"/missing")
	_, err := Temp()
	require.ErrorContains(t, err, "set TMPDIR")
	_, err = NewWorkDir()
	assert.ErrorContains(t, err, "set TMPDIR")
}

func TestASweepRemovesOnlyDirectoriesWhoseMakersHaveDied(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	living, err := NewWorkDir()
	require.NoError(t, err)
	dead, err := NewWorkDir()
	require.NoError(t, err)
	require.NoError(t, dead.lock.Close())
	beingMade, err := os.MkdirTemp("", dirPrefix)
	require.NoError(t, err)
	sweep(Dir())
	assert.DirExists(t, living.Private())
	assert.DirExists(t, beingMade)
	assert.NoDirExists(t, dead.Path)
	require.NoError(t, living.Remove())
	assert.NoDirExists(t, living.Path)
}
