package daemon

import (
	"context"

	"dsfs/internal/daemon/store"
)

// resumeWork restores the transactions and the jobs. The lock table is back, and the open files are not.
func (d *daemon) resumeWork() error {
	if err := d.journal.Inherit(); err != nil {
		return err
	}
	return d.jobs.Resume()
}

// recoverRest ends the transactions that no job and no open file has taken up.
func (d *daemon) recoverRest(context.Context) error {
	if d.member != nil {
		d.member.Continue()
		return nil
	}
	return d.journal.Recover(store.System(d.store), nil)
}
