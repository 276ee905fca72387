// Package daemon puts a mount together, serves it and takes it down.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/cli"
	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/keeper"
	"dsfs/internal/daemon/store"
)

// unmountLag is how long 'umount -f' may take to unmount what it has aborted.
const unmountLag = time.Second

var errAborted = errors.New("the kernel has aborted the mount, as 'umount -f' or a FUSE request timeout does; mount it again, or run 'dsfs unmount'")

type daemon struct {
	Config
	started time.Time
	store   *store.Store
	point   *mountpoint
	// device is that of the mount.
	device uint64
	services
	// member is nil outside a sysplex.
	member Member
	parent parent
	// stop ends the mount in good order.
	stop func()

	keeper *keeper.Keeper
	// memoryErr is why there is no memory for a successor's records, if there is none.
	memoryErr error
	// succession and inherited are set if this daemon has taken over from another.
	succession   *keeper.Succession
	inherited    *mountRecord
	lastTakeover atomic.Pointer[takeoverRecord]
	upgrading    sync.Mutex
}

// beDaemon readies this process, and returns a context that ends when it is told to stop.
func beDaemon(ctx context.Context) (_ context.Context, stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, stopSignals()...)
	ctx, stop = context.WithCancel(ctx)
	go func() {
		<-signals
		stop()
	}()
	signal.Ignore(unix.SIGPIPE, unix.SIGXFSZ) // the write that causes one fails instead
	fusedev.SpareProcs()
	limitGarbage(100)
	return ctx, stop
}

// run serves a new mount until it is unmounted, or the daemon is told to stop.
func run(ctx context.Context, c Config, join Joiner, launcher parent) error {
	ctx, stop := beDaemon(ctx)
	defer stop()
	if c.Foreground && launcher != 0 {
		go launcher.obey(stop)
	}
	point, err := c.resolve()
	if err != nil {
		return err
	}
	d := &daemon{Config: c, started: time.Now(), point: point, parent: launcher, stop: stop}
	d.memory, d.memoryErr = handover.Create()
	defer d.close()
	if err := d.open(ctx, join); err != nil {
		return point.explain(err)
	}
	if err := d.start(ctx); err != nil {
		return errors.Join(err, d.abandon())
	}
	return d.serve(ctx, d.mounted)
}

// mounted is called once the kernel has agreed to a new mount.
func (d *daemon) mounted() {
	d.log.Info("mounted", "backing", d.Backing, "mountpoint", d.Mountpoint, "system", d.System, "version", cli.Version)
	if !d.Foreground {
		// This must not come before the mount: autofs blocks a look at an automount point unless
		// it comes from the process group that was asked to mount it. It must come before the keeper.
		_, _ = unix.Setsid() // it fails only if done already
	}
	if err := d.keep(); err != nil {
		d.warn(fmt.Sprintf("this mount will not outlive its daemon, and cannot be upgraded: %v; raise the limits of 'ulimit -f', -v and -u, and mount again", err))
	}
	if !d.Foreground {
		dropStderr()
	}
	d.parent.send(readyMessage, "")
}

// open joins the sysplex, and opens the backing directory and the log.
func (d *daemon) open(ctx context.Context, join Joiner) (err error) {
	sharing := store.Options{System: d.System}
	if d.inherited != nil {
		sharing.Inherited = &d.inherited.Store
	}
	// Joining comes first: opening the store clears this system's temporary files.
	if d.Sysplex.Endpoints != nil {
		d.Sysplex.Waiting = func(reason string) { tell(reason); d.parent.send(statusMessage, reason) }
		d.Sysplex.Memory = d.memory
		member, err := join(ctx, d.System, d.Sysplex)
		if err != nil {
			return err
		}
		d.member, sharing.Sysplex, sharing.Table = member, d.Sysplex.Name, member.TableID()
	}
	if err := d.point.uncover(); err != nil {
		return err
	}
	d.store, err = store.Open(d.point.reach(d.Backing), sharing)
	if err == nil {
		d.Log = d.point.reach(d.Log)
		err = d.openState()
	}
	if err != nil && d.point.crashed && d.point.covered == "" && d.attach() == nil {
		d.conn.Close() // which puts a dead mount back
	}
	return err
}

// start mounts and then recovers, so that calls wait for the recovery.
func (d *daemon) start(ctx context.Context) error {
	if err := d.attach(); err != nil {
		return err
	}
	// The daemon applies each caller's umask itself, and keeps no directory busy.
	unix.Umask(0)
	if err := os.Chdir("/"); err != nil {
		return err
	}
	d.warnOfHazards()
	if err := d.recover(ctx); err != nil {
		return err
	}
	if err := d.history.RecordLost(d.System); err != nil {
		d.log.Warn("the history lacks the jobs that the last daemon was running", "error", err)
	}
	return d.mount()
}

// attach mounts the filesystem. Until it is served, the daemon must not look at
// any path under the mount point.
func (d *daemon) attach() (err error) {
	d.conn, d.device, err = d.point.mount(fusedev.Options{
		Source: d.Backing, Subtype: "dsfs", Mountpoint: d.Mountpoint, AllowOther: d.AllowOther, Flags: d.Flags, Memory: d.memory,
	})
	return err
}

// abandon leaves the mount point as a daemon that could not start had found it.
func (d *daemon) abandon() error {
	if d.conn != nil {
		d.conn.Close()
	}
	if d.point.crashed {
		return nil
	}
	return d.point.clear()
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
	served := make(chan error, 1)
	go func() { served <- d.server.Serve(ready) }()
	var err error
	select {
	case err = <-served:
		if err == nil && d.aborted(ctx) {
			err = errAborted
		}
	case <-ctx.Done():
	}
	d.memory.Shared().Stopping.Store(1) // for the successor, if an upgrade is under way
	d.upgrading.Lock()
	d.keeper.Dismiss()
	d.locks.Stop()
	d.jobs.Stop()
	d.undo.Stop()
	d.server.FlushMappings()
	d.server.Settle() // a crashed writer's file is marked at its release
	d.server.EndWrites()
	d.writes.Stop(func() { d.server.SettleFiles(nil) })
	d.conn.Close()
	if err == nil { // a failure leaves the directory covered, as a crash does
		err = d.point.clear()
	}
	if err != nil {
		d.log.Error("stopped", "error", err)
	} else {
		d.log.Info("unmounted", "mountpoint", d.Mountpoint)
	}
	return err
}

// aborted reports whether the connection ended though no one has unmounted.
func (d *daemon) aborted(ctx context.Context) bool {
	for start := time.Now(); ctx.Err() == nil && d.point.has(d.device) && fusedev.Dead(d.Mountpoint); time.Sleep(unmountLag / 50) {
		if time.Since(start) > unmountLag {
			return true
		}
	}
	return false
}
