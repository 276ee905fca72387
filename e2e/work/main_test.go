// Package work_test tests dsfs work and dsfs map.
package work_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// A site is a mount whose commands have a temporary directory of their own, and
// a gate: 'gate NAME' notes that it has started, and waits to be let through.
type site struct {
	*rig.Mount
	t        *testing.T
	tmp, dir string
}

const gateScript = `#!/bin/sh
echo $$ >"$GATES/pid.$1"; echo "$1" >>"$GATES/started"
until [ -e "$GATES/open.$1" ] || [ -e "$GATES/open.all" ]; do sleep 0.02; done
`

func newSite(t *testing.T, flags ...string) *site {
	t.Helper()
	return onMount(t, rig.New(t, flags...))
}

func onMount(t *testing.T, m *rig.Mount) *site {
	t.Helper()
	s := &site{Mount: m, t: t, tmp: rig.TempDir(t), dir: rig.TempDir(t)}
	for _, dir := range []string{s.tmp, s.dir} {
		require.NoError(t, os.Chmod(dir, 0o777))
	}
	// If this process wrote it, another test's fork could keep it open, and its exec would fail with ETXTBSY.
	m.Input(gateScript).Sh(`cat >"$1"; chmod 755 "$1"`, s.outside("gate")).OK()
	m.Shell = m.Shell.For(t).Env("TMPDIR="+s.tmp, "GATES="+s.dir, "PATH="+s.dir+":"+os.Getenv("PATH"))
	return s
}

// outside returns the path of a file in $GATES, which is not in the mount.
func (s *site) outside(name string) string { return filepath.Join(s.dir, name) }

// lines returns those of a file in $GATES, which need not exist.
func (s *site) lines(name string) []string {
	data, _ := os.ReadFile(s.outside(name))
	return lines(string(data))
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

func (s *site) started() []string { return slices.Sorted(slices.Values(s.lines("started"))) }

func (s *site) awaitStarted(names ...string) {
	s.t.Helper()
	rig.Eventually(s.t, "the start of "+strings.Join(names, ", "), func() bool {
		started := s.started()
		return !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(started, name) })
	})
}

func (s *site) open(names ...string) {
	s.t.Helper()
	for _, name := range names {
		require.NoError(s.t, os.WriteFile(s.outside("open."+name), nil, 0o644))
	}
}

// pid returns that of a gate which has started.
func (s *site) pid(name string) int {
	s.t.Helper()
	s.awaitStarted(name)
	pid, err := strconv.Atoi(s.lines("pid." + name)[0])
	require.NoError(s.t, err)
	return pid
}

func (s *site) awaitDeath(pids ...int) {
	s.t.Helper()
	rig.Eventually(s.t, "the end of the processes", func() bool { return !slices.ContainsFunc(pids, rig.Alive) })
}

// freeze stops a process. Its threads run on until one of them has taken the signal.
func (s *site) freeze(pid int) {
	s.t.Helper()
	require.NoError(s.t, syscall.Kill(pid, syscall.SIGSTOP))
	rig.Eventually(s.t, "the process to stop", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
		return slices.ContainsFunc(threads, func(name string) bool {
			status, _ := os.ReadFile(name)
			return strings.Contains(string(status), "State:\tT")
		})
	})
}

func (s *site) awaitNoTemporaries() {
	s.t.Helper()
	rig.Eventually(s.t, "an empty TMPDIR", func() bool {
		entries, err := os.ReadDir(s.tmp)
		return err == nil && len(entries) == 0
	})
}

// stored lists the files in the backing directory, but for the daemon's own.
func (s *site) stored() []string {
	s.t.Helper()
	return lines(s.In(s.Backing).Sh(`find . -path ./.dsfs -prune -o -type f -printf '%P\n' | sort; find .dsfs -path '*/tmp/*'`).OK())
}

func (s *site) mapCommand(args ...string) rig.Result {
	s.t.Helper()
	return s.Run(append([]string{"dsfs", "map"}, args...)...)
}

// mapWithTimeout runs a map whose command hangs only if it can make the directory tried.
// If a busy machine makes the other attempts time out too, it starts again with more time.
func (s *site) mapWithTimeout(args ...string) (r rig.Result) {
	s.t.Helper()
	for _, limit := range []string{"0.5", "2", "8"} {
		r = s.mapCommand(append([]string{"--timeout", limit}, args...)...)
		if r.Status == 0 || !strings.Contains(r.Stderr, "timed out") {
			break
		}
		s.Run("rm", "-rf", "tried").OK()
	}
	return r
}

type queue struct {
	*site
	name string
}

func (s *site) newQueue(flags ...string) queue {
	s.t.Helper()
	return queue{s, strings.TrimSpace(s.Run(append([]string{"dsfs", "work", "new"}, flags...)...).OK())}
}

func (q queue) argv(command string, args []string) []string {
	return append([]string{"dsfs", "work", command, q.name}, args...)
}

func (q queue) do(command string, args ...string) rig.Result {
	q.t.Helper()
	return q.Run(q.argv(command, args)...)
}

func (q queue) start(command string, args ...string) *rig.Process {
	q.t.Helper()
	return q.Start(q.argv(command, args)...)
}

// add queues a script.
func (q queue) add(script string, flags ...string) {
	q.t.Helper()
	q.do("queue", append(flags, "--", "sh", "-c", script)...).OK()
}

// addGates queues items that pass a gate, and then print its name.
func (q queue) addGates(names ...string) {
	q.t.Helper()
	for _, name := range names {
		q.add("gate " + name + "; echo " + name)
	}
}

type status struct {
	Name, State, Category                                             string
	Detached                                                          bool
	PID, Workers                                                      int
	ActiveWorkers                                                     int `json:"active_workers"`
	Queued, Waiting, Running, Succeeded, Failed, Cleared, Uncollected int
}

// collected is what --json prints of an item.
type collected struct {
	Item, Exit, Attempts          int
	Args                          []string
	Result, Stdout, Stderr, Error string
	Exact                         []byte `json:"stdout_base64"`
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func (q queue) status() status {
	q.t.Helper()
	return decode[status](q.t, q.Read(".ctl/work/"+q.name+"/status.json"))
}

func (q queue) await(what string, done func(status) bool) {
	q.t.Helper()
	var last status
	defer func() {
		if q.t.Failed() {
			q.t.Logf("the queue's last status: %+v", last)
		}
	}()
	rig.Eventually(q.t, what, func() bool {
		last = q.status()
		return done(last)
	})
}

func (s *site) queues() []status {
	s.t.Helper()
	return decode[[]status](s.t, s.Run("dsfs", "work", "list", "--json").OK())
}

func (s *site) awaitNoQueues() {
	s.t.Helper()
	rig.Eventually(s.t, "the removal of the queues", func() bool { return len(s.queues()) == 0 })
}

// onlyQueue waits for there to be one queue, such as a map's.
func (s *site) onlyQueue() (q queue) {
	s.t.Helper()
	rig.Eventually(s.t, "a queue", func() bool {
		all := s.queues()
		if len(all) == 1 {
			q = queue{s, all[0].Name}
		}
		return len(all) == 1
	})
	return q
}
