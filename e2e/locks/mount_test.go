package locks_test

import (
	"path/filepath"
	"strconv"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

func mounted(t *testing.T, dir string) bool {
	t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(dir))
	require.NoError(t, err)
	return len(mounts) > 0
}

// workbench returns a shell in a directory that holds empty directories a and
// b, on which the test may mount.
func workbench(t *testing.T) rig.Shell {
	t.Helper()
	sh := rig.NewShell(t)
	sh.Run("mkdir", "a", "b").OK()
	t.Cleanup(func() {
		for _, name := range []string{"a", "b"} {
			_ = unix.Unmount(filepath.Join(sh.Dir(), name), unix.MNT_FORCE|unix.MNT_DETACH) // if the test failed
		}
	})
	return sh
}

func TestMountReturnsOnceMounted(t *testing.T) {
	t.Parallel()
	sh := workbench(t)
	// The pipe shows that the daemon lets go of its caller's output.
	sh.Sh(`echo data >a/f; dsfs mount --log log a b 2>&1 | cat; cmp a/f b/f`).OK()
	status, err := (&ctl.Mount{Root: sh.Dir() + "/b"}).Status()
	require.NoError(t, err)
	assert.Equal(t, sh.Dir()+"/a", status["backing"])
	assert.Equal(t, ctl.FSType+"\n", sh.Run("findmnt", "-no", "FSTYPE", "b").OK())
	assert.FileExists(t, sh.Dir()+"/log")

	// The backing directory is free as soon as unmount returns.
	sh.Sh(`dsfs unmount b; dsfs mount a; dsfs unmount a`).OK()
	assert.False(t, mounted(t, sh.Dir()+"/b"))
	pid, err := strconv.Atoi(status["pid"])
	require.NoError(t, err)
	rig.Eventually(t, "the daemon to exit", func() bool { return !rig.Alive(pid) })
}

func TestMountOverTheDirectoryItself(t *testing.T) {
	t.Parallel()
	dir := rig.TempDir(t)
	// Another test's child could inherit a descriptor of this process, and be said to bypass the mount.
	rig.NewShell(t).Sh(`echo before >"$1/f"`, dir).OK()
	m := rig.Options{Backing: dir, InPlace: true}.Mount(t)
	holder, writer := m.Hold(rig.SHR, "f"), m.QueueSh(`echo during >>f`)
	holder.Release()
	writer.Wait().OK()
	m.In("/").Run("dsfs", "mount", dir).Exits(1, "already")
	m.Unmount()
	assert.Equal(t, "before\nduring\n", m.Stored("f"))
}

func TestMountRefusals(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	sh := workbench(t)
	sh.Sh(`mkdir a/inner; touch file; ln -s a link; mkdir "$1/sub"`, m.Root).OK()
	for _, c := range []struct{ backing, mountpoint, cause string }{
		{m.Backing, "b", "already"},
		{"a", m.Root, "already"},
		{"a", "a/inner", "inside"},
		{"a/inner", "a", "inside"},
		{"link", "a/inner", "inside"},
		{"absent", "b", "absent"},
		{"a", "absent", "absent"},
		{"file", "b", "not a directory"},
		{"a", "file", "not a directory"},
	} {
		sh.Run("dsfs", "mount", c.backing, c.mountpoint).Exits(1, c.cause)
	}
	sh.Run("dsfs", "mount", "--log", "absent/log", "a", "b").Exits(1, "absent/log")
	assert.False(t, mounted(t, sh.Dir()+"/b"))
	m.Write("f", "the first daemon still serves")
}

func TestMissingFUSEGetsAdvice(t *testing.T) {
	t.Parallel()
	sh := workbench(t)
	sh.Run("unshare", "--mount", "sh", "-ec", `mount -t tmpfs none /dev; mknod /dev/null c 1 3; dsfs mount a b`).
		Exits(1, "/dev/fuse", "modprobe")
	sh.Run("chown", "-R", "nobody", ".").OK()
	sh.Run("unshare", "--mount", "sh", "-ec", `
		cp "$(command -v setpriv)" .
		mount -t tmpfs none "$(dirname "$(realpath "$(command -v fusermount3)")")"
		./setpriv --reuid 65534 --regid 65534 --clear-groups dsfs mount a b`).Exits(1, "fusermount3", "fuse3")
}

func TestSIGTERMUnmountsAndFailsTheWaiters(t *testing.T) {
	t.Parallel()
	for _, sig := range []unix.Signal{unix.SIGTERM, unix.SIGINT} {
		rig.Modes(t, func(t *testing.T, m *rig.Mount) {
			m.Write("f", "data")
			m.Hold(rig.SHR, "f")
			waiters := []*rig.Process{m.QueueSh(`: >f`), m.Queue("rm", "f"), m.Queue("dsfs", "run", "--old", "f", "--", "true")}
			m.Daemon().Signal(sig)
			for i, status := range []int{1, 1, 125} {
				assert.NotEmpty(t, waiters[i].Wait().Exits(status).Stderr)
			}
			m.Daemon().Wait().OK()
			assert.False(t, mounted(t, m.Root))
			assert.Equal(t, "data", m.Stored("f"))
		})
	}
}

func TestUnmountSaysWhoIsUsingTheMount(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		outside := m.In("/")
		holder := outside.Hold(rig.OLD, m.Path("ledger"))
		outside.Run("dsfs", "unmount", m.Root).Exits(75, "ledger", strconv.Itoa(holder.PID))
		holder.Release()

		resident := m.Start("cat")
		outside.Run("dsfs", "unmount", m.Root).Exits(75, strconv.Itoa(resident.PID))

		outside.Hold(rig.OLD, m.Path("ledger"))
		waiter := m.Queue("cat", "ledger")
		outside.Run("dsfs", "unmount", m.Root, "--force").OK()
		waiter.Wait().Exits(1)
		m.Daemon().Wait().OK()
		assert.False(t, mounted(t, m.Root))
	})
}

func TestUnmountRefusesWhatIsNotADsfsMount(t *testing.T) {
	t.Parallel()
	other := rig.Tmpfs(t, "1m")
	rig.NewShell(t).Run("dsfs", "unmount", other).Exits(1, "not", "dsfs")
	assert.True(t, mounted(t, other))
}

// It is not parallel, since a copy of the rig's descriptor of .ctl/status would keep the mount busy.
func TestPlainUmountStopsTheDaemon(t *testing.T) {
	m := rig.New(t)
	m.In("/").Run("umount", m.Root).OK()
	m.Daemon().Wait().OK()
}

func TestUnprivilegedMount(t *testing.T) {
	t.Parallel()
	m := rig.Options{UID: rig.Nobody}.Mount(t)
	assert.Regexp(t, `^off \(.+\)$`, m.Status()["passthrough"])
	m.Write("d/f", "1\n")
	holder := m.Hold(rig.OLD, "d/f")
	job, mover := m.Queue("dsfs", "run", "--old", "d/f", "--", "sh", "-c", `echo $(($(cat d/f)+1)) >d/f`), m.Queue("mv", "d/f", "g")
	assert.Contains(t, m.Run("dsfs", "locks").OK(), "d/f")
	holder.Release()
	job.Wait().OK()
	mover.Wait().OK()
	assert.Equal(t, "2\n", m.Sh(`{ cat g; } 9>>g`).OK())

	// A file's mode binds later opens, not the one that creates it.
	assert.Equal(t, "x\n", m.Sh(`(umask 777; echo x >locked); chmod 400 locked; cp locked copy; cat copy`).OK())
	m.In("/").As(rig.Alice).Run("ls", m.Root).Exits(2, eacces)
	m.Unmount()
	assert.False(t, mounted(t, m.Root))
}

func TestCommandsFindTheMount(t *testing.T) {
	sh := rig.NewShell(t)
	sh.Run("dsfs", "locks").Exits(1, "dsfs mount")
	one := rig.New(t)
	one.Hold(rig.OLD, "in-one")
	assert.Contains(t, sh.Run("dsfs", "locks").OK(), "in-one", "the only mount")

	two := rig.New(t)
	two.Hold(rig.OLD, "in-two")
	sh.Run("dsfs", "locks").Exits(1, "--mount")
	for how, r := range map[string]rig.Result{
		"working directory": sh.In(two.Root).Run("dsfs", "locks"),
		"environment":       sh.In(one.Root).Env("DSFS_MOUNT="+two.Root).Run("dsfs", "locks"),
		"flag":              one.Run("dsfs", "locks", "--mount", two.Root),
		"path":              one.Run("dsfs", "locks", "--mount", one.Root, two.Path("in-two")),
	} {
		assert.Contains(t, r.OK(), "in-two", how)
		assert.NotContains(t, r.Stdout, "in-one", how)
	}
}
