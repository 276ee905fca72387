package fs

import (
	"fmt"
	"io/fs"
	"testing"
	"testing/synctest"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/daemon/vfile"
)

// endlessTree has a directory at every path.
type endlessTree struct{ vfile.Tree }

func (endlessTree) Stat(vfile.Caller, []string) (vfile.Info, error) {
	return vfile.Info{Mode: fs.ModeDir}, nil
}

type expiringKernel struct {
	Kernel
	expired []string
}

func (k *expiringKernel) ExpireEntry(_ uint64, name string) { k.expired = append(k.expired, name) }

func TestTheKernelIsToldToForgetManyPeeks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kernel := new(expiringKernel)
		control := newControlFS(&fileSystem{kernel: kernel}, endlessTree{})
		require.NoError(t, control.lookUp(vfile.Caller{}, nil, new(fuse.EntryOut)))
		for i := range maxPeeks + 1 {
			for _, dir := range []string{peekDir, "other"} {
				require.NoError(t, control.lookUp(vfile.Caller{}, []string{dir, fmt.Sprint(i)}, new(fuse.EntryOut)))
			}
		}
		synctest.Wait()
		assert.Equal(t, []string{peekDir}, kernel.expired)
	})
}
