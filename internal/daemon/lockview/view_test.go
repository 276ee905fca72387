package lockview

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/waitgraph"
)

const shr, old = enq.Shared, enq.Exclusive

// A fixture is a table whose requests are all of user 7. Others may see only "public".
type fixture struct {
	Table
	t        *testing.T
	unjudged enq.Token
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{t: t}
	f.Manager, f.Inspector = new(enq.Manager), &proc.Inspector{Device: func() uint64 { return 0 }}
	f.Graph = waitgraph.New(f.Inspector, f.Manager)
	f.Prepare = func() func(enq.Token) bool { return func(t enq.Token) bool { return t != f.unjudged } }
	f.MaySee = func(vfile.Caller) func(string) bool { return func(name string) bool { return name == "public" } }
	return f
}

func (f *fixture) root() *View { return f.View(vfile.Caller{}) }

func claim(name string, mode enq.Mode) enq.Claim {
	return enq.Claim{Resource: enq.Resource{QName: enq.DatasetQName, RName: name}, Mode: mode}
}

// ask submits a request whose token is also its program's name.
func (f *fixture) ask(token enq.Token, pins enq.Token, claims ...enq.Claim) *enq.Enqueue {
	f.t.Helper()
	r := enq.Request{Token: token, Claims: claims, Owner: enq.Owner{PID: 1, UID: 7, Command: "/bin/" + string(token) + " secret"}}
	if pins != "" {
		r.Pins = []enq.Pin{{Hold: pins, Certain: true}}
	}
	e, err := f.Manager.Submit(r)
	require.NoError(f.t, err)
	return e
}

func TestStrangerSeesNeitherArgumentsNorHiddenNames(t *testing.T) {
	f := newFixture(t)
	f.ask("cp", "", claim("public", shr), claim("salaries", old))
	rows := f.View(vfile.Caller{UID: 8}).Locks()
	assert.Equal(t, []string{"cp", "public", ctl.HiddenName}, []string{rows[0].Command, rows[0].RName, rows[1].RName})
	own := f.View(vfile.Caller{UID: 7}).Locks()[1]
	assert.Equal(t, []string{"/bin/cp secret", "salaries"}, []string{own.Command, own.RName})
}

func TestClaimOnAnInodeIsShownAsItsName(t *testing.T) {
	f := newFixture(t)
	inode := func(label string) enq.Claim {
		return enq.Claim{Resource: enq.Resource{QName: InodeQName, RName: "5"}, Mode: old, Label: label}
	}
	f.ask("holder", "", inode("gone"))
	f.ask("waiter", "", claim("link", old), inode("link"))
	rows := f.root().Locks()
	require.Len(t, rows, 2)
	assert.Equal(t, "gone (deleted)", rows[0].RName)
	assert.Equal(t, []string{"holder"}, rows[1].BlockedBy)
}

func TestRequestThatIsYetToBeJudgedIsLeftOut(t *testing.T) {
	f := newFixture(t)
	f.ask("holder", "", claim("f", old))
	f.unjudged = f.ask("early", "", claim("f", old)).Token()
	f.ask("late", "", claim("f", old))
	rows := f.root().Locks()
	require.Len(t, rows, 2)
	assert.Equal(t, []string{"holder"}, rows[1].BlockedBy)
}

func TestContentionLeadsToTheRootBlocker(t *testing.T) {
	f := newFixture(t)
	f.ask("root", "", claim("rates", old))
	f.ask("post", "", claim("ledger", old))
	f.ask("post2", "post", claim("rates", shr))
	f.ask("cat", "", claim("ledger", shr))
	f.ask("idle", "", claim("quiet", shr))
	entries := f.root().Contention()
	require.Len(t, entries, 2)
	assert.Equal(t, "post", entries[1].Holders[0].Token)
	assert.Equal(t, []string{"post", "post2", "root"}, entries[1].Waiters[0].Chain)
	assert.Equal(t, "root", entries[1].Waiters[0].RootBlocker)
}

func TestDeadlockIsDescribedWithItsRemedy(t *testing.T) {
	f := newFixture(t)
	f.ask("a", "", claim("f", old))
	f.ask("b", "", claim("g", old))
	f.ask("a2", "a", claim("g", shr))
	cycle := f.ask("b2", "b", claim("f", shr)).Deadlock()
	description, prevention := f.root().Deadlock(*cycle)
	assert.Regexp(t, `b2.* waits for f, held OLD by .*/a .*; .*a2.* waits for g, held OLD by .*/b `, description)
	assert.Equal(t, DeclareRemedy, prevention)
	entry := f.root().Contention()[0]
	assert.Contains(t, entry.Cycles[0].Remedy, "dsfs cancel b2")
	assert.Empty(t, entry.Waiters[0].RootBlocker)
}

func TestObstacleNamesTheHoldAtTheHeadOfTheQueue(t *testing.T) {
	f := newFixture(t)
	f.ask("reader", "", claim("d/a", shr))
	f.ask("job", "", claim("d", old))
	f.ask("cat", "", claim("d/b", shr))
	assert.Regexp(t, `^d/b is busy: wanted OLD through d first by .*job.*, which waits for d, held SHR through d/a by .*reader`, f.root().Obstacle("cat", "is busy"))
	waiter, blockers, ok := f.root().Wait("cat", 8)
	require.True(t, ok)
	assert.Equal(t, []string{ctl.StateWait, "job"}, []string{waiter.State, blockers[0].Token})
	_, _, ok = f.root().Wait("gone", 8)
	assert.False(t, ok)
}

func TestOwnerIsDescribedFromProc(t *testing.T) {
	f := newFixture(t)
	f.Describe = new(proc.Threads).Describe
	f.Graph.Add(&waitgraph.Request{Token: "1", Named: true})
	owner := f.root().Owner("1", enq.Owner{TID: os.Getpid()})
	assert.Equal(t, os.Getpid(), owner.PID)
	assert.Contains(t, owner.commandLine, "lockview.test")
	assert.True(t, owner.declared)
}

func TestSlowSubscriberIsToldWhatItMissed(t *testing.T) {
	var events Events
	sub := events.Subscribe()
	for range backlog + 3 {
		events.Publish(Notice{Event: "grant", Rows: []enq.Row{{Claim: claim("public", shr)}}})
	}
	<-sub.Ready
	notices := sub.Take()
	require.Len(t, notices, backlog+1)
	assert.Equal(t, 3, notices[backlog].Dropped)
	assert.Equal(t, "public", newFixture(t).root().Notice(notices[0])[0].RName)
	sub.Close()
	assert.False(t, events.Wanted())
}

func TestHistogramIsCumulative(t *testing.T) {
	var m Metrics
	m.AddWait(time.Second / 2)
	m.AddWait(2 * time.Hour)
	for _, line := range []string{`_bucket{le="0.1"} 0`, `_bucket{le="3600"} 1`, `_bucket{le="+Inf"} 2`, `_sum 7200.5`} {
		assert.Contains(t, string(m.Text()), "dsfs_wait_seconds"+line+"\n")
	}
}
