package faults_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

var (
	stressDuration = flag.Duration("stress.duration", 8*time.Second, "how long the stress test runs, half of it with passthrough")
	stressSeed     = flag.Uint64("stress.seed", 1, "the seed of the stress test")
)

// accounts is how many files testdata/actor.py expects in bank/.
const accounts = 4

// A player starts one random command after another, and disturbs some.
type player struct {
	*rand.Rand
	m       *rig.Mount
	witness string
}

func (p player) actor(flags ...string) []string {
	return slices.Concat([]string{"python3", "-IS", rig.Source("e2e/faults/testdata/actor.py"), p.witness, fmt.Sprint(p.Uint64())}, flags)
}

// job returns the flags of a job, and its command.
func (p player) job() []string {
	mode := func() string { return []string{"--old", "--shr"}[p.IntN(2)] }
	flags := []string{mode(), "bank"}
	if p.IntN(5) > 0 {
		flags = nil
		for _, n := range p.Perm(accounts)[:1+p.IntN(3)] {
			flags = append(flags, mode(), fmt.Sprint("bank/", n))
		}
	}
	return slices.Concat(flags, []string{"--"}, p.actor(flags...))
}

// command returns a command line, and what its failure may say if nobody signals it.
func (p player) command() (argv []string, excuse string) {
	switch p.IntN(10) {
	case 0, 1:
		return slices.Concat([]string{"dsfs", "run"}, p.job()), "cancel"
	case 2:
		return slices.Concat([]string{"dsfs", "run", "--timeout", "20ms"}, p.job()), "cancel|timed out|busy"
	case 3:
		return []string{"sh", "-ec", "cat .ctl/locks .ctl/contention .ctl/metrics .ctl/peek/bank/0 >/dev/null"}, "^$"
	case 4:
		const script = `q=$(dsfs work new -j 2 --owner $$); dsfs work queue $q "$@"; dsfs work queue $q "$@"; dsfs work sync $q`
		return slices.Concat([]string{"sh", "-ec", script, "sh"}, p.job()), "cancel"
	case 5:
		// It replaces each file with a copy, which leaves every checksum right.
		return []string{"dsfs", "map", "-j", "2", "--in-place", "bank/0", "bank/1", "--", "cat"}, "cancel"
	default:
		return p.actor(), "^$"
	}
}

// play runs one command, and reports whether it ran to a successful end.
func (p player) play() (finished bool, err error) {
	argv, excuse := p.command()
	process := p.m.StartCommand(p.m.Command(argv...))
	fatal := false
	select {
	case <-process.Done():
	case <-time.After(time.Duration(p.IntN(1000)) * time.Millisecond):
		fatal = p.disturb(process)
	}
	r := process.Wait()
	if broken.MatchString(r.Stderr) || r.Status != 0 && !fatal && (r.Stderr == "" || !regexp.MustCompile(excuse).MatchString(r.Stderr)) {
		return false, errors.New(r.String())
	}
	return r.Status == 0, nil
}

var broken = regexp.MustCompile(`Traceback|panic: |DATA RACE`)

// disturb signals a process or cancels a waiter, and reports whether the process may die of it.
func (p player) disturb(process *rig.Process) (fatal bool) {
	switch p.IntN(8) {
	case 0:
		return process.TrySignal(unix.SIGKILL)
	case 1:
		return process.TrySignal(unix.SIGTERM)
	case 2:
		process.TrySignal(unix.SIGSTOP)
		time.Sleep(20 * time.Millisecond)
		process.TrySignal(unix.SIGCONT)
	case 3:
		process.TrySignal(unix.SIGWINCH)
	case 4:
		for _, row := range p.m.Locks() {
			if row.State == ctl.StateWait && row.PID == process.PID {
				_ = p.m.Ctl.Command("cancel " + row.Token) // it may have been granted since
			}
		}
	}
	return false
}

// openFiles says where the daemon's descriptors lead.
func openFiles(m *rig.Mount) (files []string) {
	links, _ := filepath.Glob("/proc/" + m.Status()["pid"] + "/fd/*") // the pattern is valid
	for _, link := range links {
		if file, err := os.Readlink(link); err == nil {
			files = append(files, file)
		}
	}
	return files
}

func TestStress(t *testing.T) {
	t.Parallel()
	rig.Options{Deadline: *stressDuration + 3*time.Minute}.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.AllowLog("deadlock")
		witness := rig.TempDir(t) + "/witness"
		require.NoError(t, os.WriteFile(witness, make([]byte, 4*accounts), 0o600))
		goroutines, descriptors := m.Count("goroutines"), m.Count("descriptors")
		m.Run("mkdir", "pool").OK()
		for n := range accounts {
			m.Write(fmt.Sprint("bank/", n), "")
		}

		var started, finished atomic.Int64
		end := time.Now().Add(*stressDuration / 2)
		// None of the players needs the storage that is stuck, so all must go on.
		m.Run("mkdir", m.Backing+"/slow").OK()
		slow := mountStorage(t, m.Backing+"/slow")
		m.Write("slow/f", "data")
		stuck := m.StartSh(`exec 9<slow/f; echo held; read -r; cat <&9 & stat slow/none & rm slow/f; wait`)
		stuck.AwaitOutput("held")
		slow.stop()
		stuck.Proceed()
		rig.Together(t, 10, func(i int) error {
			p := player{rand.New(rand.NewPCG(*stressSeed, uint64(i))), m, witness}
			for time.Now().Before(end) && !t.Failed() {
				started.Add(1)
				if ok, err := p.play(); err != nil {
					return err
				} else if ok {
					finished.Add(1)
				}
			}
			return nil
		})
		t.Logf("%d commands started and %d finished", started.Load(), finished.Load())
		assert.Greater(t, finished.Load(), started.Load()/3)

		assert.True(t, stuck.Running())
		slow.resume()
		stuck.Wait().OK()
		m.AwaitIdle()
		slow.unmount()
		m.Run(player{rand.New(rand.NewPCG(0, 0)), m, witness}.actor("--shr", "bank")...).OK()
		m.Sh(`rm -r bank pool slow; [ -z "$(ls -A "$1" | grep -vx .dsfs)" ]`, m.Backing).OK()
		assert.EventuallyWithT(t, func(c *assert.CollectT) {
			// The FUSE library keeps some readers waiting after a burst.
			const idleReaders = 16
			assert.LessOrEqual(c, m.Count("goroutines"), goroutines+idleReaders)
			// The first transaction opens the journal's pulse file for good.
			assert.LessOrEqual(c, m.Count("descriptors"), descriptors+1, openFiles(m))
		}, rig.Patience, 50*time.Millisecond)
	})
}
