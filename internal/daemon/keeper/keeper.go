// Package keeper makes a mount outlive its daemon.
//
// The keeper is a process that shares the daemon's table of descriptors, and sleeps. So
// when the daemon dies, /dev/fuse, the records of package handover and every open file
// stay open, at no cost to any open or close. The keeper then runs the dsfs program,
// which finds them under the same numbers, starts a keeper of its own and takes over.
//
// An upgrade is the same, but the daemon ends on purpose and names another binary.
package keeper

import (
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/handover"
)

// grace is how long one of the two processes waits after the other's death. So a command
// that kills both ends the mount, whichever it names first.
const grace = 50 * time.Millisecond

// A Keeper is the daemon's handle on its keeper, which it replaces if that dies.
type Keeper struct {
	memory *handover.Memory

	mu        sync.Mutex
	log       *slog.Logger
	pid       int
	dismissed bool
	gone      chan struct{}
}

// Start starts a keeper for this process. It is cheapest while the process is small.
func Start(m *handover.Memory) (*Keeper, error) {
	shared := m.Shared()
	if shared.Program.Load() == 0 {
		if err := Vouch(m); err != nil {
			return nil, err
		}
	}
	self, _ := proc.ReadStat(os.Getpid()) // without /proc, the successor goes by the pid alone
	shared.Daemon.Store(int64(os.Getpid()))
	shared.DaemonStart.Store(self.Start)
	k, started := &Keeper{memory: m, log: slog.Default(), gone: make(chan struct{})}, make(chan error)
	go k.maintain(started)
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start the keeper: %w", err)
	}
	return k, nil
}

// Vouch makes this binary the one that the keeper runs.
func Vouch(m *handover.Memory) error {
	fd, err := unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open /proc/self/exe", err)
	}
	if old := m.Shared().Program.Swap(int64(fd)); old != 0 {
		_ = unix.Close(int(old))
	}
	return nil
}

// maintain keeps one keeper alive. The keeper hears of the death of the thread that made
// it, so this goroutine has its thread to itself, and does nothing there that can be stuck.
func (k *Keeper) maintain(started chan<- error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(k.gone)
	pid, err := k.replace()
	started <- err
	for failed := err; failed == nil && pid != 0; {
		for failed = unix.EINTR; failed == unix.EINTR; {
			_, failed = unix.Wait4(pid, nil, 0, nil)
		}
		pid, failed = k.replaceLost(), nil
	}
}

// replaceLost follows a keeper's death. It returns the next one, or 0 if none is wanted.
func (k *Keeper) replaceLost() int {
	k.mu.Lock()
	k.pid = 0
	log, dismissed := k.log, k.dismissed
	k.mu.Unlock()
	for pause := grace; !dismissed; pause = min(2*pause, time.Minute) {
		time.Sleep(pause)
		pid, err := k.replace()
		if err == nil && pid != 0 {
			log.Info("the keeper died, and another has been started", "keeper_pid", pid)
		}
		if err == nil {
			return pid
		}
		log.Error("the keeper died, and another cannot be started; until one can, the mount will not outlive this daemon", "error", err)
	}
	return 0
}

// replace starts a keeper and returns it, or 0 after Dismiss.
func (k *Keeper) replace() (int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.dismissed {
		return 0, nil
	}
	pid, err := clone(k.memory)
	if err != nil {
		return 0, err
	}
	k.pid = pid
	_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte("-1000"), 0) // only root may
	return pid, nil
}

// SetLog says where to report the loss of a keeper. k may be nil.
func (k *Keeper) SetLog(log *slog.Logger) {
	if k != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.log = log
	}
}

// PID returns the keeper's, or 0 if there is none at the moment. k may be nil.
func (k *Keeper) PID() int {
	if k == nil {
		return 0
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.pid
}

// Dismiss ends the keeper, so that the mount ends with this daemon. k may be nil.
func (k *Keeper) Dismiss() {
	if k == nil {
		return
	}
	k.mu.Lock()
	k.dismissed = true
	k.memory.Shared().Keeper.Store(0)
	if k.pid != 0 {
		_ = unix.Kill(k.pid, unix.SIGKILL) // it may have died just now
	}
	k.mu.Unlock()
	<-k.gone
}
