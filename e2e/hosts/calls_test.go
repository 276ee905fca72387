package hosts_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestDirectWriteWithAShortLastBlock(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(_ *testing.T, m *rig.Mount) {
		m.Sh(`head -c 10001 /dev/urandom >in
			for pass in new existing; do dd if=in of=out bs=4096 oflag=direct status=none; cmp in out; done
			dd if=out bs=4096 iflag=direct status=none | cmp in`).OK()
	})
}

func TestIOURingOpenDoesNotBlockItsSubmitter(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "data")
		for _, flag := range []string{"O_RDONLY", "O_NONBLOCK"} {
			holder := m.Hold(rig.OLD, "f")
			opener := m.Start("python3", rig.Source("e2e/hosts/testdata/uring.py"), "f", flag)
			opener.AwaitOutput("submitted")
			m.AwaitWaiters("f", 1)
			holder.Release()
			assert.Equal(t, "submitted\ndata\n", opener.Wait().OK())
		}
	})
}

func TestBindOnAHeldNameIsRefusedAsInUse(t *testing.T) {
	t.Parallel()
	const bind = `import socket; socket.socket(socket.AF_UNIX).bind("s")`
	m := rig.New(t)
	job := m.HoldJob("--old", "s")
	m.Run("python3", "-c", bind).Exits(1, "Address already in use")
	job.Release()
	m.Run("python3", "-c", bind).OK()
}
