package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/keeper"
	"dsfs/internal/daemon/store"
)

// A mountRecord is what a successor needs in order to be the same mount.
type mountRecord struct {
	Config  Config
	Started time.Time
	Device  uint64
	// Devices is as in mountpoint.
	Devices []uint64
	Store   store.Claim
	// These are descriptors, or 0: the launcher's socket, the covered directory, and the log of --log.
	Parent, Covered, Log int
}

func (mountRecord) RecordKind() handover.Kind { return "mont" }

// A settingsRecord has the rules and settings in force.
type settingsRecord struct {
	Stored, Flags []rules.Rule
	Settings      rules.Settings
}

func (settingsRecord) RecordKind() handover.Kind { return "sett" }

// A takeoverRecord tells of the latest takeover.
type takeoverRecord struct {
	Time  time.Time
	Cause string
}

func (takeoverRecord) RecordKind() handover.Kind { return "last" }

// Summoned reports whether a keeper has run this program, which must then call Succeed and nothing else.
func Summoned() bool { return keeper.Summoned() }

// Succeed takes over a mount whose daemon has ended, and serves it. It returns the exit status.
func Succeed(ctx context.Context, join Joiner) int {
	ctx, stop := beDaemon(ctx)
	defer stop()
	s, err := keeper.Succeed()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return cli.StatusFailed
	} else if s == nil {
		return 0
	}
	d := &daemon{succession: s, keeper: s.Keeper, stop: stop}
	d.memory = s.Memory
	if err := d.takeOver(ctx, join); err != nil {
		// The mount stays as it is, and the keeper tries again with the last binary that served it.
		d.memory.Save(new(handover.Record), failureRecord{err.Error()})
		if d.log != nil {
			d.log.Error("this daemon cannot take over", "version", cli.Version, "error", err)
			d.logQueue.flush()
		}
		tell("cannot take over: " + err.Error())
		return cli.StatusFailed
	}
	if d.memory.Shared().Stopping.Load() != 0 {
		stop()
	}
	err = d.serve(ctx, d.tookOver)
	d.close()
	return d.parent.end(err)
}

// A failureRecord says why a daemon could not take over.
type failureRecord struct{ Cause string }

func (failureRecord) RecordKind() handover.Kind { return "fail" }

// takeOver rebuilds the last daemon's state from its records.
func (d *daemon) takeOver(ctx context.Context, join Joiner) error {
	if err := d.inheritMount(); err != nil {
		return err
	}
	if err := d.open(ctx, join); err != nil {
		return err
	}
	d.keeper.SetLog(d.log)
	var left fusedev.Inheritance
	var err error
	d.conn, left, err = fusedev.Resume(d.memory, d.succession.Crashed)
	if err != nil {
		return err
	}
	for _, h := range left.Refused {
		d.log.Error("a request was being handled each time that the daemon died, so it fails with EIO", "opcode", h.Opcode, "thread", h.TID, "uid", h.UID)
	}
	if d.member != nil {
		d.member.Resume(ctx, d.store, d.journal, d.log)
	}
	if err := d.mount(); err != nil {
		return err
	}
	if err := d.locks.Inherit(); err != nil {
		return err
	}
	if err := d.resumeWork(); err != nil {
		return err
	}
	return d.server.Resume(left, func() error { return d.recoverRest(ctx) })
}

func (d *daemon) inheritMount() error {
	records, err := handover.Load[mountRecord](d.memory)
	if err != nil || len(records) != 1 {
		return errors.Join(errors.New("the last daemon left no record of the mount"), err)
	}
	r := records[0].Value
	d.Config, d.started, d.device, d.parent, d.inherited = r.Config, r.Started, r.Device, parent(r.Parent), &r
	d.point = &mountpoint{path: r.Config.Mountpoint, devices: r.Devices}
	d.memory.Claim(slices.Concat(r.Store.Locks, []int{r.Store.Root, r.Parent, r.Covered, r.Log})...)
	if d.parent != 0 {
		go d.parent.obey(d.stop)
	}
	failures, err := handover.Load[failureRecord](d.memory)
	for _, f := range failures {
		d.succession.Refusal = errors.New(f.Value.Cause)
		d.memory.Delete(&f.Record)
	}
	return err
}

// keep gives a new mount its keeper.
func (d *daemon) keep() (err error) {
	if d.memory == nil {
		return d.memoryErr
	}
	if !d.upgrading.TryLock() { // it is stopping already, and a keeper would bring it back
		return nil
	}
	defer d.upgrading.Unlock()
	r := mountRecord{Config: d.Config, Started: d.started, Device: d.device, Devices: d.point.devices, Store: d.store.Claim(), Covered: d.point.coveredFD}
	if d.Foreground {
		r.Parent = int(d.parent)
	}
	if file, ok := d.logQueue.out.(*os.File); ok && d.Log != "" {
		r.Log = int(file.Fd())
	}
	d.memory.Save(new(handover.Record), r)
	d.keeper, err = keeper.Start(d.memory)
	d.keeper.SetLog(d.log)
	return err
}

// tookOver is called once all that the last daemon left has been taken up.
func (d *daemon) tookOver() {
	d.jobs.Proceed()
	s, cause := d.succession, "upgrade"
	switch {
	case s.Refusal != nil:
		cause = "failed upgrade"
		d.log.Info("the new binary has not taken over, so the old one goes on", "cause", s.Refusal)
	case s.Crashed:
		cause = "crash"
	}
	if err := s.Complete(); err != nil {
		d.log.Warn("after a crash, the last binary will be run and not this one", "error", err)
	}
	last, _ := handover.Load[takeoverRecord](d.memory) // it is only for show
	var changes []handover.Change
	for _, r := range last {
		changes = append(changes, handover.Remove(&r.Record))
	}
	r := takeoverRecord{time.Now(), cause}
	d.memory.Commit(append(changes, handover.Put(new(handover.Record), r))...)
	d.lastTakeover.Store(&r)
	d.log.Info("took over", "cause", cause, "pid", os.Getpid(), "version", cli.Version)
	if kinds := d.memory.Unloaded(); len(kinds) > 0 {
		d.log.Warn("the last daemon left records that this one does not know", "kinds", kinds)
	}
}

// takeoverStatus returns the lines of .ctl/status that are about the keeper.
func (d *daemon) takeoverStatus() [][2]string {
	shared := d.memory.Shared()
	lines := [][2]string{
		{"keeper_pid", strconv.Itoa(d.keeper.PID())},
		{"takeovers", strconv.FormatInt(shared.Takeovers.Load(), 10)},
		{"upgrades", strconv.FormatInt(shared.Upgrades.Load(), 10)},
	}
	if last := d.lastTakeover.Load(); last != nil {
		lines = append(lines, [2]string{"last_takeover", last.Time.UTC().Format(time.RFC3339) + " " + last.Cause})
	}
	return lines
}
