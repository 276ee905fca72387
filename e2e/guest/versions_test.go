//go:build guest

package guest_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

func TestNFSKeepsVersionsForEveryHost(t *testing.T) {
	eachVersion(t, func(t *testing.T, s share) {
		a, b := s.join("1"), s.join("2")
		a.Sh(`dsfs rule add versions '*'; mkdir d; for f in rewritten replaced d/removed; do echo old >$f; done`).OK()
		b.Run("dsfs", "undo", "rewritten").Exits(1, "has no version") // which its NFS client remembers
		a.Sh(`echo new >rewritten; sed -i s/old/new/ replaced; rm -r d`).OK()
		b.Within(slowly).Run("dsfs", "undo", "rewritten", "replaced", "d").OK()
		assert.Equal(t, "old\nold\nold\nnew\n", a.Sh(`cat rewritten replaced d/removed; cat "$(ls -d .ctl/versions/replaced/* | tail -1)"`).OK())
	})
}

func TestVersionsLeaveTheirProjectsQuota(t *testing.T) {
	// The backing directory is in no project, and then in one that takes no file from another.
	for _, outer := range []string{"0", "5"} {
		t.Run("in project "+outer, func(t *testing.T) {
			dir := rig.TempDir(t)
			sh := rig.NewShell(t).In(dir).Within(slowly)
			sh.Sh(`truncate -s 400M image; mkfs.xfs -q image; mkdir xfs; mount -o loop,prjquota image xfs`).OK()
			t.Cleanup(func() { _ = unix.Unmount(filepath.Join(dir, "xfs"), unix.MNT_DETACH) })
			sh.Sh(`mkdir -p xfs/data/small
				xfs_quota -x -c "project -s -p $PWD/xfs/data $1" xfs
				xfs_quota -x -c "project -s -p $PWD/xfs/data/small 7" -c 'limit -p bhard=10m 7' xfs`, outer).OK()
			m := rig.Options{Backing: filepath.Join(dir, "xfs/data")}.Mount(t)
			assert.Equal(t, "6291456\n", m.Within(slowly).Sh(`dsfs rule add versions '*'; cd small
				for i in 1 2 3; do head -c 6M /dev/zero >f; done
				rm f; dsfs undo f >&2; stat -c %s f`).OK())
		})
	}
}
