package proc

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func idOf(t *testing.T, pid int) ID {
	t.Helper()
	st, err := ReadStat(pid)
	require.NoError(t, err)
	return st.ID
}

func TestTimeoutsAndPollsAreReadAgainAfterAStop(t *testing.T) {
	for script, wanted := range map[string]func(Sleep) bool{
		`exec sleep 600`: func(s Sleep) bool { return s.Timeout > 500*time.Second && s.Timeout <= 600*time.Second },
		`exec python3 -ISc 'import threading; threading.Event().wait(600)'`: func(s Sleep) bool {
			return s.Kind == OnFutex && s.Timeout > 500*time.Second && s.Timeout <= 600*time.Second
		},
		`exec python3 -ISc 'import select; p = select.poll(); p.register(0); p.poll()'`:  readsAPipe,
		`exec python3 -ISc 'import select; select.select([0], [], [])'`:                  readsAPipe,
		`exec python3 -ISc 'import select; p = select.epoll(); p.register(0); p.poll()'`: readsAPipe,
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			pid, _ := asleep(t, script, wanted)
			require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
			require.Eventually(t, func() bool { st, _ := ReadStat(pid); return st.State == 'T' }, 30*time.Second, time.Millisecond)
			require.NoError(t, syscall.Kill(pid, syscall.SIGCONT))
			awaitSleep(t, pid, wanted)
			// python3 may be a script at first, which also reads a pipe.
			assert.Eventually(t, func() bool { return newLook().StackRoom(pid) > 0 }, 30*time.Second, time.Millisecond)
		})
	}
}

func TestOnlyTheProcessThatDeclaresItIsACommand(t *testing.T) {
	DeclareCommand()
	assert.True(t, IsCommand(os.Getpid()))
	child, _ := asleep(t, "read -r", readsAPipe)
	assert.False(t, IsCommand(child))
}

func TestOrphanIsFoundOutsideItsFormerTree(t *testing.T) {
	name := filepath.Join(t.TempDir(), "pid")
	pid, _ := asleep(t, `(sleep 600 & echo $! >`+name+`); read -r`, readsAPipe)
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	var orphan int
	_, err = fmt.Sscan(string(text), &orphan)
	require.NoError(t, err)
	assert.Empty(t, Children(pid))
	assert.Contains(t, newLook().Orphans(idOf(t, pid)), orphan)
	assert.Equal(t, []int{orphan}, possibleHeirs([]int{1, os.Getpid(), orphan}, []descriptor{{pid: pid}}))
}

func TestOpensAndMappingsOfAFile(t *testing.T) {
	dir := t.TempDir()
	file, err := os.Create(dir + "/f")
	require.NoError(t, err)
	defer file.Close()
	var st unix.Stat_t
	require.NoError(t, unix.Fstat(int(file.Fd()), &st))
	again, err := os.Open(file.Name())
	require.NoError(t, err)
	defer again.Close()
	twin, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(twin)

	self, written := os.Getpid(), File{st.Ino, unix.O_RDWR}
	in := &Inspector{Device: func() uint64 { return st.Dev }}
	opens := in.Opens(self, 0, func(inode uint64) bool { return inode == st.Ino })
	require.Len(t, opens, 2, "a duplicate is the same open")
	assert.False(t, in.SameOpen(self, opens[0], self, opens[1]))
	assert.True(t, in.Look().Has(self, written))
	assert.False(t, in.Look().Has(self, File{st.Ino, unix.O_WRONLY}))
	assert.Contains(t, in.Look().Users(written.Channel()), self)
	assert.True(t, Uses(self, st.Dev))
	_, beneath := UsesBeneath(self, st.Dev, dir)
	assert.Equal(t, file.Name(), beneath)

	assert.False(t, in.Look().Flocked(self, written))
	require.NoError(t, unix.Flock(twin, unix.LOCK_EX))
	assert.True(t, in.Look().Flocked(self, written))

	mapping, err := unix.Mmap(twin, 0, 1, unix.PROT_READ, unix.MAP_SHARED)
	require.NoError(t, err)
	assert.Equal(t, []int{self}, in.Look().Mappers(st.Ino))
	require.NoError(t, unix.Munmap(mapping))
	assert.False(t, in.Mapped(self)[st.Ino])
}

func TestThreadIsDescribedByItsProcess(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var threads Threads
	self := threads.Describe(unix.Gettid())
	assert.Equal(t, idOf(t, os.Getpid()), self.Process)
	assert.Greater(t, self.Threads, 1)
	assert.True(t, self.SameProgram(threads.Describe(os.Getpid())))
	assert.Contains(t, CommandLine(self.Process), "proc.test")
	assert.False(t, Interrupted(self.TID))

	child, _ := asleep(t, "read -r", readsAPipe)
	lineage := new(Lineages).Of(idOf(t, child))
	assert.Equal(t, self.Process, lineage[1])
	var jobs Anchors[string]
	jobs.Add(self.Process, "outer")
	jobs.Add(lineage[0], "inner")
	assert.Equal(t, []string{"inner", "outer"}, jobs.Around(lineage))
	jobs.Remove(lineage[0], "inner")
	assert.Equal(t, []string{"outer"}, jobs.Around(lineage))
}

func TestKillDescendantsLeavesWhatItIsToSpare(t *testing.T) {
	cmd := exec.Command("bash", "-c", "sleep 600 & sleep 600 & echo; exec sleep 600")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	_, err = bufio.NewReader(out).ReadByte()
	require.NoError(t, err)
	children := idOf(t, cmd.Process.Pid).Children()
	require.Len(t, children, 2)
	KillDescendants(cmd.Process.Pid, children[0])
	assert.Equal(t, children[:1], slices.DeleteFunc(slices.Clone(children), func(id ID) bool { return !id.Alive() }))
}
