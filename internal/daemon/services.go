package daemon

import (
	"cmp"
	"context"
	"log/slog"
	"path"
	"sync/atomic"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/rules"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/atomicjob"
	"dsfs/internal/daemon/ctlserver"
	"dsfs/internal/daemon/dispose"
	"dsfs/internal/daemon/fs"
	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/job"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/registry"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/undo"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/view"
	"dsfs/internal/daemon/whole"
)

// services are the parts that a daemon puts together on top of its store.
type services struct {
	// memory has the records for a successor. It may be nil.
	memory   *handover.Memory
	log      *slog.Logger
	logQueue logQueue
	// storedLog is the log's name in the store, if it is kept there.
	storedLog string
	history   *history.Log
	activity  *activity.Tracker
	rules     *rules.Keeper
	versions  *versions.Store
	undo      *undo.Service
	journal   *txn.Journal
	writes    *whole.Journal
	dispose   *dispose.Manager
	// recovering is set while errors of recovery go to standard error too.
	recovering atomic.Bool
	// stopChores ends the background work that openState starts, by closing stopping.
	stopChores context.CancelFunc
	stopping   <-chan struct{}
	sight      ctlserver.Sight
	locks      *locks.Service
	jobs       *job.Manager
	conn       *fusedev.Conn
	server     *fs.Server
}

// openState opens the log, the history, the journal of writes and the rules.
// It runs before recovery.
func (d *daemon) openState() (err error) {
	state := store.Private(d.store)
	d.logQueue.out, d.storedLog, err = openLog(d.Config, state, cmp.Or(d.inherited, new(mountRecord)).Log)
	if err != nil {
		return err
	}
	d.log = slog.New(slog.NewTextHandler(&d.logQueue, nil))
	if d.memory != nil {
		d.memory.OnOverflow = func() {
			d.log.Error("a successor's records have no room, so this mount will not outlive its daemon; unmount it and mount it again")
		}
	}
	d.history = history.Open(state, d.System, history.DefaultLimits, d.log)
	d.activity = activity.New(d.history, d.Mountpoint)
	if err := d.activity.Keep(d.memory); err != nil {
		d.log.Warn("the history will lack files that running jobs have used", "error", err)
	}
	d.versions, err = versions.Open(d.store)
	if err != nil && d.inherited != nil {
		d.log.Warn("no version is thinned out while the bounds cannot be read", "error", err)
		d.versions.KeepAll()
		err = nil
	}
	if err != nil {
		return err
	}
	d.versions.Log = d.log
	d.openJournal()
	d.sight.Store = d.store
	var ctx context.Context
	ctx, d.stopChores = context.WithCancel(context.Background())
	d.stopping = ctx.Done()
	go d.versions.Run(ctx.Done())
	return d.loadRules(ctx)
}

func (d *daemon) loadRules(ctx context.Context) (err error) {
	name := path.Join(dataset.StateDir, rules.File)
	opts := rules.Options{
		State: store.Private(d.store), Path: path.Join(d.Backing, name), Settings: d.Settings, Log: d.log,
		Write: func(content []byte) error { return store.WriteFile(d.store, rules.File, content) },
	}
	for _, glob := range d.Exempt {
		opts.Flags = append(opts.Flags, rules.Rule{Kind: rules.Exempt, Glob: glob})
	}
	changed, err := handover.Load[settingsRecord](d.memory)
	if err != nil {
		return err
	}
	var record handover.Record
	for _, r := range changed {
		record, opts.Flags, opts.Settings, opts.InForce = r.Record, r.Value.Flags, r.Value.Settings, rules.NewSet(r.Value.Stored...)
	}
	opts.Changed = func(stored, flags []rules.Rule, settings rules.Settings) {
		d.memory.Save(&record, settingsRecord{stored, flags, settings})
	}
	if d.member != nil {
		opts.Refresh = func() { d.store.Refresh(name) }
	}
	d.rules, err = rules.Load(opts)
	if err == nil && d.member != nil {
		go d.rules.Follow(ctx)
	}
	return err
}

// closeState writes out what openState opened, however far that got.
func (d *daemon) closeState() {
	if d.stopChores != nil {
		d.stopChores()
	}
	d.activity.Close()
	d.history.Close()
	d.logQueue.flush()
}

// mount makes the lock table and the filesystem, on the connection that attach made.
func (d *daemon) mount() error {
	opts := locks.Options{System: d.System, Log: d.log, MaySee: d.sight.Now, MayUse: d.sight.Reach, Observe: d.observe, Advise: d.advise, Memory: d.memory}
	if d.member != nil {
		opts.Table, opts.TokenPrefix, opts.Refresh = d.member, d.member.TokenPrefix(), d.store.Refresh
	}
	d.locks = locks.New(opts)
	var err error
	atomicJobs := new(atomicjob.Estate)
	d.server, err = fs.New(d.conn, d.device, fs.Options{
		Store: d.store, Locks: d.locks, Log: d.log, Shared: d.member != nil,
		NoPassthrough: d.Passthrough == "off", Writes: d.writes, Activity: d.activity, History: d.history, Mountpoint: d.Mountpoint,
		Versions: d.versions, Journal: d.journal, Memory: d.memory, Jobs: atomicJobs,
	})
	if err != nil {
		return err
	}
	d.locks.Attach(d.server)
	d.rules.Attach(d.locks)
	if d.member != nil {
		d.member.OnProbe(d.server.Settle)
	}
	d.store.OnChange(d.server.Change)
	d.undo = &undo.Service{
		Store: d.store, Versions: d.versions, Journal: d.journal, Locks: d.locks, Files: d.server, Around: d.server.Undoing, Log: d.log,
	}
	d.journal.SetHolder(d.holdUnrecovered, d.stopping)
	d.jobs = &job.Manager{
		Locks: d.locks, Store: d.store, Dispose: d.dispose, Versions: d.versions, Files: d.server,
		Log: d.log, History: d.history, Activity: d.activity, RecordRun: d.undo.RecordRun, Memory: d.memory, Atomic: atomicJobs,
	}
	d.server.Attach(d.controlTree())
	return nil
}

// controlTree returns the files of .ctl/.
func (d *daemon) controlTree() vfile.Tree {
	return ctlserver.New(ctlserver.Options{
		Locks: d.locks, Jobs: d.jobs, Store: d.store, Rules: d.rules, History: d.history, Activity: d.activity, Sight: &d.sight,
		Versions: d.versions, Undo: d.undo.Open, Status: d.status, Log: d.storedLog, FlushLog: d.logQueue.flush, Memory: d.memory,
		Views: view.Options{Store: d.store, Locks: d.locks, Files: d.server, Writes: d.writes, Activity: d.activity, Log: d.log, Mountpoint: d.Mountpoint},
		Trees: map[string]vfile.Tree{
			ctl.UpgradeFile: upgradeTree{d},
			"failed":        d.versions.FailedTree(),
			wire.Dir: registry.NewTree(registry.Options{
				Memory: d.memory, Log: d.log, ResumeDir: d.store.ResumeDir, State: store.Private(d.store), UseTemp: d.server.UseTemp,
				History: d.history, JobOf: d.jobs.JobOf, OpenBatch: d.jobs.OpenBatch, CheckHold: d.locks.CheckHold,
				Activity: d.activity, ProcessOf: func(c vfile.Caller) proc.ID { return d.locks.Describe(c).Process() },
			}),
		},
	})
}
