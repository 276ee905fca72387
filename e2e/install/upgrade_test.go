package install_test

import (
	"strings"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// startWriter returns a program that is in the middle of writing a file.
func (h host) startWriter(name string) *rig.Process {
	writer := h.StartSh(`exec 9>"$1"; echo before >&9; echo held; read -r _; echo after >&9`, name)
	writer.AwaitOutput("held")
	return writer
}

func (h host) finishWriter(writer *rig.Process, name string) {
	writer.Proceed()
	writer.Wait().OK()
	assert.Equal(h.t, "before\nafter\n", h.Run("cat", name).OK())
}

// testUpgrade installs the package over itself, while root has a mount from fstab, a user
// has one that root cannot enter, and a third is dead.
func testUpgrade(h host, dist string) {
	const mine = `my mount\`
	h.t.Cleanup(func() {
		for _, dir := range []string{mine, "bound", "dead"} {
			_ = unix.Unmount(h.path(dir), unix.MNT_FORCE|unix.MNT_DETACH) // only a failed test leaves it mounted
		}
	})
	user := host{h.As(rig.Nobody), h.t}
	h.fstab(`DIR/data DIR/mnt dsfs defaults 0 0`)
	h.Sh(`mkdir store "$1" bound dead; chown nobody store "$1"
		dsfs mount dead; kill -9 -- -$(sed -n 's/^pid: //p' dead/.ctl/status) # its group has the keeper too
		mount "$PWD/mnt"; mount --bind mnt bound`, mine).OK()
	user.Run("dsfs", "mount", "store", mine).OK()
	users := map[string]host{"mnt": h, mine: user}
	writers := map[string]*rig.Process{}
	for dir, who := range users {
		writers[dir] = who.startWriter(dir + "/f")
	}

	installed := h.Sh(`dpkg --no-triggers --install "$1"/dsfs_*.deb`, dist).Exits(0, "dead, which user 0 mounted, has not been upgraded")
	assert.Equal(h.t, 2, strings.Count(installed.Stdout, "is now served by"), installed.Stderr)
	for dir, who := range users {
		who.finishWriter(writers[dir], dir+"/f")
		assert.Regexp(h.t, `^ok\ntakeovers: 1 \(upgrades: 1\); the last: \S+ upgrade\n$`, who.Run("dsfs", "check", "--mount", dir).OK())
		assert.Contains(h.t, who.Run("cat", dir+"/.ctl/metrics").OK(), "\ndsfs_upgrades_total 1\n")
		who.Sh(`test /usr/bin/dsfs -ef "/proc/$(sed -n 's/^pid: //p' "$1/.ctl/status")/exe"`, dir).OK()
	}
	h.Sh(`mount -o remount,ro "$PWD/mnt"; dsfs upgrade mnt`).Exits(1, "remount,rw")
	h.Sh(`mount -o remount,rw "$PWD/mnt"; dsfs upgrade mnt`).OK()
	h.Sh(`umount bound mnt; dsfs unmount dead`).OK()
	user.Run("dsfs", "unmount", mine).OK()
}
