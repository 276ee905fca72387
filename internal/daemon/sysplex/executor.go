package sysplex

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"dsfs/enq"
	"dsfs/internal/daemon/sysplex/replica"
	"dsfs/internal/daemon/txn"
)

// recoveryPause is the time between attempts at jobs that could not be completed.
const recoveryPause = 500 * time.Millisecond

// An executor completes the jobs of dead systems, and then frees their datasets.
type executor struct {
	*session
	// inherited is set until what this system did under its last lease is recovered.
	inherited bool
	// failures has the last of each recovery, so that it is logged once.
	failures map[string]error
	// gone has when each system that holds datasets was first seen without a member key.
	gone map[string]time.Time
}

// execute runs until the lease is lost. It calls ready once every dataset that
// awaits a disposition is held in the table. inherited is as in executor.
func (s *session) execute(inherited bool, ready func()) {
	x := executor{session: s, inherited: inherited, failures: map[string]error{}, gone: map[string]time.Time{}}
	var deadline time.Time
	for s.lease.Err() == nil {
		var retry <-chan time.Time
		safe, done := x.sweep()
		if safe {
			ready()
		}
		// A system that died while recovering this one is gone within a lease.
		if deadline.IsZero() {
			deadline = time.Now().Add(2*s.lease.ttl + expiryLag)
		} else if x.inherited && time.Now().After(deadline) {
			s.lease.lose(x.failures[s.config.System])
		}
		if !done {
			retry = time.After(recoveryPause)
		}
		select {
		case <-retry:
		case <-s.changed:
		case <-s.lease.Done():
		}
	}
}

// sweep tries once to recover each dead system. It is safe to grant requests once
// every unfinished job has holds in the table. It is done once none is left.
func (x *executor) sweep() (safe, done bool) {
	// A journal has no holds behind it if it is older than the table.
	journalled, err := x.backing.Unfinished()
	if err != nil {
		x.note("", err)
	}
	x.mu.Lock()
	holding, members := x.replica.Systems(), maps.Clone(x.members)
	x.mu.Unlock()

	for system, holder := range members {
		x.margins[system] = cmp.Or(holder.Margin, x.margins[system])
	}
	maps.DeleteFunc(x.gone, func(system string, _ time.Time) bool {
		_, present := members[system]
		return present || !holding[system]
	})
	systems := slices.Concat(journalled, slices.Collect(maps.Keys(holding)), slices.Collect(maps.Keys(members)))
	slices.Sort(systems)
	safe, done = true, err == nil
	for _, system := range slices.Compact(systems) {
		recovered := true
		switch holder, present := members[system]; {
		case system == x.config.System:
			x.inherited = x.inherited && !x.recoverSystem(system)
			recovered = !x.inherited
			safe = safe && recovered
		case system == "": // a job from before the sysplex, which any recovery completes
			recovered = false // another host may be completing it, so look again
		case !present && holding[system] && !x.hasHadItsMargin(system):
			recovered = false
		case !present || holder.lease == x.lease.id:
			recovered = x.recoverOther(system)
		case !holder.Ready: // another host or the system's new daemon is recovering it
			recovered = false
		}
		safe = safe && (recovered || holding[system] || !slices.Contains(journalled, system))
		done = done && recovered
	}
	return safe, done
}

// hasHadItsMargin reports whether a system that lost its member key has had time
// to learn of that and stop. Its lease need not have run out: a leader of etcd
// that was stalled can wake and revoke leases that its successor has renewed.
func (x *executor) hasHadItsMargin(system string) bool {
	if x.gone[system].IsZero() {
		x.gone[system] = time.Now()
	}
	return time.Since(x.gone[system]) >= cmp.Or(x.margins[system], x.lease.margin())
}

// recoverOther recovers another system, unless its name has been claimed meanwhile.
// It owns the member key while it works. Otherwise the system's next daemon could
// start jobs, and this host would take them for those of the dead one.
func (x *executor) recoverOther(system string) bool {
	holder, _, err := x.claimName(system, membership{Executor: x.config.System})
	if err != nil || holder.lease != x.lease.id || !x.recoverSystem(system) {
		return false
	}
	x.log.Info("released the enqueues of a dead system", "system", system)
	return x.releaseName(system)
}

// releaseName deletes the member key of a system that this host has recovered. That must not
// land late, while this daemon's successor relies on the key. So it is conditional on this
// system's own key, which a successor changes. After any change there is another sweep.
func (x *executor) releaseName(system string) bool {
	x.mu.Lock()
	unchanged := clientv3.Compare(clientv3.ModRevision(x.keys.member(x.config.System)), "=", x.members[x.config.System].revision)
	x.mu.Unlock()
	var reply *clientv3.TxnResponse
	err := x.call(func(ctx context.Context) (err error) {
		reply, err = x.etcd.Txn(ctx).If(x.ownsMembership(system), unchanged).Then(clientv3.OpDelete(x.keys.member(system))).Commit()
		return err
	})
	return err == nil && (!reply.Succeeded || x.await(&x.applied, reply.Header.Revision) == nil)
}

// recoverSystem completes the jobs of a system whose member key this host owns,
// and removes its requests from the table.
func (x *executor) recoverSystem(system string) bool {
	if x.lease.Err() != nil {
		return false
	}
	err := x.backing.Recover(system, x.lease.Err)
	x.note(system, err)
	if errors.Is(err, txn.ErrUnfinished) {
		return false
	}
	return x.send(replica.NewOp(replica.Purge, enq.Request{Owner: enq.Owner{System: system}})) == nil
}

func (x *executor) note(system string, err error) {
	if err == nil {
		delete(x.failures, system)
	} else if last := x.failures[system]; last == nil || last.Error() != err.Error() {
		x.failures[system] = err
		x.log.Warn("recovery of a dead system's jobs", "system", system, "error", err)
	}
}
