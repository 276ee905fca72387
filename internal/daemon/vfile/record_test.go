package vfile_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/vfile/vfiletest"
)

// A mirror shows one file, as a snapshot and through a descriptor.
type mirror struct {
	vfile.Tree
	path string
}

func (m mirror) Open(c vfile.Call, path []string, _ int) (vfile.File, error) {
	if path[0] == "snapshot" {
		return vfile.OpenSnapshot(c, func() (vfile.Snapshot, error) { return os.ReadFile(m.path) })
	}
	return vfile.OpenBacking(c, func() (int, error) { return unix.Open(m.path, unix.O_RDONLY|unix.O_CLOEXEC, 0) })
}

func TestAnOpenFileOutlastsItsNameAndItsDaemon(t *testing.T) {
	for _, kind := range []string{"snapshot", "descriptor"} {
		t.Run(kind, func(t *testing.T) {
			vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
				path := filepath.Join(m.TempDir(), "f")
				require.NoError(m, os.WriteFile(path, []byte("content"), 0o600))
				m.Serve(func() vfile.Tree { return mirror{path: path} })
				f := m.Open(kind, os.O_RDONLY)
				assert.Equal(m, "con", f.Next(3))
				require.NoError(m, os.Remove(path))
				m.TakeOver()
				assert.Equal(m, "tent", f.Next(9))
				_, err := f.Write([]byte("x"))
				require.ErrorIs(m, err, syscall.EBADF)
				f.Close()
			})
		})
	}
}
