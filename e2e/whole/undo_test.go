package whole_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// writes are the ways to change f.csv, and what each makes of "old content".
var writes = []struct{ name, opening, after string }{
	{"rewrite", `exec 9>f.csv; printf new >&9`, "new"},
	{"append", `exec 9>>f.csv; printf ' more' >&9`, "old content more"},
	{"update", `exec 9<>f.csv; printf NEW >&9`, "NEW content"},
	{"append, then update", `exec 9>>f.csv; printf ! >&9; printf O 1<>f.csv`, "Old content!"},
	{"rewrite twice", `exec 9>f.csv; printf first >&9; printf new >f.csv`, "new"},
	{"rewrite while reading", `exec 8<f.csv 9>f.csv; printf new >&9`, "new"},
	{"truncate(2)", `exec 9>>f.csv; python3 -ISc 'import os; os.truncate("f.csv", 3)'`, "old"},
	{"hole", `exec 9<>f.csv; fallocate -p -l 1 f.csv`, "\x00ld content"},
	{"copy_file_range", `printf copied >source; exec 9>f.csv; cat source >&9`, "copied"},
	{"mapping", `exec 8<f.csv 9<>f.csv; python3 -ISc 'import mmap; mmap.mmap(9, 0)[:3] = b"MAP"'`, "MAP content"},
}

func TestEveryKindOfWriteIsAllOrNothing(t *testing.T) {
	modes(t, rig.Options{}, func(t *testing.T, m *rig.Mount) {
		const describe = `stat -c '%u %g %a %h' f.csv; getfattr -d f.csv; getfacl -c f.csv`
		for _, link := range []string{":", "ln f.csv link"} {
			for _, w := range writes {
				for _, dies := range []bool{true, false} {
					m.Sh(`rm -f f.csv link; printf 'old content' >f.csv; chown 7:8 f.csv; chmod 640 f.csv
						setfattr -n user.k -v v f.csv; setfacl -m u:9:r f.csv; ` + link).OK()
					before := m.Sh(describe).OK()
					writer := pausedWriter(m.Shell, w.opening, ":")
					reader, want := m.Queue("cat", "f.csv"), w.after
					if dies {
						writer.Kill()
						want = "old content"
					} else {
						writer.Proceed()
						writer.Wait().OK()
					}
					assert.Equal(t, want, reader.Wait().OK(), "%s; %s", w.name, link)
					assert.Equal(t, before, m.Sh(describe).OK(), "%s; %s", w.name, link)
					if link != ":" {
						assert.Equal(t, want, content(m, "link"), w.name)
					}
				}
			}
		}
	})
}

func TestWaitingWritersFollowAFailedOne(t *testing.T) {
	modes(t, rig.Options{}, func(t *testing.T, m *rig.Mount) {
		first := pausedWriter(m.Shell, `exec 9>f.csv; echo half >&9`, ":")
		var waiters []*rig.Process
		for _, script := range []string{`echo a >>f.csv`, `exec cat f.csv`, `echo b >f.csv`, `exec 9>f.csv; echo half >&9; exit 1`, `echo c >>f.csv`} {
			waiters = append(waiters, m.QueueSh(script))
		}
		first.Kill()
		for _, p := range waiters {
			assert.Empty(t, p.Wait().Stderr)
		}
		assert.Equal(t, "a\n", waiters[1].Stdout())
		assert.Equal(t, "b\nc\n", content(m, "f.csv"))
	})
}

func TestRenames(t *testing.T) {
	modes(t, rig.Options{}, func(t *testing.T, m *rig.Mount) {
		// A writer that gives its file another name has declared it complete.
		pausedWriter(m.Shell, `exec 9>tmp.csv; echo ready >&9; mv tmp.csv f.csv; echo half >&9`, ":").Kill()
		assert.Equal(t, "ready\n", content(m, "f.csv"))
		assert.Equal(t, absent, content(m, "tmp.csv"))

		for dir, end := range map[string]func(){"killed": func() {}, "crashed": func() { m.KillDaemon(); m.Remount() }} {
			m.Write("d/f.csv", "old")
			writer := pausedWriter(m.Shell, `exec 9>d/f.csv; echo half >&9`, ":")
			m.Run("mv", "d", dir).OK()
			m.Write("d/f.csv", "unrelated")
			m.Read("d/f.csv") // which waits for the flush
			end()
			writer.Kill()
			assert.Equal(t, "old", content(m, dir+"/f.csv"))
			assert.Equal(t, "unrelated", content(m, "d/f.csv"))
		}
	})
}

func TestFullDiskKeepsTheOldContent(t *testing.T) {
	modes(t, rig.Options{Backing: rig.Tmpfs(t, "2m")}, func(t *testing.T, m *rig.Mount) {
		m.AllowLog("the history is losing entries")
		for _, script := range []string{
			`head -c 3M /dev/zero >f.csv`, `head -c 3M /dev/zero >>f.csv`, `head -c 3M /dev/zero 1<>f.csv`,
			`{ head -c 3M /dev/zero || :; echo done; } >f.csv`,
		} {
			m.Write("f.csv", "old")
			m.Sh(script).Exits(1, "No space left on device")
			assert.Equal(t, "old", content(m, "f.csv"), script)
		}
		m.Sh(`head -c 3M /dev/zero >filler`).Exits(1)
		m.Sh(`echo new >f.csv`).Exits(1, "No space left on device")
		assert.Equal(t, "old", content(m, "f.csv"))
		m.Sh(`rm filler; echo new >f.csv`).OK()
		assert.Equal(t, "new\n", content(m, "f.csv"))
	})
}

func TestFailedWriteIsKeptForItsWriterAndReported(t *testing.T) {
	modes(t, rig.Options{Flags: []string{"--allow-other"}}, func(t *testing.T, m *rig.Mount) {
		m.Sh(`mkdir -m 777 in; echo old >in/f.csv; chmod 666 in/f.csv`).OK()
		events := m.StartSh(`exec <.ctl/events; echo listening; exec cat`)
		events.AwaitOutput("listening")
		m.As(rig.Alice).Sh(`sh -c 'echo rewritten; exit 3' >in/f.csv || sh -c 'echo appended; kill $$' >>in/f.csv || cat in/f.csv`).OK()
		events.AwaitOutput(`"event":"undone"`)
		events.Kill()
		assert.Regexp(t, `"event":"undone".*"rname":"in/f.csv"`, events.Stdout())

		for _, user := range []uint32{0, rig.Alice} {
			assert.Equal(t, "rewritten\nappended\n", m.As(user).Sh(`cat .ctl/failed/*f.csv`).OK())
		}
		assert.Empty(t, m.As(rig.Bob).Run("ls", ".ctl/failed").OK())
		kept := strings.Fields(m.Run("ls", ".ctl/failed").OK())[0]
		m.As(rig.Bob).Run("cat", ".ctl/failed/"+kept).Exits(1, "No such file")

		history := m.Run("dsfs", "history", "--json", "in/f.csv").OK()
		assert.Contains(t, history, `"kind":"undone"`)
		assert.Contains(t, history, "exited with status 3")
		assert.Contains(t, history, "was killed by SIGTERM")
	})
}

func TestInsideJobs(t *testing.T) {
	modes(t, rig.Options{}, func(t *testing.T, m *rig.Mount) {
		m.Write("f.csv", "old\n")
		const fail = `sh -c 'echo half; exit 1' >f.csv`
		assert.Equal(t, "old\n", m.Run("dsfs", "run", "--old", "f.csv", "--", "sh", "-c", fail+"; cat f.csv").OK())
		m.Run("dsfs", "run", "--dd", "F:old,keep,restore=f.csv", "--", "sh", "-c", "echo step >f.csv; "+fail).Exits(1)
		assert.Equal(t, "old\n", content(m, "f.csv"))
		m.Run("dsfs", "run", "--dd", "F:mod,keep,keep=f.csv", "--", "sh", "-c", "echo step >f.csv; "+fail).Exits(1)
		assert.Equal(t, "old\nstep\n", content(m, "f.csv"))
		m.Run("dsfs", "run", "--dd", "F:old,keep,delete=f.csv", "--", "sh", "-c", fail).Exits(1)
		assert.Equal(t, absent, content(m, "f.csv"))
	})
}

func TestUnprivilegedDaemon(t *testing.T) {
	m := rig.Options{UID: rig.Nobody}.Mount(t)
	m.Sh(`dsfs rule add whole '*.csv'; mkdir locked; echo old >f.csv; echo old >locked/f.csv; chmod 555 locked`).OK()
	for _, name := range []string{"f.csv", "locked/f.csv"} {
		for _, redirect := range []string{">", ">>", "<>"} {
			writer := pausedWriter(m.Shell, "exec 9"+redirect+name+"; echo half >&9; chmod 400 "+name, ":")
			sizer := m.Queue("stat", "-c", "%s %a", name)
			writer.Kill()
			assert.Equal(t, "4 644\n", sizer.Wait().OK())
			assert.Equal(t, "old\n", content(m, name))
		}
	}
}

func TestAnUndoSparesWhatAnExemptWriterWrote(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("left as it is")
	m.Sh(`dsfs rule add whole '*.csv'; dsfs rule add exempt '*.log'; for f in a b c; do echo old >$f.csv; done; ln b.csv b.log; ln c.csv c.log`).OK()
	for name, outsider := range map[string]string{"a.csv": `dsfs rule add exempt a.csv; echo other >>a.csv`, "b.csv": `echo other >>b.log`} {
		writer := pausedWriter(m.Shell, `exec 9>>`+name+`; echo half >&9`, ":")
		m.Sh(outsider).OK()
		writer.Kill()
		m.AwaitIdle()
		assert.Equal(t, "old\nhalf\nother\n", content(m, name))
	}

	earlier := pausedWriter(m.Shell, `exec 9>>c.log`, "echo other >&9")
	writer := pausedWriter(m.Shell, `exec 9>>c.csv; echo half >&9`, ":")
	earlier.Proceed()
	earlier.Wait().OK()
	writer.Kill()
	assert.Equal(t, "old\nhalf\nother\n", content(m, "c.csv"))
	m.AwaitLog("left as it is")
}
