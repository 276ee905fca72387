package rig

import (
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
)

// A Process is a command that has been started, as a process group's leader.
type Process struct {
	PID int
	// Stdin is set by Start and StartSh.
	Stdin io.WriteCloser

	tb             testing.TB
	cmd            *exec.Cmd
	timeout        time.Duration
	stdout, stderr *os.File
	done           chan struct{}
}

// StartCommand starts a command made by Command, and captures whichever of its
// outputs are unset.
func (s Shell) StartCommand(cmd *exec.Cmd) *Process {
	s.tb.Helper()
	p := &Process{tb: s.tb, cmd: cmd, timeout: s.timeout, done: make(chan struct{})}
	p.stdout, p.stderr = capture(s.tb, &cmd.Stdout), capture(s.tb, &cmd.Stderr)
	started := make(chan error)
	go func() {
		// The parent-death signal is sent when the starting thread exits.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // Result has the status
			close(p.done)
		}
	}()
	require.NoError(s.tb, <-started, "start %q", cmd.Args)
	p.PID = cmd.Process.Pid
	s.tb.Cleanup(p.killGroup)
	return p
}

// capture points an output at a file in memory, which a command's background
// children cannot hold up as they would a pipe. The garbage collector closes it.
func capture(tb testing.TB, output *io.Writer) *os.File {
	tb.Helper()
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	require.NoError(tb, err)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_APPEND)
	require.NoError(tb, err)
	file := os.NewFile(uintptr(fd), "output")
	if *output == nil {
		*output = file
	}
	return file
}

func contents(file *os.File) string {
	data, _ := io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64)) // it is in memory
	return string(data)
}

func (p *Process) killGroup() {
	if p.Running() {
		_ = unix.Kill(-p.PID, unix.SIGKILL) // it may have just exited
	}
}

// Stdout returns what the process has printed so far.
func (p *Process) Stdout() string { return contents(p.stdout) }

// Stderr returns what the process has written to standard error so far.
func (p *Process) Stderr() string { return contents(p.stderr) }

// Done is closed when the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool { return !p.exitsWithin(0) }

func (p *Process) exitsWithin(timeout time.Duration) bool {
	select {
	case <-p.done:
		return true
	default:
	}
	select {
	case <-p.done:
		return true
	case <-time.After(timeout):
		return false
	}
}

// AwaitOutput waits until text appears on either output.
func (p *Process) AwaitOutput(text string) {
	p.tb.Helper()
	printed := func() bool { return strings.Contains(p.Stdout(), text) || strings.Contains(p.Stderr(), text) }
	poll(p.timeout, func() bool { return !p.Running() || printed() })
	if !printed() {
		p.tb.Fatalf("%q did not print %q\nstdout: %s\nstderr: %s", p.cmd.Args, text, p.Stdout(), p.Stderr())
	}
}

// Proceed writes a line to the process's standard input.
func (p *Process) Proceed() {
	p.tb.Helper()
	_, err := io.WriteString(p.Stdin, "\n")
	require.NoError(p.tb, err, "%q\nstderr: %s", p.cmd.Args, p.Stderr())
}

// Signal signals the process, but not its children.
func (p *Process) Signal(sig syscall.Signal) {
	p.tb.Helper()
	require.NoError(p.tb, p.signal(sig), "signal %q\nstderr: %s", p.cmd.Args, p.Stderr())
}

// TrySignal is Signal for a process that may have exited, and reports whether it had not.
func (p *Process) TrySignal(sig syscall.Signal) bool { return p.signal(sig) == nil }

func (p *Process) signal(sig syscall.Signal) error {
	if p.PID != p.cmd.Process.Pid && p.Running() { // it stands for a daemon
		return unix.Kill(p.PID, sig)
	}
	return p.cmd.Process.Signal(sig)
}

// Kill sends SIGKILL to the process, but not its children, and waits for it.
func (p *Process) Kill() Result {
	p.tb.Helper()
	p.Signal(unix.SIGKILL)
	return p.Wait()
}

// Release closes the process's standard input, and requires it to succeed.
func (p *Process) Release() {
	p.tb.Helper()
	_ = p.Stdin.Close() // it is closed already if the process has exited
	p.Wait().OK()
}

// Wait waits for the process to exit, and fails the test if it takes too long.
func (p *Process) Wait() Result {
	p.tb.Helper()
	if !p.exitsWithin(p.timeout) {
		p.tb.Fatalf("%q still runs after %v\nstdout: %s\nstderr: %s", p.cmd.Args, p.timeout, p.Stdout(), p.Stderr())
	}
	r := Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Status: p.cmd.ProcessState.ExitCode(), tb: p.tb, args: p.cmd.Args}
	if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		r.Status = 128 + int(status.Signal())
	}
	return r
}

// Alive reports whether there is a process with this pid that has not exited.
func Alive(pid int) bool {
	st, err := proc.ReadStat(pid)
	return err == nil && st.Alive()
}

// A Result is the outcome of a command.
type Result struct {
	Stdout, Stderr string
	// Status is the exit status, or 128+N for signal N.
	Status int

	tb   testing.TB
	args []string
}

func (r Result) String() string {
	return fmt.Sprintf("%.2000q: status %d\nstdout: %.4000s\nstderr: %.4000s", r.args, r.Status, r.Stdout, r.Stderr)
}

// OK requires that the command succeeded, and returns its standard output.
func (r Result) OK() string {
	r.tb.Helper()
	return r.Exits(0).Stdout
}

// Exits requires an exit status, and that standard error has each of mentions.
func (r Result) Exits(status int, mentions ...string) Result {
	r.tb.Helper()
	if r.Status != status {
		r.tb.Fatalf("want status %d from %v", status, r)
	}
	for _, text := range mentions {
		if !strings.Contains(r.Stderr, text) {
			r.tb.Fatalf("want %q on standard error from %v", text, r)
		}
	}
	return r
}
