package daemon

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/advice"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/daemon/locks"
)

// observe puts a wait, or what took the place of one, in the history.
func (d *daemon) observe(r locks.Report) {
	w := r.Waiter
	e := history.Entry{
		Kind: history.Kind(r.Event), UID: w.UID, PID: w.PID, Command: w.Command, InJob: w.Job,
		Mode: w.Mode, WaitedSeconds: r.Waited.Round(time.Millisecond).Seconds(), Ended: r.Ended,
	}
	if w.IsDataset() {
		e.Path = w.Name()
	} else {
		e.Enqueue = strings.Join([]string{w.Scope, w.QName, w.RName}, "/")
	}
	if r.Event == locks.EventObserved && w.IsDataset() && w.Mode == enq.Exclusive.String() {
		d.server.Intruded(w.Name())
	}
	if e.Kind == history.KindSelfWait { // a deadlock's evidence names what only root may see
		e.Evidence = r.Evidence
	}
	var remedy string
	for _, row := range r.Blockers {
		conflict := advice.Between(w, row, true, time.Now())
		e.BlockedBy = append(e.BlockedBy, conflict.Holder)
		if remedy == "" {
			remedy = advice.For(conflict).Command("")
		}
	}
	if e.Kind == history.KindObserved || e.Kind == history.KindSelfWait {
		// Entries are alike if one rule would cover them, as it does a database's files.
		d.history.AppendAlike(fmt.Sprintln(e.Kind, e.UID, cmp.Or(remedy, e.Path)), e)
	} else {
		d.history.Append(e)
	}
}

// advise returns the remedy to log with a long wait, if the case has one.
func (d *daemon) advise(waiter, holder ctl.Lock) string {
	return strings.Join(advice.For(advice.Between(waiter, holder, true, time.Now())).Remedies(d.Mountpoint), " | ")
}
