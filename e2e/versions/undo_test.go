package versions_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestUndoWaitsForReadersAndIsNoticed(t *testing.T) {
	t.Parallel()
	m := keeping(t, rig.Options{})
	m.Sh(`echo one >f; touch -d 2001-01-01 f; echo two >f; touch -d 2002-01-01 built`).OK()
	assert.Contains(t, m.Run("dsfs", "undo", "--dry-run", "f").OK(), "would restore f from version")
	reader := m.Hold(rig.SHR, "f")
	m.Queue("dsfs", "undo", "f").Kill()
	m.AwaitWaiters("f", 0)
	undo := m.Queue("dsfs", "undo", "f")
	assert.Equal(t, "two\n", m.Stored("f"))
	reader.Release()
	undo.Wait().OK()
	assert.Equal(t, "one\ntwo\n", m.Sh(`cat f; test f -nt built; dsfs undo f >&2; cat f`).OK())

	m.Run("dsfs", "undo", "f", "--to", "yesterdy").Exits(2, "not an id")
	m.Run("dsfs", "undo", "f", "--to", "2200-01-01").Exits(2, "in the past")
	m.Run("dsfs", "undo", "f", "--to", "20010101T000000.000000Z").Exits(1, "has no version 2001")
}

func TestUndoBringsBackARemovedDirectory(t *testing.T) {
	t.Parallel()
	m := keeping(t, rig.Options{})
	m.Sh(`mkdir -p d/sub; echo a >d/sub/a; echo b >$'d/odd\n\xff'; ln -s sub/a d/link; cp -a d copy
		rm -r d; dsfs undo d; diff -r --no-dereference d copy
		ln -sfn elsewhere d/link; dsfs undo d/link; diff -r --no-dereference d copy`).OK()
	assert.Contains(t, m.Run("dsfs", "versions", "d").OK(), `d/odd\n\xff`)
}

func TestUsersCannotReachEachOthersVersions(t *testing.T) {
	t.Parallel()
	m := keeping(t, rig.Options{Flags: []string{"--allow-other"}})
	m.Run("chmod", "1777", ".").OK()
	alice, bob := m.As(rig.Alice), m.As(rig.Bob)
	alice.Sh(`echo old >public; echo new >public; mkdir -m 700 home; echo secret >home/f; rm -r home`).OK()

	assert.Equal(t, "public\nold\n", bob.Sh(`ls .ctl/versions; cat .ctl/versions/public/*`).OK())
	assert.Len(t, versionsOf(t, bob, "."), 1)
	bob.Run("dsfs", "undo", "home/f").Exits(1, "no version that you may read")
	bob.Run("dsfs", "undo", "public").Exits(1, "cannot change public")
	bob.Run("dsfs", "versions", "--purge", "public").Exits(1, "belongs to user")
	bob.Run("dsfs", "set", "--keep-size", "0").Exits(1, "only root")

	assert.Equal(t, "700\nsecret\n", alice.Sh(`dsfs undo home >&2; stat -c %a home; cat home/f`).OK())
	assert.Equal(t, "purged 1 version\n", alice.Run("dsfs", "versions", "--purge", "public").OK())
}

func TestTheBoundsOutlastTheMount(t *testing.T) {
	t.Parallel()
	m := keeping(t, rig.Options{})
	m.Sh(`dsfs set --keep-time 30d --keep-size 1M; for i in {1..9}; do head -c 400k /dev/zero >f; done`).OK()
	m.Unmount()
	m.Remount()
	assert.Contains(t, m.Run("dsfs", "set").OK(), "keep_time: 30d\nkeep_size: 1M\n")
	rig.Eventually(t, "two versions", func() bool { return len(versionsOf(t, m.Shell, "f")) == 2 })
}

func TestUndoPassesOverAnIncompleteFile(t *testing.T) {
	t.Parallel()
	m := keeping(t, rig.Options{})
	for _, script := range []string{`echo new >f`, `rm f`, `echo new >g; mv g f`, `echo new 1<>f`} {
		m.Sh(`echo good >f; sh -c 'exec >f; echo half; kill -9 $$'`).Exits(137)
		m.Run("cat", "f").Exits(1, "Owner died")
		assert.Equal(t, "good\n", m.Sh(script+`; dsfs undo f >&2; cat f`).OK(), script)
	}
}
