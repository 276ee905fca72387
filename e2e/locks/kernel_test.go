package locks_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// The kernel sends unlink, rename, create and truncate with inode locks held.
func TestWaitingChangeStallsNeitherHolderNorDirectory(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for _, change := range changes {
			m.Write(change.name+"/g", "")
			sh := m.In(m.Path(change.name))
			holder := sh.StartSh(`exec 9>f; echo held; read -r; echo more >&9; echo wrote; read -r _ || :`)
			holder.AwaitOutput("held")
			waiter := sh.Start(change.argv...)
			m.AwaitWaiting(waiter)
			holder.Proceed()
			holder.AwaitOutput("wrote")
			sh.Sh(`ls -l; echo x >a; mv a b; mkdir c; mv b c; mv c ..; rm -r ../c; chmod 600 f`).OK()
			assert.Equal(t, 128+9, waiter.Kill().Status)
			m.AwaitWaiters(change.name+"/f", 0)
			holder.Release()
			assert.Equal(t, "f=more\n g=", stored(t, m, change.name), "a killed waiter changes nothing")
		}
	})
}

// A neighbour's stat refreshes the attributes that a parked request relies on
// the kernel to ask for.
func TestUnlinkWaitsDespiteNeighboursThatStat(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("d/neighbour", "")
		stop := make(chan struct{})
		var neighbours sync.WaitGroup
		defer neighbours.Wait()
		defer close(stop)
		for _, name := range []string{"d", "d/neighbour", "d/f"} {
			neighbours.Go(func() {
				for {
					select {
					case <-stop:
						return
					default:
						_, _ = os.Stat(m.Path(name)) // f comes and goes
					}
				}
			})
		}
		for range 40 {
			fd := open(t, m.Path("d/f"), unix.O_WRONLY|unix.O_CREAT)
			remover := m.Queue("rm", "d/f")
			unix.Close(fd)
			remover.Wait().OK()
		}
	})
}

func TestCallsRelativeToADescriptorWaitToo(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for _, call := range []string{`os.unlink("f", dir_fd=d)`, `os.rename("f", "g", src_dir_fd=d, dst_dir_fd=d)`} {
			m.Write("a/b/f", "")
			holder := m.Hold(rig.SHR, "a/b/f")
			waiter := m.Queue(python(`d = os.open("a/b", os.O_PATH); os.chdir("/"); ` + call)...)
			holder.Release()
			waiter.Wait().OK()
			assert.NoFileExists(t, m.Path("a/b/f"))
		}
	})
}

// The kernel tells the daemon of a close only after close has returned.
func TestNoFalseRefusalAfterClose(t *testing.T) {
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		rig.Together(t, 2, func(i int) error {
			path := m.Path(fmt.Sprint(i))
			for round := range 900 {
				flags := []int{unix.O_WRONLY | unix.O_CREAT, unix.O_RDWR, unix.O_RDONLY}[round%3]
				if err := touch(path, flags); err != nil {
					return fmt.Errorf("round %d: %w", round, err)
				}
			}
			return nil
		})
	}, "--on-contention", "fail")
}

func TestNoFalseRefusalAfterAnotherProcessExits(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(_ *testing.T, m *rig.Mount) {
		m.Sh(`for i in {1..100}; do (exec 9>f); mv f g; cat g; rm g; done`).OK()
	}, "--on-contention", "fail")
}

func TestTableOmitsAFileJustClosed(t *testing.T) {
	const patience = 250 * time.Millisecond // of a table, for a close that is in hand
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for range 500 {
			start := time.Now()
			require.NoError(t, touch(m.Path("f"), unix.O_WRONLY|unix.O_CREAT))
			if rows := m.Locks(); time.Since(start) < patience {
				require.Empty(t, rows)
			}
		}
	})
}

var harmless = []syscall.Signal{unix.SIGCHLD, unix.SIGURG, unix.SIGWINCH, unix.SIGPROF, unix.SIGSTOP, unix.SIGCONT}

// signalled waits in a C library call, with handlers for the signals it will
// get, and prints the call's errno. Python's own calls would hide an EINTR.
func signalled(call string) []string {
	return python(`import ctypes, errno, signal
for name in "CHLD URG WINCH PROF ALRM".split():
    signal.signal(signal.Signals["SIG" + name], lambda *_: None)
libc = ctypes.CDLL(None, use_errno=True)
print("done" if libc.` + call + ` >= 0 else errno.errorcode[ctypes.get_errno()])`)
}

var waitingCalls = []string{`open(b"f", os.O_WRONLY)`, `unlink(b"f")`}

func TestHarmlessSignalsKeepTheQueuePlace(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for _, call := range waitingCalls {
			holder, waiter := m.Hold(rig.OLD, "f"), m.Queue(signalled(call)...)
			place := m.AwaitWaiting(waiter)
			for _, sig := range harmless {
				waiter.Signal(sig)
			}
			time.Sleep(grace)
			assert.Equal(t, place.Token, m.AwaitWaiting(waiter).Token)
			holder.Release()
			assert.Equal(t, "done\n", waiter.Wait().OK())
		}
	})
}

// The kernel interrupts a request only once.
func TestWaiterCanBeEndedEvenAfterAHarmlessSignal(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Hold(rig.OLD, "f")
		for _, call := range waitingCalls {
			for _, afterHarmless := range []bool{false, true} {
				waiters := map[syscall.Signal]*rig.Process{}
				for _, sig := range []syscall.Signal{unix.SIGKILL, unix.SIGTERM, unix.SIGALRM} {
					waiters[sig] = m.Queue(signalled(call)...)
					if afterHarmless {
						waiters[sig].Signal(unix.SIGCHLD)
					}
				}
				time.Sleep(grace)
				for sig, waiter := range waiters {
					waiter.Signal(sig)
					if sig == unix.SIGALRM {
						assert.Equal(t, "EINTR\n", waiter.Wait().OK())
					} else {
						waiter.Wait().Exits(128 + int(sig))
					}
				}
				m.AwaitWaiters("f", 0)
			}
		}
		assert.FileExists(t, m.Path("f"))
	})
}

func TestKillingAThreadedProcessEndsAllItsWaits(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(_ *testing.T, m *rig.Mount) {
		m.Hold(rig.OLD, "f")
		waiter := m.Start(python(`import threading
for call in open, os.unlink, open, os.unlink:
    threading.Thread(target=call, args=("f",)).start()`)...)
		m.AwaitWaiters("f", 4)
		waiter.Signal(unix.SIGTERM)
		waiter.Wait().Exits(128 + 15)
		m.AwaitWaiters("f", 0)
	})
}

func TestEnqueueLastsAsLongAsAMapping(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "old")
		mapAndClose := func(flags, prot int) []byte {
			fd := open(t, m.Path("f"), flags)
			defer unix.Close(fd)
			mapping, err := unix.Mmap(fd, 0, 3, prot, unix.MAP_SHARED)
			require.NoError(t, err)
			return mapping
		}
		mapping := mapAndClose(unix.O_RDWR, unix.PROT_READ|unix.PROT_WRITE)
		reader := m.Queue("cat", "f")
		time.Sleep(grace)
		copy(mapping, "new")
		require.NoError(t, unix.Munmap(mapping))
		assert.Equal(t, "new", reader.Wait().OK())

		mapping = mapAndClose(unix.O_RDONLY, unix.PROT_READ)
		assert.Equal(t, "new", m.Run("cat", "f").OK(), "another reader comes and goes")
		for range 20 {
			require.NoError(t, touch(m.Path("f"), unix.O_RDONLY))
		}
		m.AwaitHolders("f", 1)
		writer := m.QueueSh(`printf N 1<>f`)
		time.Sleep(grace)
		assert.Equal(t, "new", string(mapping))
		require.NoError(t, unix.Munmap(mapping))
		writer.Wait().OK()
	})
}

func TestReaderOfTheBackingFileIsNotTakenForAMapping(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "old")
	m.Hold(rig.SHR, m.Backing+"/f")
	assert.Equal(t, "oldnew", m.Sh(`cat f; printf new >f; cat f`).OK())
}

// As when a shared library is upgraded under a program that uses it.
func TestFileThatIsOnlyMappedCanBeReplaced(t *testing.T) {
	m := rig.New(t)
	if !strings.HasPrefix(m.Status()["passthrough"], "on") {
		return // the kernel then does not report the close
	}
	m.Write("f", "old")
	fd := open(t, m.Path("f"), unix.O_RDONLY)
	mapping, err := unix.Mmap(fd, 0, 3, unix.PROT_READ, unix.MAP_SHARED)
	require.NoError(t, err)
	unix.Close(fd)
	assert.Equal(t, "new", m.Sh(`printf new >g; mv g f; cat f`).OK())
	assert.Equal(t, "old", string(mapping))
	require.NoError(t, unix.Munmap(mapping))
}

// The kernel gives pid 0 for a caller outside the daemon's pid namespace.
func TestCallersFromAnOuterPIDNamespace(t *testing.T) {
	t.Parallel()
	for _, passthrough := range []string{"auto", "off"} {
		m := rig.Options{
			Flags:  []string{"--passthrough", passthrough},
			Prefix: []string{"unshare", "--pid", "--kill-child"},
		}.Mount(t)
		m.AllowLog("pid namespace")
		m.Write("f", "data")
		holder := m.Hold(rig.OLD, "f")
		// Two callers of whom nothing is known are not the same party.
		killed, reader := m.Start("cat", "f"), m.Start("cat", "f")
		m.AwaitWaiters("f", 2)
		killed.Kill()
		m.AwaitWaiters("f", 1)
		m.Run("rm", "f").Exits(1, "Device or resource busy")
		holder.Release()
		assert.Equal(t, "data", reader.Wait().OK())
		m.AwaitIdle()
		m.Run("rm", "f").OK()
		m.Unmount()
	}
}

func TestCallersFromAnInnerPIDNamespace(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		holder := m.Hold(rig.OLD, "f")
		contained := m.Start("unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-ec",
			`rm f; dsfs run --old f -- sh -c 'echo 2 >f; cat f'`)
		m.AwaitWaiters("f", 1)
		holder.Release()
		assert.Equal(t, "2\n", contained.Wait().OK())
	})
}

func TestHoldOutlivesTheProcessThatOpenedIt(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Sh(`exec 9>f; { read -r <"$1"; echo late >&9; } &`, fifo(t, m)).OK()
		reader := m.Queue("cat", "f")
		m.Sh(`echo >fifo`).OK()
		assert.Equal(t, "late\n", reader.Wait().OK())
	}, "--wait-timeout", "1m")
}

// A daemon that ran a command, or used its own mount, could wait for itself.
func TestDaemonHasNoChildButItsKeeperAndKeepsOutOfItsMount(t *testing.T) {
	t.Parallel()
	rig.Options{InPlace: true}.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.HoldJob("--old", "f")
		m.QueueSh(`: >f`)
		pid := fmt.Sprint(m.Daemon().PID)
		assert.Equal(t, []string{fmt.Sprint(m.Keeper())}, strings.Fields(m.Sh(`cat /proc/$1/task/*/children`, pid).OK()))
		device := m.Run("stat", "-c", "%d", ".").OK()
		used := m.Sh(`stat -L -c %d /proc/$1/cwd /proc/$1/fd/* 2>/dev/null || :`, pid).OK()
		assert.NotContains(t, strings.Fields(used), strings.TrimSpace(device))
	})
}

// The file has gone by the time of the grant, so the kernel never repeats the call.
func TestPollingForARemovedFileDoesNotHoldIt(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	holder := m.StartSh(`exec 9>f; echo held; read -r; exec rm f`)
	holder.AwaitOutput("held")
	poller := m.Queue(python(`import itertools, time
for tries in itertools.count():
    try: os.open("f", os.O_RDONLY); break
    except FileNotFoundError: time.sleep(0.001)
    if tries == 10: print("polling")`)...)
	holder.Proceed()
	holder.Wait().OK()
	poller.AwaitOutput("polling")
	m.Sh(`dsfs run --nowait --old f -- touch f`).OK()
	poller.Wait().OK()
}

func TestGrantThatNobodyClaimsExpires(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Hold(rig.OLD, ".ctl/enq/system/Q/r")
	for _, afterwards := range []string{`input()`, `while True: pass`, `while True: os.listdir()`, `open(".ctl/enq/system/Q/r")`} {
		holder := m.StartSh(`exec 9>f; echo held; read -r; exec rm f`)
		holder.AwaitOutput("held")
		remover := m.Queue(python("try: os.unlink('f')\nexcept FileNotFoundError: print('gone')\n" + afterwards)...)
		creator := m.QueueSh(`: >f`)
		holder.Proceed()
		remover.AwaitOutput("gone")
		creator.Wait().OK()
		remover.Kill()
	}
}

// The kernel takes a file's new size only after the daemon has answered.
func TestReaderAfterTruncateSeesNoPadding(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "data")
		rig.Together(t, 6, func(i int) error {
			for range 200 {
				if i < 2 {
					if err := errors.Join(os.WriteFile(m.Path("f"), []byte("data"), 0), os.Truncate(m.Path("f"), 1)); err != nil {
						return err
					}
				} else if text, err := os.ReadFile(m.Path("f")); string(text) != "data" && string(text) != "d" {
					return errors.Join(fmt.Errorf("read %q", text), err)
				}
			}
			return nil
		})
	})
}
