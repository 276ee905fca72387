package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
)

// Try asks the binary that a descriptor has open whether it could take over. The daemon goes
// on serving meanwhile, so a binary that cannot costs no one a pause.
func Try(m *handover.Memory, program int) error {
	if !m.Complete() {
		return errors.New("the daemon keeps no records for a successor, and its log says why")
	}
	var files []*os.File
	for _, fd := range []int{m.FD(), program} {
		copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		files = append(files, os.NewFile(uintptr(copied), "handover"))
		defer files[len(files)-1].Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), acceptPatience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/proc/self/fd/4", "--version") // which is harmless to a dsfs that knows of no keeper
	cmd.Env, cmd.ExtraFiles, cmd.WaitDelay = append(os.Environ(), memoryEnv+"=3", trialEnv+"=1"), files, time.Second
	output, err := cmd.CombinedOutput()
	switch said := strings.TrimSpace(string(output)); {
	case err == nil && said == accepted:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("it did not start within %v", acceptPatience)
	case err == nil:
		return errors.New("it is not a dsfs that can take over a mount")
	case said != "":
		return fmt.Errorf("%.500s", said)
	}
	return fmt.Errorf("it fails at its start (%w)", err)
}

// passTrial is the other side of Try.
func passTrial(records int) error {
	if _, err := handover.Open(records); err != nil {
		return err
	}
	_, err := fmt.Println(accepted)
	return err
}

// HandOver ends this process, and has the keeper run the binary that a descriptor has open.
// It returns only if there is no keeper, or the mount is stopping.
func (k *Keeper) HandOver(program int) {
	if k == nil {
		return
	}
	k.mu.Lock()
	if k.pid == 0 || k.dismissed || k.memory.Shared().Stopping.Load() != 0 {
		k.mu.Unlock()
		return
	}
	k.memory.Shared().Wanted.Store(int64(program))
	k.memory.Shared().Orderly.Store(1)
	os.Exit(0)
}

// delegate runs the binary that a descriptor has open, and returns nil once it has a keeper.
func delegate(m *handover.Memory, program int) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_, _ = unix.FcntlInt(uintptr(pair[1]), unix.F_SETFD, 0) // the descriptor is valid
	// Go would give the child the limit that it started with, and the child needs room beyond the daemon's files.
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit) // it is the present limit
	}
	cmd := &exec.Cmd{
		Path: "/proc/self/fd/" + strconv.Itoa(program), Args: os.Args, Env: append(successorEnviron(m), reportEnv+"="+strconv.Itoa(pair[1])),
		Stdout: os.Stdout, Stderr: os.Stderr,
	}
	err = cmd.Start()
	_ = unix.Close(pair[1])
	if err != nil {
		_ = unix.Close(pair[0])
		return fmt.Errorf("it cannot be run: %w", err)
	}
	timer := time.AfterFunc(acceptPatience, func() { _ = unix.Shutdown(pair[0], unix.SHUT_RD) })
	message := make([]byte, 4096)
	n, err := unix.Read(pair[0], message)
	for err == unix.EINTR {
		n, err = unix.Read(pair[0], message)
	}
	inTime, report := timer.Stop(), strings.TrimSpace(string(message[:max(n, 0)]))
	if report == accepted {
		return nil // the socket closes as this process ends
	}
	_ = cmd.Process.Kill() // it may have ended
	ended := cmd.Wait()
	if int(m.Shared().Keeper.Load()) != os.Getpid() {
		return nil // it had a keeper, which now runs the old binary
	}
	_ = unix.Close(pair[0])
	switch {
	case report != "":
		return errors.New(report)
	case !inTime:
		return fmt.Errorf("it did not start within %v", acceptPatience)
	}
	return fmt.Errorf("it ended at its start (%v)", ended)
}
