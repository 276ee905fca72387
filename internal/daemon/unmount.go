package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/fusedev"
)

const (
	// exitWait is how long a daemon gets to stop its jobs and exit.
	exitWait = 30 * time.Second
)

// Unmount unmounts a dsfs, and returns once its daemon has let go of the
// backing directory. With force it does so even if the mount is in use.
func Unmount(dir string, force bool) error {
	mountpoint, dev, mounts, err := findMount(dir)
	if err != nil {
		return err
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	if fusedev.Dead(mountpoint) {
		return clearDead(mountpoint, force)
	}
	m := &ctl.Mount{Root: mountpoint}
	daemon, keeper := m.Processes()
	if force && daemon.PID != 0 {
		err = unix.Kill(cmp.Or(keeper.PID, daemon.PID), unix.SIGTERM) // the keeper also tells any successor
	} else {
		err = unmountPatiently(mountpoint, force)
	}
	if errors.Is(err, unix.EBUSY) {
		return cli.Exit(cli.StatusBusy, fmt.Errorf("%s is in use; let these finish, or use --force:\n  %s",
			ctl.Quote(mountpoint), strings.Join(users(m, dev), "\n  ")))
	}
	if err != nil || len(mounts) > 1 && !force {
		return err
	}
	for start := time.Now(); daemon.Alive() || keeper.Alive(); time.Sleep(time.Millisecond) {
		if time.Since(start) > exitWait {
			return fmt.Errorf("the daemon, pid %d, is still running: another mount namespace, such as a container's, may have the mount; stop it with 'kill %[1]d'", daemon.PID)
		}
	}
	return nil
}

// findMount returns the path and the device of the dsfs at dir, and all the places where it is mounted.
func findMount(dir string) (mountpoint string, dev uint64, mounts []string, err error) {
	mountpoint, dev, err = locate(dir)
	if err == nil {
		mounts, err = mountpoints(dev)
	}
	if err == nil && !slices.Contains(mounts, mountpoint) {
		err = fmt.Errorf("%s is not the mount point of a dsfs; 'findmnt -t %s' lists those", ctl.Quote(dir), ctl.FSType)
	}
	return mountpoint, dev, mounts, err
}

// clearDead recovers a dead mount's backing directory, and removes the mount.
func clearDead(path string, force bool) error {
	stack, err := stackAt(path)
	if err != nil || len(stack) == 0 {
		return err
	}
	point := &mountpoint{path: path, crashed: true}
	point.devices, err = dsfsAt(path)
	if err != nil {
		return err
	}
	backing := stack[len(stack)-1].Source
	if err := recoverDead(point, backing); err != nil {
		if !force {
			return fmt.Errorf("%s may have half-written files: %w; cure that and try again, or use --force and leave them to the next mount", ctl.Quote(backing), err)
		}
		tell(fmt.Sprintf("%s may have half-written files until the next mount: %v", ctl.Quote(backing), err))
	}
	return point.clear()
}

// users describes who keeps a mount busy.
func users(m *ctl.Mount, dev uint64) []string {
	var lines []string
	listed := map[int]bool{}
	rows, _ := m.Locks() // /proc may still tell
	for _, l := range rows {
		verb := "holds"
		if l.State == ctl.StateWait {
			verb = "waits for"
		}
		lines, listed[l.PID] = append(lines, fmt.Sprintf("%s %s %s", l.Party(), verb, l.Resource())), true
	}
	for _, pid := range proc.All() {
		if st, err := proc.ReadStat(pid); err == nil && !listed[pid] && proc.Uses(pid, dev) {
			lines = append(lines, fmt.Sprintf("pid %d (%s) has its working directory or an open file there", pid, ctl.Escape(proc.CommandLine(st.ID))))
		}
	}
	if len(lines) == 0 {
		return []string{"another user's process, or a filesystem mounted inside it"}
	}
	return abridge(lines)
}

// unmountPatiently outlasts the brief calls that the daemon itself makes through
// the mount, to raise inotify events.
func unmountPatiently(mountpoint string, lazy bool) error {
	const patience = 200 * time.Millisecond
	for start := time.Now(); ; time.Sleep(patience / 10) {
		if err := fusedev.Unmount(mountpoint, lazy); !errors.Is(err, unix.EBUSY) || time.Since(start) > patience {
			return err
		}
	}
}
