package versions_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestVersionsGoBeforeAWriteWouldFail(t *testing.T) {
	t.Parallel()
	m := keeping(t, rig.Options{Backing: rig.Tmpfs(t, "16m")})
	m.Sh(`dsfs set --keep-size 100%; echo quiet >quiet; rm quiet
		for i in 1 2 3 4 5; do head -c 2M /dev/urandom >busy; done
		head -c 8M /dev/zero >large; rm large; fallocate -l 9M other`).OK()
	assert.Len(t, versionsOf(t, m.Shell, "quiet"), 1)
}

func TestAFullDiskRefusesAnUndoButNotARemoval(t *testing.T) {
	t.Parallel()
	m := keeping(t, rig.Options{Backing: rig.Tmpfs(t, "16m")})
	m.AllowLog("no room for a version")
	m.Sh(`dsfs set --keep-size 100%; head -c 6M /dev/zero >f; echo new >f; head -c 6M /dev/zero >filler`).OK()
	m.Run("dsfs", "undo", "f").Exits(1, "no space left", "nothing was changed")
	assert.Equal(t, "new\n", m.Read("f"))
	assert.Equal(t, "6291456\n", m.Sh(`rm filler; dsfs undo f >&2; stat -c %s f`).OK())

	m.Sh(`cat /dev/zero >filler`).Exits(1, "No space left")
	m.Sh(`rm filler; head -c 6M /dev/zero >again`).OK()
}

func TestAFilesOwnVersionGivesWayToItsRewrite(t *testing.T) {
	t.Parallel()
	m := keeping(t, rig.Options{Backing: rig.Tmpfs(t, "16m")})
	assert.Equal(t, "10485760\n", m.Sh(`for i in 1 2; do head -c 10M /dev/zero >f; done; stat -c %s f`).OK())
}

// In each case the step fits only in the free room and that of junk's version together.
func TestVersionsGiveWayToEachKindOfStep(t *testing.T) {
	t.Parallel()
	const crowd = `head -c 3M /dev/zero >filler; head -c 4M /dev/zero >junk; rm junk`
	for name, c := range map[string]struct{ script, size string }{
		"undo":               {`head -c 6M /dev/zero >f; echo new >f; ` + crowd + `; dsfs undo f`, "6291456"},
		"undo with holes":    {`head -c 6M /dev/zero >f; truncate -s 1G f; echo new >f; ` + crowd + `; dsfs undo f`, "1073741824"},
		"write through view": {`head -c 6M /dev/zero >other; dsfs alloc f --recfm fb --lrecl 1024; ` + crowd + `; seq 6144 >.ctl/text/f`, "6291456"},
		"rollback in place": {
			`head -c 6M /dev/zero >f; ln f link; dsfs run --atomic --keep filler --keep junk -- sh -c ': >f; ` + crowd + `; exit 3' || test $? = 3`, "6291456",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := keeping(t, rig.Options{Backing: rig.Tmpfs(t, "16m")})
			assert.Equal(t, c.size+"\n", m.Sh(`dsfs set --keep-size 100%; { `+c.script+`; } >&2; stat -c %s f`).OK())
		})
	}
}

// On ext4, unlike tmpfs, a fallocate that fails keeps the blocks that it got.
func TestVersionsGiveWayToAFallocateThatIsPartlyDone(t *testing.T) {
	t.Parallel()
	backing, _ := rig.Ext4(t, "-m", "0", "-O", "^has_journal")
	m := keeping(t, rig.Options{Backing: backing})
	assert.Equal(t, "20971520\n", m.Sh(`dsfs set --keep-size 100%; fallocate -l 14M junk; rm junk; fallocate -l 20M f; stat -c %s f`).OK())
}
