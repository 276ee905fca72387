package daemon

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/store"
)

// A mountpoint is the directory that the daemon covers.
//
// After a crash the directory may hold the work of failed jobs, so it must stay
// covered until they are recovered: first by the dead mount, then by the new one,
// whose calls wait until it is served. If the new daemon fails, it leaves a dead
// mount in turn.
type mountpoint struct {
	path string
	// crashed is set if a dead mount was found there.
	crashed bool
	// covered is a path to the directory, while dead mounts still cover it.
	covered   string
	coveredFD int
	// devices are those of the mounts that are this daemon's to remove.
	devices []uint64
}

// stackAt returns the mounts at a path, the top one last. It reads only the mount
// table: a look at the path itself could ask this daemon, or set off an automount.
func stackAt(path string) ([]*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	var stack []*mountinfo.Info
	for len(mounts) > 0 {
		top := max(0, slices.IndexFunc(mounts, func(m *mountinfo.Info) bool {
			return !slices.ContainsFunc(mounts, func(above *mountinfo.Info) bool { return above.Parent == m.ID })
		}))
		stack, mounts = slices.Insert(stack, 0, mounts[top]), slices.Delete(mounts, top, top+1)
	}
	return stack, err
}

func deviceOf(m *mountinfo.Info) uint64 { return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) }

// dsfsAt returns the devices of the dsfs mounts on top of a path, the top one first.
func dsfsAt(path string) (devices []uint64, err error) {
	stack, err := stackAt(path)
	for _, m := range slices.Backward(stack) {
		if m.FSType != ctl.FSType {
			break
		}
		devices = append(devices, deviceOf(m))
	}
	return devices, err
}

// uncover gives the daemon a way to the directory under the dead mounts.
func (p *mountpoint) uncover() error {
	if !p.crashed {
		return nil
	}
	// The descriptor stays open, since mounts inside the directory go with it.
	if fd, err := fusedev.OpenCovered(p.path); err == nil {
		p.covered, p.coveredFD = store.FDPath(fd), fd
		return nil
	}
	// Without root, the directory must be bare for the moment that it takes to mount.
	if err := p.clear(); err != nil {
		return fmt.Errorf("clear the mount whose daemon has gone: %w", err)
	}
	return nil
}

// reach returns a path to a file that passes through no dead mount.
func (p *mountpoint) reach(file string) string {
	if absolute, err := filepath.Abs(file); err == nil && file != "" && p.covered != "" {
		if rest, inside := ctl.Beneath(p.path, absolute); inside {
			return filepath.Join(p.covered, rest)
		}
	}
	return file
}

// explain puts the directory's own name in an error that has a path from reach.
func (p *mountpoint) explain(err error) error {
	if err == nil || p.covered == "" || !strings.Contains(err.Error(), p.covered) {
		return err
	}
	return errors.New(strings.ReplaceAll(err.Error(), p.covered, p.path))
}

// mount mounts a filesystem in place of the dead ones, and returns its device.
func (p *mountpoint) mount(o fusedev.Options) (*fusedev.Conn, uint64, error) {
	conn, err := fusedev.Mount(o)
	if err != nil {
		return nil, 0, err
	}
	_, device, err := locate(p.path)
	p.devices = append(p.devices, device)
	if err == nil && p.covered != "" {
		err = fusedev.RemoveCovered(p.path)
	}
	return conn, device, err
}

// has reports whether the mount with a device number is the top one.
func (p *mountpoint) has(device uint64) bool {
	devices, _ := dsfsAt(p.path) // a table that cannot be read shows no mount
	return len(devices) > 0 && devices[0] == device
}

// clear removes the dead mounts. The daemon's connection must be closed.
func (p *mountpoint) clear() error {
	for slices.ContainsFunc(p.devices, p.has) && fusedev.Dead(p.path) {
		if err := fusedev.Unmount(p.path, true); err != nil {
			return err
		}
	}
	return nil
}
