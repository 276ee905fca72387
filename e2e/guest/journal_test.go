//go:build guest

package guest_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// onImage returns a shell in a directory whose disk/ is a new filesystem, in the file image.
func onImage(t *testing.T, mkfs string) rig.Shell {
	t.Helper()
	dir := rig.TempDir(t)
	sh := rig.NewShell(t).In(dir).Within(slowly)
	sh.Sh(`truncate -s 400M image; $1 -q image; mkdir disk; mount -o loop image disk`, mkfs).OK()
	t.Cleanup(func() { _ = unix.Unmount(filepath.Join(dir, "disk"), unix.MNT_DETACH) })
	return sh
}

// The journal relies on these filesystems to store a record's attribute before its change.
// A shutdown loses what a power cut would, and the flush of another file first stores the
// job's changes of names, but not the data of its log.
func TestRecordsThatWereNeverFlushedOutlastAShutdown(t *testing.T) {
	for _, mkfs := range []string{"mkfs.ext4", "mkfs.xfs"} {
		t.Run(mkfs, func(t *testing.T) {
			sh := onImage(t, mkfs)
			m := rig.Options{Backing: filepath.Join(sh.Dir(), "disk")}.Mount(t)
			m.AllowLog("unfinished job", "input/output error")
			const describe = `find d -printf '%p %y %m %T@\n' | sort; cat d/*`
			before := m.Sh(`mkdir d; for i in $(seq 9); do echo old $i >d/$i; done; ` + describe).OK()
			sh.Run("sync", "-f", "disk").OK()
			job := m.Start("dsfs", "run", "--atomic", "--", "sh", "-ec", `cd d; echo update 1<>1
				for i in $(seq 10 99); do echo new >$i; done
				echo more >>2; rm 3; mv 4 5; chmod 600 6; mkdir sub; mv 7 sub; echo held; exec cat`)
			job.AwaitOutput("held")
			sh.Sh(`echo x >disk/other; sync disk/other disk/d/2; mountpoint -q disk; xfs_io -x -c shutdown disk`).OK()
			m.KillDaemon()
			job.Wait()
			sh.Sh(`until umount disk; do sleep 0.1; done; mount -o loop image disk; test -e disk/d/sub/7`).OK()
			m.Remount()
			assert.Equal(t, before, m.Sh(describe).OK())
		})
	}
}

func TestAProjectsFileIsRewrittenAndPutBackWithNoCopy(t *testing.T) {
	// The backing directory is in no project, and then in one that takes no file from another.
	for _, outer := range []string{"true", `xfs_io -c 'chproj 5' -c 'chattr +P' disk/data`} {
		sh := onImage(t, "mkfs.xfs")
		sh.Sh(`mkdir -p disk/data/p; ` + outer + `; xfs_io -c 'chproj 7' -c 'chattr +P' disk/data/p; echo old >disk/data/p/f`).OK()
		inode := sh.Run("stat", "-c", "%i", "disk/data/p/f").OK()
		m := rig.Options{Backing: filepath.Join(sh.Dir(), "disk/data")}.Mount(t)
		m.Run("dsfs", "rule", "add", "whole", "f").OK()
		m.Sh(`sh -c 'exec >p/f; echo half; kill -9 $$' || cat p/f; dsfs run --atomic -- sh -c 'rm -r p; false' || true`).OK()
		assert.Equal(t, inode+"old\n", sh.Sh(`stat -c %i disk/data/p/f; cat disk/data/p/f`).OK())
		assert.Equal(t, "new\n", m.Sh(`echo new >p/f; cat p/f`).OK())
	}
}
