package store

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
)

// ErrServed means that another daemon has the directory to itself.
var ErrServed = errors.New("another dsfs daemon is already serving it; use that mount, or unmount it first")

// state is the private directory, and this daemon's claim on it.
type state struct {
	// dir is StateDir, and own is the part of it that only this system uses.
	dir, own *os.Root
	locks    []*os.File
	// inherited has the descriptors by which the last daemon had those locks, if this one takes over.
	inherited []int
	// ownName is own's path in dir. system is empty outside a sysplex.
	ownName, system string
	// id is the directory's, in a sysplex.
	id string
}

func (st *state) open(s *Store, opts Options) error {
	if _, err := s.Stat(".ctl"); err == nil && opts.Inherited == nil {
		return errors.New("it holds a .ctl, which the control directory would hide; rename that")
	}
	if err := st.openDir(s); err != nil {
		return err
	}
	how := unix.LOCK_EX
	if opts.Sysplex != "" {
		how = unix.LOCK_SH
	}
	if err := st.lock(st.dir, how); err != nil {
		return st.explainBusy(err, opts)
	}
	// A mount that is refused must not raise the format.
	if _, err := st.readFormat(); err != nil {
		return err
	}
	if err := st.checkSysplex(opts); err != nil {
		return err
	}
	if err := st.checkFormat(how); err != nil {
		return err
	}
	if opts.Sysplex != "" {
		st.system = opts.System
	}
	own := systemDir(st.system)
	st.ownName = own
	var err error
	err = st.dir.MkdirAll(own, 0o700)
	if err != nil {
		return err
	}
	st.own, err = st.dir.OpenRoot(own)
	if err != nil {
		return err
	}
	if err := st.lock(st.own, unix.LOCK_EX); err != nil {
		return fmt.Errorf("system %q already serves it; give each daemon its own --system: %w", opts.System, err)
	}
	if opts.Inherited != nil { // its temporary files may be in use
		return nil
	}
	return st.emptyTempDir()
}

// emptyTempDir removes what a daemon that died has left. It keeps the directory,
// which a full disk might not let it make again.
func (st *state) emptyTempDir() error {
	if err := st.own.MkdirAll(TempDir, 0o700); err != nil {
		return err
	}
	names, err := st.list(path.Join(st.ownName, TempDir))
	for _, name := range names {
		// NFS refuses to remove a file that a surviving process has open.
		if failed := st.dir.RemoveAll(name); !errors.Is(failed, unix.EBUSY) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

const (
	// localDir is the own directory of a daemon that serves alone, and
	// systemsDir has one for each system of a sysplex.
	localDir   = "local"
	systemsDir = "systems"
	// TempDir is in each of those. It holds files on their way to a name, and each mount empties it.
	TempDir = "tmp"
)

// systemDir returns a system's own directory in StateDir. It has a suffix so that
// a system may be called "..".
func systemDir(system string) string {
	if system == "" {
		return localDir
	}
	return systemsDir + "/" + url.PathEscape(system) + ".d"
}

func (st *state) openDir(s *Store) error {
	made := unix.Mkdirat(s.root, dataset.StateDir, 0o700)
	switch {
	case made == unix.ENOSPC || made == unix.EDQUOT:
		return fmt.Errorf("cannot create %s, so free some space first: %w", dataset.StateDir, made)
	case made != nil && made != unix.EEXIST:
		return s.denied("cannot create "+dataset.StateDir, "mount as a user who can write here", made)
	}
	// The journal names files to restore and delete, so nobody else may write it.
	info, err := s.Stat(dataset.StateDir)
	switch {
	case err != nil || info.Uid == daemonUID:
	case made == nil:
		_ = unix.Unlinkat(s.root, dataset.StateDir, unix.AT_REMOVEDIR) // the message says what matters
		return fmt.Errorf("its filesystem gives the files that user %d creates to user %d; %s", daemonUID, info.Uid, squashRemedy)
	case info.Uid == nobodyUID && s.mayBeSquashed():
		return fmt.Errorf("%s belongs to user %d, as under root squashing; remove it if it is empty, and %s", dataset.StateDir, info.Uid, squashRemedy)
	default:
		return fmt.Errorf("%s belongs to user %d; mount as that user or, if you trust them, chown -R it", dataset.StateDir, info.Uid)
	}
	fd, err := s.OpenAt(dataset.StateDir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return s.denied("cannot open "+dataset.StateDir, "mount as the user who owns it", err)
	}
	defer unix.Close(fd)
	st.dir, err = os.OpenRoot(FDPath(fd))
	return err
}

const (
	nobodyUID    = 65534
	squashRemedy = "export it with no_root_squash (and no all_squash), or mount it as the ordinary user who owns its files"
)

// mayBeSquashed reports whether this is root on NFS, whose servers by default
// treat root as nobody.
func (s *Store) mayBeSquashed() bool {
	var info unix.Statfs_t
	return daemonUID == 0 && unix.Fstatfs(s.root, &info) == nil && info.Type == unix.NFS_SUPER_MAGIC
}

// denied gives a failure its remedy. Only squashing denies root access on NFS.
func (s *Store) denied(what, remedy string, err error) error {
	if errors.Is(err, fs.ErrPermission) && s.mayBeSquashed() {
		return fmt.Errorf("%s, because the NFS server squashes root; %s: %w", what, squashRemedy, err)
	}
	return fmt.Errorf("%s, so %s: %w", what, remedy, err)
}

func (st *state) lock(dir *os.Root, how int) error {
	if next := len(st.locks); next < len(st.inherited) {
		fd, err := unix.FcntlInt(uintptr(st.inherited[next]), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			st.locks = append(st.locks, os.NewFile(uintptr(fd), "lock"))
		}
		return err
	}
	f, err := dir.OpenFile("lock", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	st.locks = append(st.locks, f)
	return unix.Flock(int(f.Fd()), how|unix.LOCK_NB)
}

func (st *state) explainBusy(err error, opts Options) error {
	if !errors.Is(err, unix.EWOULDBLOCK) {
		return err
	}
	if record, _ := st.dir.ReadFile("sysplex"); len(record) > 0 && opts.Sysplex == "" {
		name, _, _ := strings.Cut(string(record), "\n")
		return fmt.Errorf("sysplex %q is serving it; join with --etcd", name)
	}
	return ErrServed
}

// checkSysplex keeps a directory to one lock table. The record outlasts the
// daemons, because file locks may not reach across hosts.
func (st *state) checkSysplex(opts Options) error {
	first := ""
	if opts.Sysplex != "" {
		first = strings.Join([]string{opts.Sysplex, opts.Table, uniqueName()}, "\n")
	}
	record, err := st.readOrCreate("sysplex", first)
	name, rest, _ := strings.Cut(record, "\n")
	table, id, _ := strings.Cut(rest, "\n")
	const orLeave = "or, once every host has unmounted it, remove " + dataset.StateDir + "/sysplex"
	st.id = id
	switch {
	case err != nil:
		return err
	case name != opts.Sysplex:
		return fmt.Errorf("it belongs to sysplex %q; mount with --etcd and --sysplex %s %s", name, name, orLeave)
	case table != opts.Table:
		return fmt.Errorf("it belongs to a sysplex %q in another etcd, or in one that has since been emptied; give the --etcd that the other hosts use %s", name, orLeave)
	}
	return nil
}

// readOrCreate returns the text in the named file. If there is no file, it durably
// stores first there, unless that is empty or another host gets in ahead.
func (st *state) readOrCreate(name, first string) (string, error) {
	data, err := st.dir.ReadFile(name)
	if !errors.Is(err, fs.ErrNotExist) {
		return strings.TrimSpace(string(data)), err
	}
	if first == "" {
		return "", nil
	}
	temp := name + "." + uniqueName()
	defer func() { _ = st.dir.Remove(temp) }()
	if err := st.writeNew(temp, []byte(first+"\n")); err != nil {
		return "", err
	}
	if err := st.dir.Link(temp, name); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	if err := st.sync("."); err != nil {
		return "", err
	}
	return st.readOrCreate(name, first)
}

func (st *state) close() {
	for _, f := range st.locks {
		_ = f.Close()
	}
	for _, dir := range []*os.Root{st.dir, st.own} {
		if dir != nil {
			_ = dir.Close()
		}
	}
}

// uniqueName returns a file name that no other daemon will choose.
func uniqueName() string { return strconv.FormatUint(rand.Uint64(), 36) }
