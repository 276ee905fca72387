// Package registrytest lets the work manager be tested without root or a mount. A plain
// directory stands for the mount, and each process serves its own .ctl/work/ there.
// So queues are private to a process, and journals and shares are common to all.
package registrytest

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/registry"
	"dsfs/internal/daemon/vfile"
)

// coverageVariable passes on the flag that says where a test leaves its coverage.
const coverageVariable = "DSFS_TEST_COVERAGE"

// Main runs a package's tests. If the first argument is the key of a subcommand, as
// when a test has started a worker, it runs that instead.
func Main(m *testing.M, subcommands map[string]func() error) {
	wire.OpenControl = open
	if len(os.Args) > 1 && subcommands[os.Args[1]] != nil {
		if err := subcommands[os.Args[1]](); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		if os.Getenv(coverageVariable) == "" {
			os.Exit(0)
		}
		// Running no tests adds this process's coverage to its parent's.
		os.Args = []string{os.Args[0], "-test.run=^$", os.Getenv(coverageVariable)}
		os.Stderr = os.Stdout
	}
	for _, arg := range os.Args {
		if strings.HasPrefix(arg, "-test.gocoverdir=") {
			_ = os.Setenv(coverageVariable, arg) // the name is valid
		}
	}
	os.Exit(m.Run())
}

// Mount returns an empty directory that stands for a mount. It takes no holds.
func Mount(tb testing.TB) *ctl.Mount {
	tb.Helper()
	root, err := filepath.EvalSymlinks(tb.TempDir())
	require.NoError(tb, err)
	m := &ctl.Mount{Root: root}
	require.NoError(tb, os.MkdirAll(m.Control("state/local/resume"), 0o700))
	require.NoError(tb, os.Symlink("..", m.Control("peek")))
	return m
}

// TempPath returns a path to the file that a process has open under an inode number.
func TempPath(pid int, inode uint64) (string, error) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	for _, path := range paths {
		var st unix.Stat_t
		if unix.Stat(path, &st) == nil && st.Ino == inode && st.Mode&unix.S_IFMT == unix.S_IFREG {
			return path, nil
		}
	}
	return "", unix.EBADF
}

func useTemp(_ uint32, inode uint64, use func(fd int) error) error {
	path, err := TempPath(os.Getpid(), inode)
	if err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(int(file.Fd()))
}

var (
	mu    sync.Mutex
	trees = map[string]vfile.Tree{}
)

func treeOf(m *ctl.Mount) (vfile.Tree, error) {
	mu.Lock()
	defer mu.Unlock()
	if trees[m.Root] == nil {
		state, err := os.OpenRoot(m.Control("state"))
		if err != nil {
			return nil, err
		}
		trees[m.Root] = registry.NewTree(registry.Options{
			State: state, UseTemp: useTemp, CheckHold: func(string) error { return nil },
			ResumeDir: func() (*os.Root, error) { return state.OpenRoot("local/resume") },
		})
	}
	return trees[m.Root], nil
}

// A descriptor does for a file of the registry what the kernel would.
type descriptor struct {
	file    vfile.File
	offset  int64
	closed  chan struct{}
	closing sync.Once
}

func open(m *ctl.Mount, name string, flags int) (io.ReadWriteCloser, error) {
	tree, err := treeOf(m)
	if err != nil {
		return nil, err
	}
	d := &descriptor{closed: make(chan struct{})}
	d.file, err = tree.Open(d, strings.Split(name, "/"), flags)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (*descriptor) Caller() vfile.Caller { return vfile.Caller{UID: uint32(os.Getuid())} }

func (d *descriptor) Wait(done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-d.closed:
		return syscall.EBADF
	}
}

func (d *descriptor) Read(p []byte) (int, error) {
	n, err := d.file.Read(d, p, d.offset)
	d.offset += int64(n)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (d *descriptor) Write(p []byte) (int, error) {
	if err := d.file.Write(d, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (d *descriptor) Close() error {
	d.closing.Do(func() {
		close(d.closed)
		d.file.Close()
	})
	return nil
}
