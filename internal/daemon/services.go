package daemon

import (
	"errors"
	"log/slog"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/fs"
	"dsfs/internal/ctlserver"
	"dsfs/internal/fusedev"
	"dsfs/internal/history"
	"dsfs/internal/job"
	"dsfs/internal/locks"
	"dsfs/internal/vfile"
	"dsfs/internal/work/registry"
	"dsfs/internal/work/wire"
)

// services are the parts that a daemon puts together on top of its store.
type services struct {
	log *slog.Logger
	// storedLog is the log's name in the store, if it is kept there.
	storedLog string
	// state is the store's private directory.
	state   *os.Root
	history *history.Log
	locks   *locks.Service
	jobs    *job.Manager
	conn    *fusedev.Conn
	server  *fs.Server
}

// openState opens what the daemon keeps in the store. It runs before recovery.
func (d *daemon) openState() error {
	logFile, stored, err := openLog(d.Config, d.store)
	if err != nil {
		return err
	}
	d.log, d.storedLog = slog.New(slog.NewTextHandler(logFile, nil)), stored
	fd, err := d.store.OpenAt(dataset.StateDir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if d.state, err = os.OpenRoot(dataset.FDPath(fd)); err != nil {
		return err
	}
	d.history = history.Open(d.state, d.System, history.DefaultLimits, d.log)
	return nil
}

// closeState writes out what openState opened, however far that got.
func (d *daemon) closeState() { d.history.Close() }

// mount makes the lock table and the filesystem, and mounts it.
func (d *daemon) mount() error {
	opts := locks.Options{
		System: d.System, Exempt: d.Exempt, Log: d.log, MaySee: d.maySee,
		Policy: locks.Policy{NoWait: d.OnContention == "fail", Timeout: d.WaitTimeout},
	}
	if d.member != nil {
		opts.Table, opts.TokenPrefix, opts.Refresh = d.member, d.member.TokenPrefix(), d.store.Refresh
	}
	d.locks = locks.New(opts)
	var err error
	d.conn, err = fusedev.Mount(fusedev.Options{Source: d.Backing, Subtype: "dsfs", Mountpoint: d.Mountpoint, AllowOther: d.AllowOther, Flags: d.Flags})
	if err != nil {
		return err
	}
	_, dev, err := locate(d.Mountpoint)
	if err == nil {
		d.server, err = fs.New(d.conn, dev, fs.Options{
			Store: d.store, Locks: d.locks, Log: d.log, Shared: d.member != nil,
			NoPassthrough: d.Passthrough == "off", NonblockFails: d.Nonblock == "fail",
		})
	}
	if err != nil {
		d.conn.Close()
		return errors.Join(err, fusedev.Unmount(d.Mountpoint, true))
	}
	d.locks.Attach(d.server)
	if d.member != nil {
		d.member.OnProbe(d.server.Settle)
	}
	d.store.OnChange(d.server.Change)
	d.jobs = &job.Manager{Locks: d.locks, Store: d.store, Files: d.server, Log: d.log}
	return nil
}

// controlTree returns the files of .ctl/.
func (d *daemon) controlTree() vfile.Tree {
	return ctlserver.New(ctlserver.Options{
		Locks: d.locks, Jobs: d.jobs, Store: d.store, Status: d.status, Log: d.storedLog,
		Trees: map[string]vfile.Tree{wire.Dir: registry.New(d.store.ResumeDir)},
	})
}

func (d *daemon) maySee(c vfile.Caller) func(name string) bool {
	user := sync.OnceValue(c.User)
	return func(name string) bool { return d.store.MaySee(user(), name) }
}
