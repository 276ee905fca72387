package locks_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

func TestInsideRequestsPassTheOutsidersInTheQueue(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for name, script := range map[string]string{
			"inherited":               `{ echo held; read -r; n=$(cat f); sh -c 'echo $1 >f' sh $((n+1)); } 9>>f`,
			"inherited by grandchild": `{ echo held; read -r; sh -c 'sh -c "echo 2 >f"; :'; :; } 9>>f`,
			"inherited by threads": `exec 9>>f; echo held; read -r
				python3 -ISc 'import threading; threading.Thread(target=lambda: open("f", "w").write("2\n")).start()'; :`,
			"single-threaded":          `exec 9>>f; echo held; read -r; read -r n <f; echo $((n+1)) >f`,
			"single-threaded, upgrade": `exec 9<f; echo held; read -r; echo 2 >f`,
			"inherited, upgrade":       `exec 9<f; echo held; read -r; sh -c 'echo 2 >f'; :`,
			"job":                      `exec dsfs run --old f -- sh -c 'echo held; read l; n=$(cat f); echo $((n+1)) >f'`,
			"job, upgrade":             `exec dsfs run --shr f -- sh -c 'echo held; read l; n=$(cat f); echo $((n+1)) >f'`,
		} {
			t.Run(name, func(t *testing.T) {
				m := m.For(t)
				m.Write("f", "1\n")
				holder := m.StartSh(script)
				holder.AwaitOutput("held")
				outsider := m.QueueSh(`echo outsider >>f`)
				holder.Proceed()
				holder.Wait().OK()
				outsider.Wait().OK()
				assert.Equal(t, "2\noutsider\n", m.Read("f"))
			})
		}
	})
}

func TestChildWithoutTheDescriptorIsOutside(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		holder := m.StartSh(`exec 9>f; cat f 9>&- & read -r; echo whole >&9; exec 9>&-; wait`)
		m.AwaitWaiters("f", 1)
		holder.Proceed()
		assert.Equal(t, "whole\n", holder.Wait().OK())
	})
}

func TestThreadedProcessMayChangeTheNameOfAFileItHasOpen(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for name, change := range map[string]func(path string) error{
			"rename":   func(path string) error { return os.Rename(path, path+".new") },
			"link":     func(path string) error { return os.Link(path, path+".new") },
			"truncate": func(path string) error { return os.Truncate(path, 1) },
			"unlink":   os.Remove,
		} {
			for mode, flags := range map[string]int{rig.SHR: unix.O_RDONLY, rig.OLD: unix.O_RDWR} {
				file := name + mode
				m.Write(file, "data")
				fd := open(t, m.Path(file), flags)
				outsider := m.Open(rig.OLD, file)
				m.AwaitWaiting(outsider)
				require.NoError(t, rig.Go(t, func() error { return change(m.Path(file)) })(), file)
				unix.Close(fd)
				outsider.Release()
			}
		}
	})
}

func TestInsideRequestsQueueAmongThemselves(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		holder := m.StartSh(`exec 9>f 3<&0
			{ echo held; read -r <&3; echo first >&8; } 8>>f &
			read -r <"$1"; cat f; wait`, fifo(t, m))
		holder.AwaitOutput("held")
		m.Sh(`echo >fifo`).OK()
		m.AwaitWaiters("f", 1)
		holder.Proceed()
		assert.Equal(t, "held\nfirst\n", holder.Wait().OK())
	})
}

func fifo(t *testing.T, m *rig.Mount) string {
	t.Helper()
	require.NoError(t, unix.Mkfifo(m.Path("fifo"), 0o600))
	return m.Path("fifo")
}

func TestUpgradeWaitsForOtherReadersAndGoesAheadOfTheQueue(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "")
		reader := m.Hold(rig.SHR, "f")
		upgrader := m.StartSh(`exec 9<f; echo held; read -r; echo upgrader >>f; echo wrote; read -r _ || :`)
		upgrader.AwaitOutput("held")
		writer := m.QueueSh(`echo writer >>f`)
		upgrader.Proceed()
		m.AwaitWaiting(upgrader)
		assert.Empty(t, m.Stored("f"))
		reader.Release()
		upgrader.AwaitOutput("wrote")

		// The upgrade was for that open alone.
		writer.Kill()
		assert.Equal(t, "upgrader\n", m.Run("cat", "f").OK())
	})
}

func TestInsideOpenThatOutlivesItsHoldKeepsTheDataset(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "")
		for _, outer := range []string{`9>>f`, `9<f`} {
			holder := m.StartSh(`exec ` + outer + `; exec 8>f; exec 9>&-; echo held; read -r; echo whole >&8`)
			holder.AwaitOutput("held")
			reader := m.Queue("cat", "f")
			holder.Proceed()
			assert.Equal(t, "whole\n", reader.Wait().OK())
		}
	})
}

func TestSecondReadPassesAWriterThatWaitsForTheFirst(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "")
		reader := m.Start(python(`import threading, time
first = open("f")
threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
print("held")
input()
for _ in range(100):
    open("f").close()
print("same thread")
other = threading.Thread(target=lambda: open("f").close())
input()
other.start()
other.join()`)...)
		reader.AwaitOutput("held")
		writer := m.QueueSh(`: >>f`)

		// At a second each, these would exceed the rig's patience.
		reader.Proceed()
		reader.AwaitOutput("same thread")

		start := time.Now()
		reader.Proceed()
		reader.Wait().OK()
		assert.GreaterOrEqual(t, time.Since(start), time.Second, "another thread gives the writer a second")
		writer.Wait().OK()
	})
}
