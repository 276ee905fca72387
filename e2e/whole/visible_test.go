package whole_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestNewFileIsListedOnlyForItsWriter(t *testing.T) {
	modes(t, rig.Options{}, func(t *testing.T, m *rig.Mount) {
		m.Write("d/old.csv", "")
		writer := pausedWriter(m.Shell, `exec 9>d/new.csv; echo half >&9; ls d; stat -c %s d/new.csv`, "echo rest >&9")
		assert.Equal(t, "new.csv\nold.csv\n5\n", writer.Stdout())
		assert.Equal(t, "d/old.csv\n", m.Sh(`ls -l d >/dev/null; find d -type f`).OK())

		assert.Equal(t, "half\n5\n", m.Sh(`cat .ctl/peek/d/new.csv; stat -c %s .ctl/peek/d/new.csv`).OK())
		assert.Contains(t, m.Run("dsfs", "ls", "d").OK(), "new.csv")
		assert.Contains(t, m.Run("dsfs", "why", "d/new.csv").OK(), "new.csv")
		// These check permissions with the inode locked, so a wait would stop the writer.
		m.Sh(`python3 -ISc 'import os; os.utime("d/new.csv"); os.setxattr("d/new.csv", "user.k", b"v")'`).OK()

		writer.Proceed()
		writer.Wait().OK()
		assert.Equal(t, "new.csv\nold.csv\n", m.Run("ls", "d").OK())
	})
}

func TestCopierThatTakesTheSizeFirstCopiesAll(t *testing.T) {
	modes(t, rig.Options{}, func(t *testing.T, m *rig.Mount) {
		for _, before := range []string{`rm -f f.csv`, `echo a much longer old content >f.csv`} {
			for _, copier := range [][]string{
				{"tar", "-cf", "copy.tar", "f.csv"},
				{"python3", "-ISm", "tarfile", "-c", "copy.tar", "f.csv"},
			} {
				m.Sh(before).OK()
				writer := pausedWriter(m.Shell, `exec 9>f.csv`, "echo all of it >&9")
				p := m.Queue(copier...)
				writer.Proceed()
				p.Wait().OK()
				assert.Equal(t, "all of it\n", m.Run("tar", "-xOf", "copy.tar").OK())
			}
		}

		writer := pausedWriter(m.Shell, `exec 9>new.csv; echo half >&9`, ":")
		interrupted, patient := m.Queue("stat", "new.csv"), m.Queue("stat", "new.csv")
		interrupted.Kill()
		writer.Kill()
		patient.Wait().Exits(1, "No such file")
	})
}

// A rewritten file is another inode, whose number must not be that of any other file.
func TestInodeNumbersStayDistinct(t *testing.T) {
	modes(t, rig.Options{}, func(t *testing.T, m *rig.Mount) {
		m.Sh(`for i in {1..20}; do echo $i >f.csv; echo $i >g$i; [ ! f.csv -ef g$i ]; cp f.csv g$i; done`).OK()
		assert.Equal(t, m.Run("stat", "-c", "%i", m.Backing+"/f.csv").OK(), m.Run("stat", "-c", "%i", "f.csv").OK())
		// The writer is still inside its own hold after the swap.
		assert.Equal(t, "mine\n", m.Sh(`{ echo mine >&9; stat f.csv >/dev/null; cat f.csv; } 9>f.csv`).OK())
	})
}

func TestWatchersHearOfTheDaemonsOwnChanges(t *testing.T) {
	modes(t, rig.Options{}, func(t *testing.T, m *rig.Mount) {
		m.Sh(`mkdir out; echo a >a; for f in replaced restored deleted rewritten.csv; do echo old >out/$f; done`).OK()
		created := pausedWriter(m.Shell, `exec 9>out/created.csv; echo half >&9`, ":")
		rewritten := pausedWriter(m.Shell, `exec 9>out/rewritten.csv; echo half >&9`, ":")
		watcher := m.Start("inotifywait", "-m", "--format", "%e %f", "-e", "create,close_write,delete", "out")
		watcher.AwaitOutput("established")

		m.Sh(`dsfs map --out out/new a -- cat; dsfs map --out out/replaced a -- cat`).OK()
		m.Run("dsfs", "run", "--dd", "A:old,keep,restore=out/restored", "--dd", "B:old,keep,delete=out/deleted", "--", "false").Exits(1)
		created.Kill()
		rewritten.Kill()
		for _, event := range []string{
			"CLOSE_WRITE,CLOSE new\n", "CLOSE_WRITE,CLOSE replaced\n", "CLOSE_WRITE,CLOSE restored\n", "DELETE deleted\n",
			"DELETE created.csv\n", "CREATE rewritten.csv\n",
		} {
			watcher.AwaitOutput(event)
		}
		watcher.Kill()
		assert.Equal(t, "new:a\nreplaced:a\nrestored:old\nrewritten.csv:old\n", m.Sh(`cd out; grep . *`).OK())
	})
}
