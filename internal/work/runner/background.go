package runner

import (
	"bufio"
	"bytes"
	"fmt"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/fault"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/worker"
)

// Command is the hidden subcommand of dsfs that calls Serve.
const Command = "work-runner"

// Spawn starts a runner in the background, and returns the name of its queue.
func Spawn(config wire.Config) (string, error) {
	// A descriptor that the runner inherited would keep the caller's pipes
	// open, and its datasets held, for the life of the queue.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return "", fmt.Errorf("start a runner: %w", err)
	}
	config.Command = CommandLine()
	cmd := worker.Self(Command)
	cmd.Stdin = bytes.NewReader(jsonl.Line(config))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	answer, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", fmt.Errorf("start a runner: %w", err)
	}
	reply, err := wire.Receive[wire.Reply](bufio.NewReader(answer))
	switch {
	case err != nil:
		return "", fmt.Errorf("the runner did not start: %w", cmd.Wait())
	case reply.Error != nil:
		return "", reply.Error
	}
	return reply.Queue, nil
}

// CommandLine returns that of this process, for wire.Config.
func CommandLine() string { return wire.Clip("dsfs " + strings.Join(os.Args[1:], " ")) }

// Serve is the process that Spawn starts.
func Serve() error {
	worker.Rename()
	config, err := wire.Receive[wire.Config](bufio.NewReader(os.Stdin))
	if err != nil {
		return fmt.Errorf("only 'dsfs work new' starts a runner: %w", err)
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	r, err := Start(config, nil)
	if err != nil {
		_, err = os.Stdout.Write(jsonl.Line(wire.Reply{Error: fault.From(err)}))
		return err
	}
	if _, err := os.Stdout.Write(jsonl.Line(wire.Reply{Queue: r.Name})); err != nil {
		return err
	}
	go func() {
		name := unix.SignalName((<-signals).(syscall.Signal))
		signal.Stop(signals) // a second one need not wait for the hooks
		r.Abandon(fmt.Sprintf("its runner (pid %d) was killed by %s, and its items were stopped", os.Getpid(), name))
	}()
	return r.Wait()
}
