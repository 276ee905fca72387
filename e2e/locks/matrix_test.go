package locks_test

import (
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

type pair struct{ held, wanted string }

var pairs = []pair{{rig.SHR, rig.SHR}, {rig.SHR, rig.OLD}, {rig.OLD, rig.SHR}, {rig.OLD, rig.OLD}}

// name is that of the file on which the pair is tried.
func (p pair) name() string { return p.held + "-" + p.wanted }

// check waits until the second open is granted or queued, as the matrix says.
func (p pair) check(t *testing.T, m *rig.Mount) {
	t.Helper()
	if p == (pair{rig.SHR, rig.SHR}) {
		m.AwaitHolders(p.name(), 2)
		return
	}
	waiter, holder := m.AwaitWaiters(p.name(), 1)[0], m.AwaitHolders(p.name(), 1)[0]
	assert.Equal(t, p.name(), holder.Mode+"-"+waiter.Mode)
	assert.Equal(t, []string{holder.Token}, waiter.BlockedBy)
	assert.NotEqual(t, holder.TID, waiter.TID)
}

func TestMatrixBetweenProcesses(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for _, p := range pairs {
			m.Write(p.name(), "")
			first, second := m.Hold(p.held, p.name()), m.Open(p.wanted, p.name())
			p.check(t, m)
			first.Release()
			second.Release()
		}
	})
}

func TestMatrixBetweenGoThreads(t *testing.T) {
	t.Parallel()
	flags := map[string]int{rig.SHR: unix.O_RDONLY, rig.OLD: unix.O_WRONLY}
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for _, p := range pairs {
			m.Write(p.name(), "")
			var fds [2]int
			opener := func(i int, mode string) func() error {
				return rig.Go(t, func() (err error) {
					fds[i], err = unix.Open(m.Path(p.name()), flags[mode]|unix.O_CLOEXEC, 0)
					return err
				})
			}
			require.NoError(t, opener(0, p.held)())
			second := opener(1, p.wanted)
			p.check(t, m)
			unix.Close(fds[0])
			require.NoError(t, second())
			unix.Close(fds[1])
		}
	})
}

func TestThreadsOfPythonAndJava(t *testing.T) {
	t.Parallel()
	classes := rig.NewShell(t).Within(2 * time.Minute)
	classes.Run("javac", "-d", ".", testdata("Threads.java")).OK()
	for _, argv := range [][]string{{"python3", testdata("threads.py")}, {"java", "-cp", classes.Dir(), "Threads"}} {
		t.Run(argv[0], func(t *testing.T) {
			rig.Modes(t, func(t *testing.T, m *rig.Mount) {
				m.Write("counter", "0")
				for _, p := range pairs {
					m.Write(p.name(), "")
				}
				m.AwaitIdle()
				program := m.Start(argv...)
				for _, p := range pairs {
					p.check(t, m)
					program.Proceed()
				}
				assert.Empty(t, program.Wait().Exits(0).Stderr)
				checkThreadsWork(t, m)
			})
		})
	}
}

func TestGoroutinesCountAndAppend(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("counter", "0")
		rig.Together(t, 8, func(i int) (err error) {
			for range 50 {
				err = errors.Join(err, increment(m.Path("counter")))
			}
			for range 10 {
				err = errors.Join(err, appendBytewise(m.Path("records"), strings.Repeat("abcdefgh"[i:i+1], 10)+"\n"))
			}
			return err
		})
		checkThreadsWork(t, m)
	})
}

// checkThreadsWork checks what eight threads leave if each adds 1 to a counter
// 50 times, and appends 10 records a byte at a time.
func checkThreadsWork(t *testing.T, m *rig.Mount) {
	t.Helper()
	assert.Equal(t, "400", m.Read("counter"))
	want, got := map[string]int{}, map[string]int{}
	for _, letter := range "abcdefgh" {
		want[strings.Repeat(string(letter), 10)+"\n"] = 10
	}
	for record := range strings.Lines(m.Read("records")) {
		got[record]++
	}
	assert.Equal(t, want, got)
}

func increment(path string) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	text, err := io.ReadAll(f)
	if err != nil {
		return err
	}
	n, err := strconv.Atoi(string(text))
	if err != nil {
		return err
	}
	_, err = f.WriteAt([]byte(strconv.Itoa(n+1)), 0)
	return err
}

func appendBytewise(path, record string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	for i := 0; i < len(record) && err == nil; i++ {
		_, err = f.WriteString(record[i : i+1])
	}
	return errors.Join(err, f.Close())
}

func TestFirstComeFirstServed(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "")
		granted := []*rig.Process{m.Hold(rig.SHR, "f")}
		// Adjacent readers go together, and none passes a waiting writer.
		turns := [][]string{{rig.OLD}, {rig.SHR, rig.SHR, rig.SHR}, {rig.OLD}, {rig.OLD}, {rig.SHR}}
		queued := make([][]*rig.Process, len(turns))
		for i, modes := range turns {
			for _, mode := range modes {
				p := m.Open(mode, "f")
				m.AwaitWaiting(p)
				queued[i] = append(queued[i], p)
			}
		}
		for _, next := range queued {
			for _, p := range granted {
				p.Release()
			}
			for _, p := range next {
				p.AwaitOutput("held")
			}
			for i, row := range m.AwaitHolders("f", len(next)) {
				assert.Equal(t, next[i].PID, row.PID)
			}
			granted = next
		}
	})
}
