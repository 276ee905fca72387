package install_test

import (
	"fmt"
	"os"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// flags returns the options of the mount on mnt, from the mount table.
func (h host) flags() []string {
	return strings.Split(strings.TrimSpace(h.Run("findmnt", "-no", "OPTIONS", "mnt").OK()), ",")
}

func (h host) fstab(entries ...string) {
	text := strings.ReplaceAll(strings.Join(entries, "\n")+"\n", "DIR", h.Dir())
	require.NoError(h.t, os.WriteFile("/etc/fstab", []byte(text), 0o644))
}

func testMount(h host) {
	for _, fstype := range []string{"dsfs", "fuse.dsfs"} {
		h.Run("mount", "-t", fstype, "data", "mnt").OK()
		assert.Equal(h.t, h.path("data")+" fuse.dsfs\n", h.Run("findmnt", "-rno", "SOURCE,FSTYPE", "mnt").OK())
		holder := h.Hold(rig.OLD, "mnt/f")
		h.Run("dsfs", "run", "--nowait", "--shr", "mnt/f", "--", "true").Exits(75)
		holder.Release()
		h.Run("umount", "mnt").OK()
	}
}

func testOptions(h host) {
	h.Run("mount", "-t", "dsfs", "-o", `ro,nosuid,nodev,noexec,noatime,allow_other,system=SYSA,passthrough=off`, "data", "mnt").OK()
	assert.Subset(h.t, h.flags(), []string{"ro", "nosuid", "nodev", "noexec", "noatime", "allow_other"})
	assert.Regexp(h.t, `(?s)system: SYSA\n.*passthrough: off`, h.Run("cat", "mnt/.ctl/status").OK())
	assert.Equal(h.t, "content\n", h.As(rig.Alice).Run("cat", "mnt/f").OK())
	h.Run("touch", "mnt/new").Exits(1, "Read-only file system")
	h.Run("dsfs", "locks", "mnt").OK()
	h.Run("dsfs", "cancel", "--mount", "mnt", "1").Exits(1, "mounted read-only", "signal")
	h.Run("umount", "mnt").OK()

	h.Run("mount", "-t", "dsfs", "-o", `nosuid,on-contention=fail,wait_timeout=5,exempt=*.db,exempt="*.{log,out}"`, "data", "mnt").OK()
	for name, status := range map[string]int{"a.db": 0, "a.log": 0, "a.out": 0, "f": 1} {
		holder := h.Hold(rig.OLD, "mnt/"+name)
		h.Run("cat", "mnt/"+name).Exits(status)
		holder.Release()
	}
	h.Run("mount", "-o", "remount,ro", "mnt").OK()
	assert.Subset(h.t, h.flags(), []string{"ro", "nosuid"})
	h.Sh("mount -o remount,rw mnt; touch mnt/new; umount mnt").OK()
}

func testDefaults(h host) {
	h.Run("mount", "-t", "dsfs", "-o", "defaults,nodiratime", "data", "mnt").OK()
	assert.Equal(h.t, []string{"rw", "nodiratime", "relatime"}, h.flags()[:3], "suid and dev, as on any filesystem")
	h.Run("umount", "mnt").OK()
}

// umount returns before the daemon has let go of the backing directory.
func testMountAgain(h host) {
	h.Sh("for i in {1..30}; do mount -t dsfs data mnt; echo $i >mnt/f; umount mnt; done; grep -x 30 data/f").OK()
}

func testSwitches(h host) {
	fake := h.Run("mount", "-t", "dsfs", "-fnv", "-o", "allow_other", "data", "mnt").OK()
	assert.Contains(h.t, fake, "dsfs mount --allow-other ")
	assert.NoDirExists(h.t, h.path("mnt/.ctl"))

	h.Run("mount", "-t", "dsfs", "-sn", "-o", "soft,noexec,rsize=8192", "data", "mnt").OK()
	assert.Contains(h.t, h.flags(), "noexec")
	h.Run("umount", "mnt").OK()
}

func testRefusals(h host) {
	for option, cause := range map[string]string{
		"soft": `unknown option "soft"`, "passthrough=maybe": "choose one of auto, off", "system": "system=VALUE", "wait_timeout=soon": "seconds",
	} {
		h.Run("mount", "-t", "dsfs", "-o", option, "data", "mnt").Exits(1, cause)
	}
	h.Run("mount", "-t", "dsfs", "absent", "mnt").Exits(32, "absent")
	h.Run("/sbin/mount.dsfs", "data").Exits(1, "BACKING MOUNTPOINT")
	assert.NoDirExists(h.t, h.path("mnt/.ctl"))
}

func testFstab(h host) {
	h.Sh("mkdir 'in place' spare").OK()
	h.fstab(
		`DIR/data DIR/mnt dsfs defaults,nofail,_netdev,x-systemd.requires-mounts-for=DIR/data,x-systemd.mount-timeout=30,comment=x 0 0`,
		`DIR/in\040place DIR/in\040place fuse.dsfs noatime,allow_other 0 0`,
		`DIR/unplugged DIR/spare dsfs nofail 0 0`,
	)
	h.Sh("mount -a; mount -a").OK()
	assert.Equal(h.t, fmt.Sprintf("%s/mnt\n%[1]s/in place\n", h.Dir()), h.Run("findmnt", "-lno", "TARGET", "-t", "fuse.dsfs").OK())
	h.Sh("echo kept >'in place/f'; umount mnt 'in place'").OK()
	assert.Equal(h.t, "kept\n", h.Run("cat", "in place/f").OK())
}

func testFstabUser(h host) {
	h.fstab(`DIR/data DIR/mnt dsfs user,noauto 0 0`)
	h.Sh(`mount "$PWD/mnt"; mount -o remount,ro "$PWD/mnt"`).OK()
	assert.Subset(h.t, h.flags(), []string{"ro", "nosuid", "nodev", "noexec"}, "though root mounts it")
	h.Run("umount", "mnt").OK()

	h.Run("chown", "-R", "nobody", ".").OK()
	user := h.As(rig.Nobody)
	assert.Equal(h.t, "content\n", user.Sh(`mount "$PWD/mnt"; test -e mnt/.ctl; cat mnt/f`).OK())
	assert.Subset(h.t, strings.Split(h.Sh(`grep "$PWD/mnt" /proc/self/mounts`).OK(), ","), []string{"nosuid", "nodev", "noexec"})
	user.Sh(`umount "$PWD/mnt"; test ! -e mnt/f`).OK()
}
