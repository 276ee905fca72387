package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/dispose"
	"dsfs/internal/daemon/job"
	"dsfs/internal/daemon/migrate"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/whole"
)

// openJournal opens the journal, and gives it the handlers that its recovery needs.
func (d *daemon) openJournal() {
	log := slog.New(&recoveryHandler{Handler: d.log.Handler(), daemon: d})
	d.journal = txn.Open(d.store, d.versions, log)
	d.journal.Memory = d.memory
	d.writes = whole.Open(d.store, d.journal, log, d.history)
	d.writes.Keeps = d.keeps
	d.dispose = &dispose.Manager{
		Store: d.store, Journal: d.journal, Versions: d.versions, Log: log, Keeps: d.keeps, Recovered: job.RecordRecovery(d.history),
	}
	d.dispose.Attach()
}

// keeps reports whether a rule asks for a dataset's versions.
func (d *daemon) keeps(name string) bool {
	stored, flags := d.rules.Sources()
	return stored.Match(rules.Versions, name) || flags.Match(rules.Versions, name)
}

// A recoveryHandler also gives errors to standard error while the daemon recovers.
// Whoever mounts must hear of a file that could not be restored.
type recoveryHandler struct {
	slog.Handler
	daemon *daemon
}

func (h *recoveryHandler) Handle(ctx context.Context, r slog.Record) error {
	if r.Level >= slog.LevelError && h.daemon.recovering.Load() {
		_ = slog.NewTextHandler(os.Stderr, nil).Handle(ctx, r) // the log has it too
	}
	return h.Handler.Handle(ctx, r)
}

// recover ends the transactions that dead daemons left.
func (d *daemon) recover(ctx context.Context) error {
	d.recovering.Store(!d.logsToStderr())
	defer d.recovering.Store(false)
	if err := migrate.Run(d.store, d.journal, d.versions, d.dispose.Log); err != nil {
		return err
	}
	if d.member != nil {
		return d.member.Start(ctx, d.store, d.journal, d.log)
	}
	if err := d.journal.Recover("", nil); err != nil {
		return fmt.Errorf("recovery: %w", err)
	}
	job.SealSteps(d.store, d.dispose.Log)
	return nil
}

// holdUnrecovered keeps everyone from the datasets that recovery has yet to put back.
func (d *daemon) holdUnrecovered(names []string) (release func()) {
	var claims []enq.Claim
	for _, name := range names {
		claims = d.locks.Claims(claims, d.server.File(name), enq.Exclusive)
	}
	if len(claims) == 0 {
		return func() {}
	}
	hold, err := d.locks.Impose(claims, "recovery, which cannot put it back yet; the daemon's log says why")
	if err != nil {
		d.log.Error("files that could not be put back cannot be held either; check them before you use them", "names", names, "error", err)
		return func() {}
	}
	return hold.Release
}

// recoverDead undoes what the daemon of a dead mount left unfinished, so that no torn file
// is found in the backing directory once the mount has gone. In a sysplex another host does.
func recoverDead(point *mountpoint, backing string) error {
	if backing == point.path {
		if err := point.uncover(); err != nil {
			return err
		}
	}
	state := filepath.Join(point.reach(backing), dataset.StateDir)
	if _, err := os.Lstat(filepath.Join(state, "sysplex")); err == nil || !anyUnfinished(state) {
		return nil
	}
	d := &daemon{Config: Config{Backing: backing, Mountpoint: point.path}, point: point}
	d.System, _ = os.Hostname() // it only labels the history
	defer d.close()
	var err error
	d.store, err = store.Open(point.reach(backing), store.Options{System: d.System})
	if errors.Is(err, store.ErrServed) { // that daemon has recovered it
		return nil
	}
	if err == nil {
		err = d.openState()
	}
	if err == nil {
		err = d.recover(context.Background())
	}
	if err != nil {
		return point.explain(err)
	}
	if held := d.journal.Held(); len(held) > 0 {
		return fmt.Errorf("these could not be put back: %s", strings.Join(abridge(quoted(held)), ", "))
	}
	return nil
}

// anyUnfinished reports whether a lone daemon, of this format or the last, has left anything
// in its journal.
func anyUnfinished(state string) bool {
	for _, dir := range []string{"txn", "journal", "writes"} {
		if entries, _ := os.ReadDir(filepath.Join(state, store.SystemDir(""), dir)); len(entries) > 0 {
			return true
		}
	}
	return false
}

func quoted(names []string) (all []string) {
	for _, name := range names {
		all = append(all, ctl.Quote(name))
	}
	return all
}
