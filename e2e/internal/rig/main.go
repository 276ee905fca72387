// Package rig runs the real dsfs binary on real mounts, for black-box tests.
//
//	func TestMain(m *testing.M) { rig.Main(m) }
//
//	func TestReaderWaits(t *testing.T) {
//		rig.Modes(t, func(t *testing.T, m *rig.Mount) {
//			writer := m.Hold(rig.OLD, "f")
//			reader := m.Start("cat", "f")
//			m.AwaitWaiters("f", 1)
//			writer.Release()
//			reader.Wait().OK()
//		})
//	}
//
// When a test ends, the rig kills what it started, and fails it if the lock
// table is not empty, the log has an unexpected warning, or the daemon does not
// stop cleanly. The tests run as root. Set DSFS_E2E_RACE=1 to build the
// binaries with the race detector.
package rig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// isolatedVar is set once the test binary has its own mount namespace.
const isolatedVar = "DSFS_E2E_ISOLATED"

// The module's root, and the directory of built binaries. Main sets them.
var sourceDir, binDir string

// The main thread stands for the process in /proc, and cannot end. Keeping it
// for TestMain keeps Go and AsUser from using it up.
func init() { runtime.LockOSThread() }

// Main builds dsfs and the named companions in cmd/, puts them on PATH, and
// runs the tests in a mount namespace of their own, where no mount can outlive
// them and any user may open /dev/fuse.
func Main(m *testing.M, companions ...string) {
	status, err := run(m, companions)
	if err != nil {
		fmt.Fprintln(os.Stderr, "rig:", err)
		status = 1
	}
	os.Exit(status)
}

func run(m *testing.M, companions []string) (int, error) {
	if os.Getenv(isolatedVar) == "" {
		if os.Geteuid() != 0 {
			return 0, errors.New("these tests mount filesystems, so they need root. " +
				"Run scripts/test, which uses sudo, or scripts/test --quick for the tests that need no root")
		}
		return 0, fmt.Errorf("enter a mount namespace: %w", isolate())
	}
	restoreSignals()
	var err error
	binDir, err = os.MkdirTemp("", "dsfs-e2e-bin-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(binDir)
	unix.Umask(0o022)
	if err := errors.Join(os.Chmod(binDir, 0o755), openFUSE(), takeFirstTurn(), build(append(companions, "dsfs"))); err != nil {
		return 0, err
	}
	// A version manager's python3 is a slow script that other users cannot reach.
	if err := os.Symlink("/usr/bin/python3", Binary("python3")); err != nil {
		return 0, err
	}
	if err := errors.Join(os.Setenv("PATH", binDir+":"+os.Getenv("PATH")), os.Unsetenv("DSFS_MOUNT")); err != nil {
		return 0, err
	}
	// The race detector would add a second to every command.
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE")); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

// restoreSignals gives the tests' commands the default actions for the signals
// that nohup and a shell's & ignore. An ignored signal stays ignored across an
// exec, but a caught one does not. The tests themselves still ignore them.
func restoreSignals() {
	for _, sig := range []os.Signal{unix.SIGHUP, unix.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
}

// isolate starts the test binary afresh in a new mount namespace. It returns
// only if it fails.
func isolate() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	// Our copies of other people's mounts would keep their daemons running.
	copies, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("fuse.dsfs", "fuse.bindfs"))
	if err != nil {
		return err
	}
	for _, mount := range copies {
		_ = unix.Unmount(mount.Mountpoint, unix.MNT_DETACH) // its directory may be gone already
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return unix.Exec(self, os.Args, append(os.Environ(), isolatedVar+"=1"))
}

// openFUSE gives /dev/fuse, in this namespace, the mode it has on most hosts.
func openFUSE() error {
	var st unix.Stat_t
	if err := unix.Stat("/dev/fuse", &st); err != nil {
		return fmt.Errorf("/dev/fuse: %w", err)
	}
	if st.Mode&0o666 == 0o666 {
		return nil
	}
	// The temporary directory may be mounted nodev.
	if err := unix.Mount("tmpfs", binDir, "tmpfs", 0, ""); err != nil {
		return err
	}
	node := filepath.Join(binDir, "fuse")
	return errors.Join(
		unix.Mknod(node, unix.S_IFCHR, int(st.Rdev)),
		unix.Chmod(node, 0o666),
		unix.Mount(node, "/dev/fuse", "", unix.MS_BIND, ""),
		unix.Unmount(binDir, unix.MNT_DETACH),
	)
}

func build(commands []string) error {
	// A guest of scripts/test-vm has no Go, so it is given the binaries and the sources.
	if built := os.Getenv("DSFS_E2E_BUILT"); built != "" {
		sourceDir = filepath.Join(built, "src")
		Patience *= 3 // it is emulated
		return os.CopyFS(binDir, os.DirFS(filepath.Join(built, "bin")))
	}
	gomod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("go env: %w", err)
	}
	sourceDir = filepath.Dir(strings.TrimSpace(string(gomod)))
	if dir := earlierBinaries(); dir != "" {
		return os.CopyFS(binDir, os.DirFS(dir))
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", binDir)
	if Race() {
		cmd.Args = append(cmd.Args, "-race")
	}
	for _, name := range commands {
		cmd.Args = append(cmd.Args, "./cmd/"+name)
	}
	cmd.Dir = sourceDir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	return nil
}

// noteSources makes go test's cached results depend on the binaries' sources.
// It notices only what is read while the tests run.
var noteSources = sync.OnceValue(func() error {
	return filepath.WalkDir(sourceDir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
})

// Race reports whether the binaries are built with the race detector.
func Race() bool { return os.Getenv("DSFS_E2E_RACE") != "" }

// Binary returns the path of a command that Main built.
func Binary(name string) string { return filepath.Join(binDir, name) }

// Source returns the absolute form of a path relative to the module's root.
func Source(path string) string { return filepath.Join(sourceDir, path) }

// TempDir returns a directory that every user can read, and removes it when
// the test ends.
func TempDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "dsfs-e2e-")
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, os.RemoveAll(dir)) })
	require.NoError(tb, os.Chmod(dir, 0o755))
	resolved, err := filepath.EvalSymlinks(dir)
	require.NoError(tb, err)
	return resolved
}

// Tmpfs returns the root of a new filesystem of a size such as "4m", which
// lasts until the test ends.
func Tmpfs(tb testing.TB, size string) string {
	tb.Helper()
	dir := TempDir(tb)
	require.NoError(tb, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755,size="+size))
	tb.Cleanup(func() { require.NoError(tb, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// Ext4 returns a new filesystem of 32 MiB, made with these options of mkfs.ext4, and its image.
func Ext4(tb testing.TB, options ...string) (dir, image string) {
	tb.Helper()
	dir, image = TempDir(tb), filepath.Join(TempDir(tb), "image")
	const script = `PATH=$PATH:/usr/sbin; truncate -s 32M "$1"; mkfs.ext4 -q "${@:3}" "$1"; mount -o loop "$1" "$2"; chmod 777 "$2"`
	NewShell(tb).Sh(script, append([]string{image, dir}, options...)...).OK()
	tb.Cleanup(func() { NewShell(tb).Run("umount", "-l", dir) })
	return dir, image
}
