package rig

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
)

// Patience is how long the rig waits for anything that should come promptly.
var Patience = time.Minute

// Ordinary users, each with a group of the same number. Only Nobody is in
// /etc/passwd, which fusermount3 needs.
const (
	Alice  = 61001
	Bob    = 61002
	Nobody = 65534
)

// A Shell runs commands for a test. Its methods that return a Shell leave the
// original as it was.
type Shell struct {
	tb      testing.TB
	dir     string
	env     []string
	user    *syscall.Credential
	timeout time.Duration
	input   string
}

// NewShell returns a shell whose commands run as root in an empty directory.
// They, and all that they start, are killed when the test ends.
func NewShell(tb testing.TB) Shell {
	tb.Helper()
	require.NoError(tb, noteSources())
	s := Shell{dir: TempDir(tb), env: append(os.Environ(), "LC_ALL=C"), timeout: Patience}
	return s.For(tb)
}

// For returns the shell for use in a subtest.
func (s Shell) For(tb testing.TB) Shell {
	tb.Helper()
	s.tb = tb
	tag := "DSFS_E2E_TEST=" + rand.Text()
	tb.Cleanup(func() { killTagged(tb, tag) })
	return s.Env(tag)
}

// In sets the working directory.
func (s Shell) In(dir string) Shell { s.dir = dir; return s }

// Env adds KEY=value settings to the environment.
func (s Shell) Env(settings ...string) Shell { s.env = slices.Concat(s.env, settings); return s }

// As sets the user, and the supplementary groups.
func (s Shell) As(uid uint32, groups ...uint32) Shell {
	s.user = &syscall.Credential{Uid: uid, Gid: uid, Groups: groups}
	return s
}

// Within sets how long a command may be waited for, in place of Patience.
func (s Shell) Within(timeout time.Duration) Shell { s.timeout = timeout; return s }

// Input sets the standard input for Run and Sh.
func (s Shell) Input(text string) Shell { s.input = text; return s }

// Dir returns the working directory.
func (s Shell) Dir() string { return s.dir }

// Command returns a command for a test to adjust and pass to StartCommand.
func (s Shell) Command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = s.dir
	cmd.Env = append(slices.Clone(s.env), "PWD="+s.dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL, Credential: s.user}
	return cmd
}

// Run runs a command to its end.
func (s Shell) Run(argv ...string) Result {
	s.tb.Helper()
	cmd := s.Command(argv...)
	if s.input != "" {
		cmd.Stdin = strings.NewReader(s.input)
	}
	return s.StartCommand(cmd).Wait()
}

// Sh runs a script to its end under bash -e -o pipefail, with args as $1 and on.
func (s Shell) Sh(script string, args ...string) Result {
	s.tb.Helper()
	return s.Run(bash(script, args)...)
}

// Start starts a command, whose standard input stays open until Release.
func (s Shell) Start(argv ...string) *Process {
	s.tb.Helper()
	cmd := s.Command(argv...)
	stdin, err := cmd.StdinPipe()
	require.NoError(s.tb, err)
	p := s.StartCommand(cmd)
	p.Stdin = stdin
	return p
}

// StartSh starts a script as Start does a command.
func (s Shell) StartSh(script string, args ...string) *Process {
	s.tb.Helper()
	return s.Start(bash(script, args)...)
}

func bash(script string, args []string) []string {
	return append([]string{"bash", "-e", "-o", "pipefail", "-c", script, "bash"}, args...)
}

// killTagged ends the processes that inherited a shell's tag, which finds those
// that left their process group and their parent.
func killTagged(tb testing.TB, tag string) {
	tb.Helper()
	self, err := proc.ReadStat(os.Getpid())
	require.NoError(tb, err)
	settled := time.Now().Add(time.Second)
	gone := poll(Patience, func() bool {
		none := true
		for _, pid := range proc.All() {
			st, err := proc.ReadStat(pid)
			if err != nil || st.Start < self.Start {
				continue
			}
			environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
			switch {
			case bytes.Contains(environ, []byte(tag)):
				_ = unix.Kill(pid, unix.SIGKILL) // it may have just exited
				none = false
			case err == nil && len(environ) == 0 && strings.ContainsRune("RD", rune(st.State)) && time.Now().Before(settled):
				none = false // a process shows no environment in the middle of an exec
			}
		}
		return none
	})
	if !gone {
		tb.Error("a process that the test started cannot be killed")
	}
}

// Eventually polls until done returns true, and fails the test if that takes
// longer than Patience.
func Eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	if !poll(Patience, done) {
		tb.Fatalf("gave up waiting for %s", what)
	}
}

func poll(timeout time.Duration, done func() bool) bool {
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
