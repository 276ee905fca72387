// Package install_test builds the packages, installs them on a throwaway copy
// of this system, and uses them as an administrator would.
package install_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// buildTime allows for empty caches and a slow network.
const buildTime = 9 * time.Minute

// TestPackages holds every test of the packages, so that they are built once.
func TestPackages(t *testing.T) {
	dist := rig.NewShell(t)
	dist.Within(buildTime).Run(rig.Source("scripts/package"), ".").OK()

	t.Run("tarball", func(t *testing.T) {
		h := newHost(t)
		h.Sh(`tar -xzf "$1"/dsfs-*.tar.gz -C /usr/local --strip-components=1 --no-overwrite-dir
			ln -s /usr/local/sbin/mount.*dsfs /sbin`, dist.Dir()).OK()
		h.checkInstalled("/usr/local")
	})
	t.Run("deb", func(t *testing.T) {
		h := newHost(t)
		h.Sh(`dpkg --no-triggers --install "$1"/dsfs_*.deb`, dist.Dir()).OK()
		h.checkInstalled("/usr")
		h.run("mount", testMount)
		h.run("options", testOptions)
		h.run("defaults", testDefaults)
		h.run("mount again", testMountAgain)
		h.run("switches", testSwitches)
		h.run("refusals", testRefusals)
		h.run("fstab", testFstab)
		h.run("fstab user", testFstabUser)
		h.run("unit", testUnit)
		h.run("upgrade", func(h host) { testUpgrade(h, dist.Dir()) })
		h.run("man", testMan)
		h.run("completion", testCompletion)
		h.Sh(`dpkg --no-triggers --listfiles dsfs | grep dsfs >files
			dpkg --no-triggers --purge dsfs
			while read -r file; do test ! -e "$file" -a ! -L "$file"; done <files`).OK()
	})
}

// A host is this system, but what a test changes in its directories is thrown
// away, and the dsfs on its PATH is the one installed.
type host struct {
	rig.Shell
	t *testing.T
}

func newHost(t *testing.T) host {
	t.Helper()
	changes := rig.Tmpfs(t, "512m")
	for _, dir := range []string{"/usr", "/etc", "/var", "/run"} {
		upper, work := filepath.Join(changes, dir), filepath.Join(changes, dir+".work")
		require.NoError(t, os.Mkdir(upper, 0o755))
		require.NoError(t, os.Mkdir(work, 0o755))
		require.NoError(t, unix.Mount("overlay", dir, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", dir, upper, work)))
		t.Cleanup(func() { require.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	}
	return newShell(t)
}

// newShell works in a directory that has data/f and an empty mnt.
func newShell(t *testing.T) host {
	t.Helper()
	h := host{rig.NewShell(t).Env("PATH=/usr/local/bin:/usr/bin:/usr/sbin"), t}
	h.Sh("mkdir data mnt; echo content >data/f").OK()
	t.Cleanup(func() {
		for _, dir := range []string{"mnt", "data"} {
			_ = unix.Unmount(h.path(dir), unix.MNT_FORCE|unix.MNT_DETACH) // only a failed test leaves it mounted
		}
	})
	return h
}

func (h host) path(name string) string { return filepath.Join(h.Dir(), name) }

func (h host) run(name string, test func(host)) {
	h.t.Run(name, func(t *testing.T) { test(newShell(t)) })
}

// checkInstalled uses each part that was installed under a prefix.
func (h host) checkInstalled(prefix string) {
	t := h.t
	require.Equal(t, prefix+"/bin/dsfs\n", h.Sh("command -v dsfs").OK())
	requireStatic(t, prefix+"/bin/dsfs")
	requireStatic(t, prefix+"/bin/dsfs-sysplex")
	require.Contains(t, h.Run(prefix+"/share/doc/dsfs/examples/demo.sh").OK(), "WAIT")
	require.Equal(t, "content\n", h.Sh(`mount -t dsfs "$PWD/data" mnt; test -e mnt/.ctl; cat mnt/f; umount mnt`).OK())
	require.Contains(t, h.Run("man", "dsfs").OK(), "dsfs why")
	h.Sh(`. /usr/share/bash-completion/bash_completion; set +e; _completion_loader dsfs; complete -p dsfs | grep _dsfs`).OK()
	verified := h.Run("systemd-analyze", "verify", "dsfs@srv-data.service").Exits(0)
	require.NotContains(t, verified.Stdout+verified.Stderr, "dsfs")
}
