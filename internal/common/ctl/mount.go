// Package ctl is the client of a mount's .ctl/ directory, and defines the
// formats that the daemon serves there.
package ctl

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"github.com/spf13/pflag"
)

const (
	// Dir is the control directory's name in the root of a mount.
	Dir = ".ctl"
	// FSType is a dsfs mount's type in the mount table.
	FSType = "fuse.dsfs"
)

// A Mount is a mounted dsfs.
type Mount struct {
	// Root is the mount point: absolute, and free of symbolic links.
	Root string
	// inspecting is set by Inspect.
	inspecting bool
}

// MountFlag declares --mount, whose value Find takes.
func MountFlag(flags *pflag.FlagSet) *string {
	return flags.String("mount", "", "use the dsfs mounted at `DIR` (default: from the paths, $DSFS_MOUNT or the working directory)")
}

// Mounts lists the dsfs mounts that this process can see.
func Mounts() ([]*mountinfo.Info, error) {
	// A bind mount of a subdirectory has no control directory.
	return mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return m.FSType != FSType || m.Root != "/", false
	})
}

// Find returns the mount that holds the first of paths. With no paths it tries
// flag, $DSFS_MOUNT, the working directory, and the only mount there is.
func Find(flag string, paths ...string) (*Mount, error) { return find(false, flag, paths) }

// Inspect is Find for a command that must answer whatever is stuck. Neither it,
// nor Resolve on its result, waits for a dataset or for stuck storage.
func Inspect(flag string, paths ...string) (*Mount, error) { return find(true, flag, paths) }

func find(inspecting bool, flag string, paths []string) (*Mount, error) {
	mounts, err := Mounts()
	if err != nil {
		return nil, err
	}
	for _, path := range slices.Concat(paths, []string{flag, os.Getenv("DSFS_MOUNT")}) {
		if path != "" {
			return holding(mounts, path, inspecting)
		}
	}
	if m, err := holding(mounts, ".", inspecting); err == nil {
		return m, nil
	}
	switch len(mounts) {
	case 0:
		return nil, errors.New("no dsfs is mounted; mount one with 'dsfs mount DIR'")
	case 1:
		return &Mount{Root: mounts[0].Mountpoint, inspecting: inspecting}, nil
	}
	return nil, fmt.Errorf("there are %d dsfs mounts; choose one with --mount or $DSFS_MOUNT", len(mounts))
}

func holding(mounts []*mountinfo.Info, path string, inspecting bool) (*Mount, error) {
	m := &Mount{inspecting: inspecting}
	abs, err := m.canonical(path)
	if err != nil {
		return nil, err
	}
	m.Root = rootOf(mounts, abs)
	if m.Root == "" {
		return nil, fmt.Errorf("%s is not in a dsfs mount; name a path inside one, or mount its directory with 'dsfs mount'", Quote(path))
	}
	return m, nil
}

// rootOf returns the innermost mount point at or above a canonical path, if any.
func rootOf(mounts []*mountinfo.Info, path string) (root string) {
	for _, m := range mounts {
		if _, ok := Beneath(m.Mountpoint, path); ok && len(m.Mountpoint) > len(root) {
			root = m.Mountpoint
		}
	}
	return root
}

func (m *Mount) canonical(path string) (string, error) {
	if m.inspecting {
		return inspectPath(path)
	}
	return Canonical(path)
}

// Resolve returns the dataset name of a user's path, which need not exist.
// The mount's root is ".". After Inspect, a view stands for its dataset, whose
// enqueue it takes.
func (m *Mount) Resolve(path string) (string, error) {
	name, err := m.resolve(path)
	for _, view := range ViewDirs {
		if shown, ok := Beneath(Dir+"/"+view, name); ok && m.inspecting {
			return m.resolve(m.Path(shown))
		}
	}
	return name, err
}

func (m *Mount) resolve(path string) (string, error) {
	abs, err := m.canonical(path)
	if err != nil {
		return "", err
	}
	name, ok := Beneath(m.Root, abs)
	if !ok {
		return "", fmt.Errorf("%s is outside the dsfs mount %s; name a path inside it", Quote(path), Quote(m.Root))
	}
	return name, nil
}

// Path returns the absolute path of a dataset.
func (m *Mount) Path(name string) string { return filepath.Join(m.Root, name) }

// Control returns the absolute path of a control file.
func (m *Mount) Control(name string) string { return filepath.Join(m.Root, Dir, name) }

// Beneath returns path relative to dir, if it is dir or lies under it. Both
// must be clean, and start from the same directory.
func Beneath(dir, path string) (string, bool) {
	if dir == path {
		return ".", true
	}
	return strings.CutPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Canonical returns the absolute path, free of symbolic links, of the file
// that creating path would reach.
func Canonical(path string) (string, error) {
	path, err := absolute(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, explainDead(err)
	}
	dir, base := filepath.Split(strings.TrimRight(path, "/"))
	dir, err = Canonical(dir)
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, base)
	target, err := os.Readlink(path)
	if err != nil {
		return path, nil //nolint:nilerr // not a dangling link, so simply a name yet to be made
	}
	if !filepath.IsAbs(target) {
		target = dir + "/" + target
	}
	return Canonical(target)
}

func absolute(path string) (string, error) {
	if path == "" {
		return "", errors.New("a path is empty")
	}
	if filepath.IsAbs(path) {
		return path, nil
	}
	wd, err := syscall.Getwd()
	if err != nil {
		return "", fmt.Errorf("working directory: %w", err)
	}
	return wd + "/" + path, nil // Join would fold "link/.." before the link is read
}

// explainDead adds the remedy to the error that a mount with no daemon gives.
func explainDead(err error) error {
	if errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED) {
		return fmt.Errorf("%w: the dsfs daemon has stopped; run 'dsfs mount' again", err)
	}
	return err
}
