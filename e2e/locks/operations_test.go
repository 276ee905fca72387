package locks_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// stored describes the backing files in a directory, as "name=content ...".
func stored(t *testing.T, m *rig.Mount, dir string) string {
	t.Helper()
	entries, err := os.ReadDir(filepath.Join(m.Backing, dir))
	require.NoError(t, err)
	var files []string
	for _, entry := range entries {
		files = append(files, entry.Name()+"="+m.Stored(filepath.Join(dir, entry.Name())))
	}
	return strings.Join(files, " ")
}

// changes are the operations that need f OLD, and what each makes of "f=old g=other".
var changes = []struct {
	name  string
	argv  []string
	after string
}{
	{"write", []string{"sh", "-c", "printf new >f"}, "f=new g=other"},
	{"append", []string{"sh", "-c", "printf er >>f"}, "f=older g=other"},
	{"read-write", []string{"sh", "-c", "printf O 1<>f"}, "f=Old g=other"},
	{"read-only O_TRUNC", python(`os.open("f", os.O_RDONLY|os.O_TRUNC)`), "f= g=other"},
	{"O_NONBLOCK", []string{"truncate", "-s1", "f"}, "f=o g=other"},
	{"truncate(2)", python(`os.truncate("f", 2)`), "f=ol g=other"},
	{"unlink", []string{"rm", "f"}, "g=other"},
	{"rename from", []string{"mv", "f", "h"}, "g=other h=old"},
	{"rename onto", []string{"mv", "g", "f"}, "f=other"},
	{"exchange", python(`import ctypes; sys.exit(ctypes.CDLL(None).renameat2(-100, b"g", -100, b"f", 2))`), "f=other g=old"},
	{"link", []string{"ln", "f", "h"}, "f=old g=other h=old"},
}

func TestChangesWaitTheirTurn(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for _, change := range changes {
			for _, held := range []string{rig.SHR, rig.OLD} {
				if change.name == "link" && held == rig.SHR {
					continue
				}
				t.Run(change.name+" behind "+held, func(t *testing.T) {
					m, dir := m.For(t), change.name+held
					m.Write(dir+"/f", "old")
					m.Write(dir+"/g", "other")
					sh := m.In(m.Path(dir))
					holder, p := sh.Hold(held, "f"), sh.Start(change.argv...)
					assert.Equal(t, p.PID, m.AwaitWaiters(dir+"/f", 1)[0].PID)
					assert.Equal(t, rig.OLD, m.AwaitWaiting(p).Mode)
					assert.Equal(t, "f=old g=other", stored(t, m, dir), "before the grant")
					holder.Release()
					p.Wait().OK()
					assert.Equal(t, change.after, stored(t, m, dir))
					m.AwaitIdle()
				})
			}
		}
	})
}

func TestRefusedChangesChangeNothing(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("d/f", "old")
		m.Write("d/g", "other")
		m.AwaitIdle()
		m.Hold(rig.OLD, "d/f")
		for _, change := range changes {
			r := m.In(m.Path("d")).Run(change.argv...)
			assert.NotZero(t, r.Status, change.name)
			if change.name != "exchange" { // which prints nothing
				assert.Contains(t, r.Stderr, eagain, change.name)
			}
			assert.Equal(t, "f=old g=other", stored(t, m, "d"), change.name)
		}
	}, "--on-contention", "fail")
}

func TestNothingIsCreatedBeforeTheGrant(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("source", "")
		for _, script := range []string{`: >d/f`, `set -C; : >d/f`, `exec ln source d/f`, `exec mv source d/f`} {
			m.Sh(`rm -rf d; mkdir d`).OK()
			job, creator := m.HoldJob("--old", "d/f"), m.QueueSh(script)
			assert.Empty(t, stored(t, m, "d"), script)
			m.Sh(`echo x >d/neighbour; ls d; rm d/neighbour`).OK()
			job.Release()
			creator.Wait().OK()
			assert.Equal(t, "f=", stored(t, m, "d"), script)
		}
	})
}

// flock(1) creates its file to read it. Were that OLD, a second flock -n would wait.
func TestCreateKeepsTheModeOfItsAccess(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for name, flags := range map[string]int{rig.SHR: unix.O_RDONLY, rig.OLD: unix.O_WRONLY} {
			fd := open(t, m.Path(name), flags|unix.O_CREAT)
			assert.Equal(t, name, m.AwaitHolders(name, 1)[0].Mode)
			unix.Close(fd)
		}
	})
}

func TestExecHoldsSHR(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Sh(`cp /bin/cat program`).OK()
		m.AwaitIdle()
		running := m.Start("env", "./program")
		assert.Equal(t, rig.SHR, m.AwaitHolders("program", 1)[0].Mode)
		running.Proceed()
		running.AwaitOutput("\n")
		m.Sh(`cp program new; mv new program; rm program; cp /bin/true program`).OK() // none of these waits
		running.Release()

		m.Sh(`cp /bin/echo program`).OK()
		job, starter := m.HoldJob("--old", "program"), m.Queue("env", "./program", "ran")
		job.Release()
		assert.Equal(t, "ran\n", starter.Wait().OK())
	})
}

func TestLinkPassesReadersWhoThenExcludeTheNewName(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "old")
		reader := m.Hold(rig.SHR, "f")
		m.Run("ln", "f", "g").OK()
		writer := m.QueueSh(`printf new >g`)
		reader.Release()
		writer.Wait().OK()
		assert.Equal(t, "new", m.Read("f"))
	})
}

func TestMetadataTakesNoEnqueue(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "data")
		m.Hold(rig.OLD, "f")
		m.Queue("rm", "f")
		out := m.Sh(`ls -l . >/dev/null; chmod 640 f; chown 7:8 f; touch -c -h -d @9 f
			setfattr -n user.k -v v f; getfattr --only-values -n user.k f; setfattr -x user.k f
			stat -c ' %s %a %u %g %Y' f`).OK()
		assert.Equal(t, "v 4 640 7 8 9\n", out)
	})
}

func TestHoldLastsUntilTheLastDescriptorCloses(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		holder := m.StartSh(`exec 8>f 9>&8 8>&-; echo held; read -r; echo last >&9`)
		holder.AwaitOutput("held")
		reader := m.Queue("cat", "f")
		holder.Proceed()
		assert.Equal(t, "last\n", reader.Wait().OK())
	})
}

func TestLinksToOneFileExcludeEachOther(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "data")
		m.Sh(`mkdir d; ln f d/hard; ln -s f soft; ln "$1/f" "$1/direct"`, m.Backing).OK()
		for _, other := range []string{"d/hard", "soft", "direct"} {
			for _, hold := range []func() *rig.Process{
				func() *rig.Process { return m.Hold(rig.OLD, "f") },
				func() *rig.Process { return m.HoldJob("--old", "f") },
			} {
				holder, reader := hold(), m.Queue("cat", other)
				holder.Release()
				assert.Equal(t, "data", reader.Wait().OK())
			}
		}
	})
}

func TestEnqueueFollowsARename(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("d/f", "")
		holder := m.StartSh(`exec 9>d/f; mv d/f d/g; echo held; read -r; echo whole >&9`)
		holder.AwaitOutput("held")
		m.AwaitHolders("d/g", 1)
		m.Sh(`echo free >d/f; mv d e`).OK()
		m.AwaitHolders("e/g", 1)
		reader := m.Queue("cat", "e/g")
		holder.Proceed()
		assert.Equal(t, "whole\n", reader.Wait().OK())
	})
}

func TestWaiterGetsWhatAFreshOpenWould(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for _, c := range []struct{ name, meanwhile, waiter, stdout, stderr, after string }{
			{"replaced, read", "printf new >t; mv t f", "exec cat f", "new", "", "f=new"},
			{"replaced, append", "printf new >t; mv t f", "printf er >>f", "", "", "f=newer"},
			{"replaced thrice", "for n in 1 2 3; do printf $n >t; mv t f; done", "exec cat f", "3", "", "f=3"},
			{"replaced, unlink", "printf new >t; mv t f", "exec rm f", "", "", ""},
			{"removed, read", "rm f", "exec cat f", "", "No such file", ""},
			{"removed, create", "rm f", "printf new >>f", "", "", "f=new"},
			{"removed, unlink", "rm f", "exec rm f", "", "No such file", ""},
			{"moved, read", "mv f g", "exec cat f", "", "No such file", "g=old"},
			{"moved, create", "mv f g", "printf new >f", "", "", "f=new g=old"},
			{"now a symlink", "cp f g; ln -sf g f", "exec cat f", "old", "", "f=old g=old"},
		} {
			t.Run(c.name, func(t *testing.T) {
				m := m.For(t)
				m.Write(c.name+"/f", "old")
				sh := m.In(m.Path(c.name))
				holder := sh.StartSh(`exec 9>>f; echo held; read -r; ` + c.meanwhile)
				holder.AwaitOutput("held")
				waiter := sh.StartSh(c.waiter)
				m.AwaitWaiting(waiter)
				holder.Proceed()
				holder.Wait().OK()
				assert.Equal(t, c.stdout, waiter.Wait().Exits(min(len(c.stderr), 1), c.stderr).Stdout)
				assert.Equal(t, c.after, stored(t, m, c.name))
			})
		}
	})
}

// The waiters are granted the old name before the kernel has completed the rename.
func TestWaitersNeverFollowAFileThatItsHolderMoves(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Run(python(`import subprocess, time
for round in range(40):
    with open("f", "w") as held:
        readers = [subprocess.Popen(["cat", "f"], stderr=subprocess.DEVNULL) for _ in range(3)]
        while open(".ctl/locks").read().count("cat f") < len(readers): time.sleep(0.01)
        os.rename("f", "g")
    assert [reader.wait() for reader in readers] == [1] * len(readers), round
    os.remove("g")`)...).OK()
}

func TestFlockAndFcntlWorkOnTop(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "")
		holder := m.Start("flock", "f", "sh", "-c", "echo held; cat")
		holder.AwaitOutput("held")
		m.Run("flock", "-n", "-E", "9", "f", "true").Exits(9)
		holder.Release()
		m.Run("flock", "-n", "f", "true").OK()

		// Two processes can share a writable descriptor only by inheriting it.
		out := m.Run(python(`import fcntl
fd = os.open("f", os.O_RDWR)
fcntl.lockf(fd, fcntl.LOCK_EX, 10)
if os.fork() == 0:
    fcntl.lockf(fd, fcntl.LOCK_EX|fcntl.LOCK_NB, 10, 10)
    try:
        fcntl.lockf(fd, fcntl.LOCK_EX|fcntl.LOCK_NB, 1, 9)
    except BlockingIOError:
        print("refused")
else:
    os.wait()`)...).OK()
		assert.Equal(t, "refused\n", out)
	})
}

// The kernel repeats a call only once, so its wait must be for all that the
// second try will need.
func TestWaiterOutlastsAReplacementByABusyLink(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for name, c := range map[string]struct {
			argv  []string
			after string
		}{
			"open":     {[]string{"sh", "-c", "printf er >>f"}, "f=laster"},
			"truncate": {python(`os.truncate("f", 2)`), "f=la"},
			"link":     {[]string{"ln", "f", "h"}, "f=last h=last"},
		} {
			m.Write(name+"/f", "old")
			m.Write(name+"/g", "linked")
			sh := m.In(m.Path(name))
			job := sh.Start("dsfs", "run", "--old", "f", "--", "sh", "-ec", "echo held; read l; ln -f g f; echo replaced; cat")
			job.AwaitOutput("held")
			waiter := sh.Start(c.argv...)
			token := m.AwaitWaiting(waiter).Token
			job.Proceed()
			job.AwaitOutput("replaced")
			holder := sh.StartSh(`exec 9>g; echo held; read -r; printf last >&9; rm g`)
			holder.AwaitOutput("held")
			job.Release()
			rig.Eventually(t, "a wait for the new file", func() bool { return m.AwaitWaiting(waiter).Token != token })
			holder.Proceed()
			waiter.Wait().OK()
			assert.Equal(t, c.after, stored(t, m, name))
		}
	})
}

func TestRenameOfADirectoryPassesAnOpenThatWasAheadOfIt(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("d/f", "data")
	job := m.HoldJob("--old", "d/f")
	reader := m.StartSh(`exec 9<d/f; read -r; cat <&9`)
	m.AwaitWaiters("d/f", 1)
	rename := m.Queue("mv", "d", "e")
	job.Release()
	rename.Wait().OK()
	reader.Proceed()
	assert.Equal(t, "data", reader.Wait().OK())
}
