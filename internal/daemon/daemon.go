// Package daemon puts a mount together, serves it and takes it down.
package daemon

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/fusedev"
	"dsfs/internal/job"
	"dsfs/internal/proc"
	"dsfs/internal/version"
)

// minProcs leaves room for other goroutines while the reader of requests is in
// a system call, even on one processor.
const minProcs = 2

type daemon struct {
	Config
	started time.Time
	store   *dataset.Store
	services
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
	if err := d.openState(); err != nil {
		return err
	}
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
	d.closeState()
	if d.member != nil {
		d.member.Close()
	}
	if d.store != nil {
		d.store.Close()
	}
}

func (d *daemon) serve(ctx context.Context, ready func()) error {
	tree := d.controlTree()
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
