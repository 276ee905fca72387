package posix_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestUsersStopAtTheReservedBlocks(t *testing.T) {
	t.Parallel()
	for _, passthrough := range []string{"auto", "off"} {
		backing, _ := rig.Ext4(t, "-m", "50") // half is reserved for root
		m := rig.Options{Backing: backing, Flags: []string{"--allow-other", "--passthrough", passthrough}}.Mount(t)
		m.Sh(`dsfs rule add whole '*.csv'; dsfs rule add exempt shared; touch shared; chmod 666 shared`).OK()
		// Root's open sets up the passthrough that a user's open of the same file would share.
		m.Hold(rig.SHR, "shared")
		for _, script := range []string{
			`head -c 20M /dev/zero >f`, `head -c 20M /dev/zero >f.csv`, `fallocate -l 20M f`, `head -c 20M /dev/zero >>shared`,
			`head -c 7M /dev/zero >f; cp f g`,
		} {
			m.As(rig.Alice).Sh(script).Exits(1, "No space left on device")
			m.Sh(`head -c 4M /dev/zero >roots; rm -f roots f g; : >shared`).OK()
		}
	}
}

func TestFlagsOfChattr(t *testing.T) {
	t.Parallel()
	backing, _ := rig.Ext4(t, "-m", "50")
	m := rig.Options{Backing: backing, Flags: []string{"--allow-other"}}.Mount(t)
	alice := m.As(rig.Alice)
	m.Sh(`dsfs rule add whole '*.csv'`).OK()
	alice.Sh(`echo one | tee log log.csv fixed; mkdir d; chattr +d log d`).OK()
	alice.Run("chattr", "+a", "log").Exits(1, "not permitted")
	m.As(rig.Bob).Run("chattr", "-d", "log").Exits(1)
	m.Sh(`chattr +a log log.csv; chattr +i fixed`).OK()
	const list = `lsattr -d log log.csv fixed d`
	assert.Equal(t, m.In(backing).Sh(list).OK(), alice.Sh(list).OK())
	assert.Regexp(t, `^-+ad-`, alice.Sh(list).OK())

	const overwrite = `python3 -ISc 'import fcntl, os, sys
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND); fcntl.fcntl(fd, fcntl.F_SETFL, 0); os.write(fd, b"X")' $1`
	for _, name := range []string{"log", "log.csv"} {
		alice.Sh(`echo two >>$1`, name).OK()
		for _, script := range []string{`echo three >$1`, `truncate -s 0 $1`, `rm $1`, overwrite} {
			alice.Sh(script, name).Exits(1, "not permitted")
		}
		assert.Equal(t, "one\ntwo\n", m.Read(name))
	}
	m.Sh(`echo two >>fixed`).Exits(1, "not permitted")
	m.Sh(`chattr -i fixed; echo two >>fixed`).OK()
}

// sync -f on the mount needs a newer kernel than most, so the manual gives these instead.
func TestWaysToFlushAFile(t *testing.T) {
	t.Parallel()
	backing, image := rig.Ext4(t, "-m", "50")
	m := rig.Options{Backing: backing}.Mount(t)
	for name, flush := range map[string]string{"a": `sync a`, "b": `sync -f "$2"`} {
		m.Sh(`echo precious >$1; `+flush, name, backing).OK()
		// A copy of the image has what a power cut would leave.
		const read = `PATH=$PATH:/usr/sbin; cp "$2" cut; e2fsck -fy cut >&2 || :; debugfs -R "cat $1" cut`
		assert.Equal(t, "precious\n", rig.NewShell(t).Sh(read, name, image).OK(), flush)
	}
}

func TestHoldOnADirectoryReachesOnlyWhatItsUserCould(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	const group = 4000
	m.Sh(`mkdir -m 777 d; mkdir -m 700 d/private; touch d/private/f d/secret d/public d/ours; chmod 600 d/secret; chgrp 4000 d/ours; chmod 640 d/ours`).OK()
	for _, mode := range []string{"--shr", "--old"} {
		job := m.As(rig.Alice, group).HoldJob(mode, "d")
		m.Sh(`echo new | tee d/private/f d/private/new d/secret; rm d/private/new; dsfs run --old d/private -- true`).OK()
		var waiters []*rig.Process
		for _, name := range []string{"d/public", "d/ours", "d/new" + mode} {
			waiters = append(waiters, m.QueueSh(`echo new >$1`, name))
		}
		job.Release()
		for _, waiter := range waiters {
			waiter.Wait().OK()
		}
	}
}

func TestWorkFilesCountTowardsAUsersDescriptors(t *testing.T) {
	t.Parallel()
	m := rig.Options{Flags: []string{"--allow-other"}, Prefix: []string{"prlimit", "--nofile=256"}}.Mount(t)
	m.AllowLog("too many open files")
	require.NoError(t, os.WriteFile(m.Path("f"), nil, 0o644))
	leaker := m.As(rig.Alice).StartSh(`for _ in {1..400}; do { exec {fd}<.ctl/work/.journal; } || break; done; echo full; read -r _ || :`)
	leaker.AwaitOutput("full")
	assert.Contains(t, leaker.Stderr(), "Too many open files")
	m.As(rig.Bob).Run("paste", "f", "f", "f", "f", "f", "f", "f", "f").OK()
	leaker.Release()
}
