package jobs_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// twoUsers mounts a tree in which Alice has a private directory, a file that all
// may read and one that only she may. Anyone may create files in tmp.
func twoUsers(t *testing.T) (m *rig.Mount, alice, bob rig.Shell) {
	t.Helper()
	m = rig.New(t, "--allow-other")
	m.Sh(`mkdir -m 1777 tmp; mkdir -m 700 private; echo data | tee private/layoffs public mine
		chmod 600 mine; chown -R "$1" private public mine`, strconv.Itoa(rig.Alice)).OK()
	return m, m.As(rig.Alice), m.As(rig.Bob)
}

func TestUserHoldsOnlyWhatTheyCouldOpen(t *testing.T) {
	t.Parallel()
	m, alice, bob := twoUsers(t)
	for _, flags := range []string{"--shr public", "--old tmp/new", "--old tmp/new/deeper"} {
		bob.Run(job(flags, ":")...).OK()
	}
	for _, flags := range []string{"--old public", "--shr mine", "--shr private/layoffs", "--shr private", "--old new", "--old .", "--shr public --old mine"} {
		bob.Run(job(flags, ":")...).Exits(125, "ermission denied")
	}
	bob.Run(dsfs("enq SYSDSN public -- true")...).Exits(125, "ermission denied")
	bob.Sh(`: >.ctl/enq/system/SYSDSN/public`).Exits(1, eacces)
	alice.Run(job("--old public --old private", ":")...).OK()

	// Nor can a hold be upgraded beyond that.
	bob.HoldJob("--shr", "public")
	command(bob, "change "+m.AwaitHolders("public", 1)[0].Token+" old").Exits(1, eacces)
	alice.Run("cat", "public").OK()
}

func TestRefusedOpenDoesNotWaitFirst(t *testing.T) {
	t.Parallel()
	_, alice, bob := twoUsers(t)
	alice.HoldJob("--old", "mine", "--old", "public")
	for _, script := range []string{`cat mine`, `: >public`, `rm -f public`, `mv public tmp`} {
		bob.Sh(script).Exits(1, eacces)
	}
}

func TestUserSteersOnlyTheirOwnRequests(t *testing.T) {
	t.Parallel()
	m, alice, bob := twoUsers(t)
	alice.Hold(rig.OLD, ".ctl/enq/system/Q/r")
	hold := m.AwaitHolders("r", 1)[0]
	assert.EqualValues(t, rig.Alice, hold.UID)
	command(bob, "change "+hold.Token+" shr").Exits(1, eperm)
	for _, entitled := range []rig.Shell{alice, m.Shell} {
		waiter := alice.Start("cat", ".ctl/enq/system/Q/r")
		cancel := "cancel " + m.AwaitWaiting(waiter).Token
		command(bob, cancel).Exits(1, eperm)
		command(entitled, cancel).OK()
		waiter.Wait().Exits(1, ecanceled)
	}
	command(alice, "change "+hold.Token+" shr").OK()
	bob.Run("cat", ".ctl/enq/system/Q/r").OK()
}

func TestTablesHideWhatAUserCouldNotSeeAnyway(t *testing.T) {
	t.Parallel()
	m, alice, bob := twoUsers(t)
	m.Run("dsfs", "set", "--self-wait", "wait").OK()
	events := held(bob, "bash", "-ec", `exec <.ctl/events; echo held; exec cat`)
	// Inside her directory, so that the name is in no command line.
	alice.In(m.Path("private")).StartSh(`exec 9>>"$(echo lay*)"; cat lay* 9>&-; :`)
	m.AllowLog("deadlock")
	m.AwaitWaiters("private/layoffs", 1)
	alice.Hold(rig.OLD, "public")
	events.AwaitOutput(`"public"`)
	assert.NotContains(t, events.Stdout(), "private/")

	for _, table := range []string{"locks", "locks.json", "contention", "contention.json"} {
		for _, entitled := range []rig.Shell{m.Shell, alice} {
			assert.Contains(t, entitled.Run("cat", ".ctl/"+table).OK(), "private/layoffs", table)
		}
		assert.NotContains(t, bob.Run("cat", ".ctl/"+table).OK(), "private/", table)
	}
	assert.Contains(t, bob.Run("cat", ".ctl/locks").OK(), "public")
}

func TestPeekChecksPermissions(t *testing.T) {
	t.Parallel()
	_, alice, bob := twoUsers(t)
	for _, name := range []string{"mine", "private/layoffs"} {
		assert.Equal(t, "data\n", alice.Run("cat", ".ctl/peek/"+name).OK())
		bob.Run("cat", ".ctl/peek/"+name).Exits(1, eacces)
	}
	bob.Run("ls", ".ctl/peek/private").Exits(2, eacces)
	assert.Equal(t, "data\n", bob.Run("cat", ".ctl/peek/public").OK())
}

func TestJobAdmitsADescendantThatChangesUser(t *testing.T) {
	t.Parallel()
	m, _, _ := twoUsers(t)
	script := "setpriv --clear-groups --regid 0 --reuid " + strconv.Itoa(rig.Bob) + " cat public"
	assert.Equal(t, "data\n", m.Run(job("--old public", script)...).OK())
}
