package supervise

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func watched(t *testing.T, file *os.File) *input {
	t.Helper()
	in := &input{file: file}
	stop := in.watch()
	t.Cleanup(func() {
		stop()
		_ = file.Close()
	})
	return in
}

func pipeOf(t *testing.T, text string) *os.File {
	t.Helper()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	_, err = w.WriteString(text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return r
}

func drain(t *testing.T, r io.Reader) string {
	t.Helper()
	data, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(data)
}

func TestAFileIsRewoundToWhereTheJobFoundIt(t *testing.T) {
	name := filepath.Join(t.TempDir(), "f")
	require.NoError(t, os.WriteFile(name, []byte("header body"), 0o600))
	file, err := os.Open(name)
	require.NoError(t, err)
	_, err = file.Seek(7, io.SeekStart)
	require.NoError(t, err)
	in := watched(t, file)
	drain(t, file)
	require.True(t, in.rewind())
	assert.Equal(t, "body", drain(t, file))
}

func TestAPipeAllowsARetryOnlyUntilItIsRead(t *testing.T) {
	in := watched(t, pipeOf(t, "data"))
	assert.True(t, in.rewind())
	drain(t, in.file)
	assert.False(t, in.rewind())

	empty := watched(t, pipeOf(t, ""))
	drain(t, empty.file)
	assert.True(t, empty.rewind())
}

func TestInStreamDataIsGivenAgain(t *testing.T) {
	in := watched(t, pipeOf(t, "cards"))
	for range 3 {
		assert.Equal(t, "cards", drain(t, in))
		require.True(t, in.rewind())
	}
}
