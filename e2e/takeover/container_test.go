package takeover_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// This is the Kubernetes example of docs/work.md: a volume is a private bind mount.
func TestMapInAContainerOutlivesTheNodesDaemon(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`mkdir out; echo 1 >a; echo 2 >b; printf 'a\nb\n' >list`).OK()
	outside := rig.NewShell(t)
	pod := outside.Start("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", `
		flags=$PWD; mkdir volume; mount --bind "$1" volume; umount "$1"; cd volume
		exec dsfs map -j 1 --share march --out 'out/{/}' --from list -- \
			sh -c 'echo >>"$0/runs"; until [ -e "$0/go" ]; do sleep 0.02; done; cat' "$flags"`, "sh", m.Root)
	rig.Eventually(t, "an item to run", func() bool { return !pod.Running() || outside.Sh("test -e runs").Status == 0 })
	m.BothWays()
	outside.Run("touch", "go").OK()
	pod.Wait().Exits(0)
	assert.Equal(t, "1\n2\n", m.Read("out/a")+m.Read("out/b"))
	assert.Equal(t, "\n\n", outside.Run("cat", "runs").OK(), "each item runs once")
}

func TestMountThatIsAContainersFirstProcessOutlivesItsDaemon(t *testing.T) {
	t.Parallel()
	sh := rig.NewShell(t)
	container := sh.Start("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", `
		mkdir data mnt
		(	trap 'kill 1' EXIT
			until [ -e mnt/.ctl/status ]; do sleep 0.02; done
			exec 9>mnt/f
			echo before >&9
			kill -9 $(sed -n 's/^pid: //p' mnt/.ctl/status)
			echo killed >&9
			dsfs upgrade mnt >/dev/null
			echo upgraded >&9
			exec 9>&-
			grep takeovers mnt/.ctl/status
		) &
		exec dsfs mount --foreground data mnt`)
	assert.Equal(t, "takeovers: 2\n", container.Wait().Exits(0).Stdout)
	assert.Equal(t, "before\nkilled\nupgraded\n", sh.Run("cat", "data/f").OK())
}
