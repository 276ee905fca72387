package faults_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

func TestFullDiskFailsOnlyTheRequestConcerned(t *testing.T) {
	t.Parallel()
	const enospc = "No space left on device"
	rig.Options{Backing: rig.Tmpfs(t, "1m,nr_inodes=64")}.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.AllowLog("the history is losing entries")
		m.Write("kept", "data")
		holder := m.Hold(rig.OLD, "kept")
		waiter := m.Queue("cat", "kept")
		for _, script := range []string{
			`head -c 2M /dev/zero >big`, `echo more >>big`, `cp big copy`, `fallocate -l 1M room`,
			`for i in {1..100}; do : >empty$i; done`, `mkdir d`, `dsfs run --old new -- touch new`,
		} {
			m.Sh(script).Exits(1, enospc)
			m.Await("only the holder and the waiter after "+script, func(rows []ctl.Lock) bool { return len(rows) == 2 })
		}
		holder.Release()
		assert.Equal(t, "data", waiter.Wait().OK())

		// The way to make room must work on a full disk, after a restart too.
		m.Unmount()
		m.Remount()
		assert.Equal(t, "again\n", m.Sh(`dsfs run --old . -- rm big copy room empty*; echo again >new; cat new; rm new`).OK())
	})
}

func TestDescriptorLimitFailsOnlyTheRequestConcerned(t *testing.T) {
	t.Parallel()
	const limit = 64
	rig.Options{Prefix: []string{"prlimit", fmt.Sprint("--nofile=", limit)}}.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.AllowLog("too many open files")
		m.Write("kept", "")
		holder := m.StartSh(`exec 9>kept; echo held; read -r; echo data >&9`)
		holder.AwaitOutput("held")
		waiter := m.Queue("cat", "kept")

		var open []*os.File
		var err error
		for err == nil && len(open) < 2*limit {
			var f *os.File
			f, err = os.Create(m.Path(fmt.Sprint(len(open))))
			if err == nil {
				defer f.Close()
				open = append(open, f)
			}
		}
		// Passthrough may need no descriptor for an open file.
		if err != nil || strings.HasPrefix(m.Status()["passthrough"], "off") {
			require.Contains(t, []error{unix.EMFILE, unix.ENFILE}, err.(*os.PathError).Err)
		}
		assert.Len(t, m.Locks(), len(open)+2)
		for _, f := range open {
			_, err := f.WriteString("x")
			require.NoError(t, err)
			require.NoError(t, f.Close())
		}
		holder.Proceed()
		assert.Equal(t, "data\n", waiter.Wait().OK())
		m.Sh(`echo again >new; dsfs run --old new -- rm new`).OK()
	})
}

// Each waiter costs the daemon memory, but neither a descriptor nor a thread.
func TestWaitersNeedNoDescriptors(t *testing.T) {
	t.Parallel()
	m := rig.Options{Prefix: []string{"prlimit", "--nofile=64"}}.Mount(t)
	holder := m.Hold(rig.OLD, "f")
	const n = 300
	appenders := m.StartSh(`for ((i = 0; i < $1; i++)); do printf x >>f & done; wait`, fmt.Sprint(n))
	m.AwaitWaiters("f", n)
	m.Sh(`echo data >neighbour`).OK()
	holder.Release()
	appenders.Wait().OK()
	assert.Len(t, m.Read("f"), n)
}

func TestOnlyTheUserWhoLeaksDescriptorsRunsOut(t *testing.T) {
	t.Parallel()
	options := rig.Options{Flags: []string{"--allow-other"}, Prefix: []string{"prlimit", "--nofile=400"}}
	options.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Sh(`mkdir -m 777 d; echo data >d/f`).OK()
		for _, leak := range []string{
			`"d/f", os.O_RDONLY`, `f"d/new{n}", os.O_WRONLY | os.O_CREAT`, `"d", os.O_RDONLY`,
			`"d", os.O_TMPFILE | os.O_RDWR`, `".ctl/peek/d/f", os.O_RDONLY`,
		} {
			leaker := m.As(rig.Alice).Start(python(`for n in range(1000):
    try: os.open(` + leak + `)
    except OSError as error: print(errno.errorcode[error.errno], 30 < n < 200); break
print("done")
sys.stdin.read()`)...)
			leaker.AwaitOutput("done")
			assert.Equal(t, "EMFILE True\ndone\n", leaker.Stdout(), leak)
			for _, user := range []uint32{0, rig.Bob} {
				assert.Equal(t, "data\n", m.As(user).Sh(`ls d >/dev/null; dsfs run --old d/g -- cp d/f d/g; cat d/g; rm d/g`).OK(), leak)
			}
			m.As(rig.Alice).Run("dsfs", "locks").OK()
			leaker.Release()
			assert.Equal(t, "data\n", m.As(rig.Alice).Run("cat", "d/f").OK(), "closing the files cures it")
		}
		assert.Contains(t, m.AwaitLog("too many open files"), fmt.Sprint("uid=", rig.Alice))
	})
}
