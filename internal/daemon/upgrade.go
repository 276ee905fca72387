package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/stuck"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/keeper"
	"dsfs/internal/daemon/vfile"
)

// Upgrade has this binary take over the dsfs at dir, and says so.
func Upgrade(dir string) error {
	mountpoint, _, _, err := findMount(dir)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	m := &ctl.Mount{Root: mountpoint}
	if err := m.Upgrade(self); err != nil {
		return err
	}
	_, err = fmt.Printf("%s is now served by dsfs %s\n", ctl.Quote(mountpoint), cli.Version)
	return err
}

// pausePatience is how long an upgrade waits for the requests in hand. The successor
// completes any that take longer.
const pausePatience = 100 * time.Millisecond

// upgradeTree is ctl.UpgradeFile. The write of a binary's path begins an upgrade. The read
// that follows is answered with why that has failed, or by the next daemon with nothing.
type upgradeTree struct{ d *daemon }

type upgradeRecord struct{ Program string }

func (upgradeRecord) RecordKind() handover.Kind { return "upgr" }

func (upgradeTree) Stat(vfile.Caller, []string) (vfile.Info, error) {
	return vfile.Info{Mode: 0o600, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}, nil
}

func (upgradeTree) List(vfile.Caller, []string) ([]vfile.Info, error) { return nil, unix.ENOTDIR }

func (t upgradeTree) Open(call vfile.Call, _ []string, _ int) (vfile.File, error) {
	if !call.Caller().May(uint32(os.Geteuid())) {
		return nil, unix.EACCES
	}
	u := &upgrade{d: t.d, slot: vfile.SlotOf(call), settled: make(chan struct{})}
	if u.slot.Load(new(upgradeRecord)) == nil {
		u.asked.Store(true)
		u.settle(t.d.upgradeResult())
	}
	return u, nil
}

// upgradeResult says what has come of the upgrade that the last daemon was asked for.
func (d *daemon) upgradeResult() error {
	if s := d.succession; s.Upgraded || s.Refusal != nil {
		return s.Refusal
	}
	return errors.New("the daemon died during the upgrade; try again")
}

type upgrade struct {
	d     *daemon
	slot  *handover.Slot
	asked atomic.Bool
	// result is set before settled is closed.
	result  vfile.Snapshot
	settled chan struct{}
}

func (u *upgrade) settle(failure error) {
	if failure != nil {
		u.result = vfile.Snapshot(failure.Error())
	}
	close(u.settled)
}

func (u *upgrade) Write(call vfile.Call, p []byte) error {
	if u.asked.Swap(true) {
		return unix.EINVAL
	}
	program := string(p)
	vfile.Commit(call, nil, u.slot.Put(upgradeRecord{program}))
	go func() { u.settle(u.d.upgrade(program)) }()
	return nil
}

func (u *upgrade) Read(call vfile.Call, p []byte, off int64) (int, error) {
	if !u.asked.Load() { // so that 'cat .ctl/*' does not hang
		return 0, nil
	}
	if err := call.Wait(u.settled); err != nil {
		return 0, err
	}
	return u.result.Read(call, p, off)
}

func (*upgrade) Close() {}

// upgrade has another binary take over. It returns only if that cannot.
func (d *daemon) upgrade(program string) error {
	if !d.upgrading.TryLock() {
		return errors.New("another upgrade is under way; try again when it has ended")
	}
	defer d.upgrading.Unlock()
	if d.member != nil {
		program = filepath.Join(filepath.Dir(program), companion)
	}
	fd, err := d.openProgram(program)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := keeper.Try(d.memory, fd); err != nil {
		return fmt.Errorf("%s cannot take over: %w", ctl.Quote(program), err)
	}
	d.log.Info("upgrading", "program", program)
	d.conn.Pause(pausePatience)
	defer d.conn.Continue()
	stuck.Run(time.Second, func() {
		d.history.Flush()
		d.logQueue.flush()
	})
	d.keeper.HandOver(fd)
	return errors.New("the daemon is stopping, or has no keeper at the moment; its log says which")
}

func (d *daemon) openProgram(program string) (fd int, err error) {
	var st unix.Statx_t
	d.memory.CallMount(func() { // the path may lead through the mount
		fd, err = unix.Open(program, unix.O_PATH|unix.O_CLOEXEC, 0)
	})
	if err != nil {
		return -1, fmt.Errorf("the daemon cannot open %s: %w; install dsfs where the daemon sees it, and run that copy", ctl.Quote(program), err)
	}
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st)
	if err == nil && unix.Mkdev(st.Dev_major, st.Dev_minor) == d.device {
		err = fmt.Errorf("%s is on the mount itself, so it could not be read while no daemon serves; copy it elsewhere, and run that copy", ctl.Quote(program))
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, err
}
