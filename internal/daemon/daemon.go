// Package daemon puts a mount together, serves it and takes it down.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/fs"
	"dsfs/internal/ctlserver"
	"dsfs/internal/fusedev"
	"dsfs/internal/job"
	"dsfs/internal/locks"
	"dsfs/internal/proc"
	"dsfs/internal/version"
	"dsfs/internal/vfile"
	"dsfs/internal/work/registry"
	"dsfs/internal/work/wire"
)

// minProcs leaves room for other goroutines while the reader of requests is in
// a system call, even on one processor.
const minProcs = 2

type daemon struct {
	Config
	started time.Time
	log     *slog.Logger
	// storedLog is the log's name in the store, if it is kept there.
	storedLog string
	store     *dataset.Store
	locks     *locks.Service
	jobs      *job.Manager
	conn      *fusedev.Conn
	server    *fs.Server
	// member is nil outside a sysplex.
	member Member
}

// run serves a mount until it is unmounted, or the daemon is told to stop.
func run(ctx context.Context, c Config, join Joiner, ready func()) error {
	stops := []os.Signal{unix.SIGTERM, unix.SIGINT}
	if !signal.Ignored(unix.SIGHUP) {
		stops = append(stops, unix.SIGHUP)
	}
	ctx, restore := signal.NotifyContext(ctx, stops...)
	defer restore()
	signal.Ignore(unix.SIGPIPE, unix.SIGXFSZ) // the write that causes one fails instead
	if runtime.GOMAXPROCS(0) < minProcs {
		runtime.GOMAXPROCS(minProcs)
	}

	if err := c.resolve(); err != nil {
		return err
	}
	d := &daemon{Config: c, started: time.Now()}
	var err error
	defer d.close()
	sharing := dataset.Options{System: c.System}
	// Joining comes first: opening the store clears this system's temporary files.
	if c.Sysplex.Endpoints != nil {
		member, err := join(ctx, c.System, c.Sysplex)
		if err != nil {
			return err
		}
		d.member, sharing.Sysplex, sharing.Table = member, c.Sysplex.Name, member.TableID()
	}
	if d.store, err = dataset.Open(c.Backing, sharing); err != nil {
		return err
	}
	logFile, stored, err := openLog(c, d.store)
	if err != nil {
		return err
	}
	d.log, d.storedLog = slog.New(slog.NewTextHandler(logFile, nil)), stored
	if !proc.Usable() {
		d.log.Warn("/proc is not that of the daemon's pid namespace, so no caller can be identified; mount it afresh")
	}
	// The daemon applies each caller's umask itself, and keeps no directory busy.
	unix.Umask(0)
	if err := os.Chdir("/"); err != nil {
		return err
	}
	if err := d.recover(ctx); err != nil {
		return err
	}
	if err := d.mount(); err != nil {
		return err
	}
	return d.serve(ctx, ready)
}

// recover completes the jobs that dead daemons left.
func (d *daemon) recover(ctx context.Context) error {
	if d.member == nil {
		return job.Recover(d.store, d.System, d.log)
	}
	return d.member.Start(ctx, d.store, func(j dataset.Job) { proc.KillMarked(j.Mark, j.User.UID) }, d.log)
}

func (d *daemon) close() {
	if d.member != nil {
		d.member.Close()
	}
	if d.store != nil {
		d.store.Close()
	}
}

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

func (d *daemon) serve(ctx context.Context, ready func()) error {
	tree := ctlserver.New(ctlserver.Options{
		Locks: d.locks, Jobs: d.jobs, Store: d.store, Status: d.status, Log: d.storedLog,
		Trees: map[string]vfile.Tree{wire.Dir: registry.New(d.store.ResumeDir)},
	})
	served := make(chan error, 1)
	go func() {
		served <- d.server.Serve(tree, func() {
			d.log.Info("mounted", "backing", d.Backing, "mountpoint", d.Mountpoint, "system", d.System, "version", version.Version)
			ready()
		})
	}()
	var err error
	select {
	case err = <-served:
	case <-ctx.Done():
	}
	d.locks.Stop()
	d.jobs.Stop()
	d.server.FlushMappings()
	// Closed first, since finding the mount point could ask this daemon.
	d.conn.Close()
	if _, dev, _ := locate(d.Mountpoint); dev == d.server.Device() && stale(d.Mountpoint) {
		err = errors.Join(err, fusedev.Unmount(d.Mountpoint, true))
	}
	if err != nil {
		d.log.Error("stopped", "error", err)
	} else {
		d.log.Info("unmounted", "mountpoint", d.Mountpoint)
	}
	return err
}

func (d *daemon) maySee(c vfile.Caller) func(name string) bool {
	user := sync.OnceValue(c.User)
	return func(name string) bool { return d.store.MaySee(user(), name) }
}

func (d *daemon) status() [][2]string {
	var self proc.Stat
	if proc.Usable() {
		self, _ = proc.ReadStat(os.Getpid()) // at worst no one can tell that the pid is this daemon's
	}
	lines := [][2]string{
		{"version", version.Version},
		{"pid", strconv.Itoa(os.Getpid())},
		{"pid_start", strconv.FormatUint(self.Start, 10)},
		{"system", d.System},
		{"backing", d.Backing},
		{"mountpoint", d.Mountpoint},
		{"passthrough", d.server.Passthrough()},
		{"uptime", time.Since(d.started).Round(time.Second).String()},
		{"goroutines", strconv.Itoa(runtime.NumGoroutine())},
		{"descriptors", strconv.Itoa(proc.CountDescriptors(os.Getpid()))},
	}
	if d.member != nil {
		lines = append(lines, d.member.Status()...)
	}
	return lines
}
