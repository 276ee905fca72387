package ctl_test

import (
	"context"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/ctl/ctltest"
	"dsfs/internal/common/fault"
)

// daemon answers a job's start with some replies, and the rest as a daemon would.
func daemon(t *testing.T, start ...ctl.Reply) *ctl.Mount {
	t.Helper()
	return ctltest.Mount(t, func(m ctl.Message) []ctl.Reply {
		switch {
		case m.Start != nil:
			return start
		case m.Publish != nil:
			return []ctl.Reply{{State: ctl.Done, Notes: []string{string(m.Publish.Name)}}}
		case m.Aside != nil:
			return []ctl.Reply{{State: ctl.Done, Token: "9", Errors: []*fault.Error{nil, fault.From(syscall.ENOSPC)}}}
		case m.End != nil && m.End.Abnormal:
			return []ctl.Reply{{State: ctl.Ended, Undone: []ctl.Undone{{Dataset: "f"}}}}
		case m.End != nil:
			return []ctl.Reply{{State: ctl.Ended}}
		}
		return nil
	})
}

func TestAJobWaitsPublishesAndEnds(t *testing.T) {
	m := daemon(t, ctl.Reply{State: ctl.Waiting, Token: "7"}, ctl.Reply{State: ctl.Granted, Token: "7", Datasets: []ctl.Text{"\xff"}})
	job, err := m.Submit(ctl.JobSpec{})
	require.NoError(t, err)
	assert.True(t, job.Waiting())
	require.NoError(t, job.Wait(t.Context()))
	assert.Equal(t, []ctl.Text{"\xff"}, job.Datasets)

	output, err := ctl.NewPublish(os.Stdin, "out", false)
	require.NoError(t, err)
	require.NoError(t, job.Publish(output))
	assert.Equal(t, []string{"out"}, job.Notes)
	errs, err := job.PublishAside(make([]ctl.Publish, 2))
	require.NoError(t, err)
	require.NoError(t, errs[0])
	require.ErrorIs(t, errs[1], syscall.ENOSPC)
	require.NoError(t, job.End(true))
	assert.Len(t, job.Undone, 1)
}

func TestAWaitThatIsGivenUpCanStillBeWithdrawn(t *testing.T) {
	job, err := daemon(t, ctl.Reply{State: ctl.Waiting}).Submit(ctl.JobSpec{})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, job.Wait(ctx), context.Canceled)
	require.NoError(t, job.EndUnstarted())
}

func TestARefusalKeepsItsErrno(t *testing.T) {
	_, err := daemon(t, ctl.Reply{State: ctl.Failed, Error: fault.From(syscall.EAGAIN)}).Submit(ctl.JobSpec{})
	require.ErrorIs(t, err, syscall.EAGAIN)
}

func TestAGuardHearsOfLostHolds(t *testing.T) {
	m := daemon(t, ctl.Reply{State: ctl.Granted}, ctl.Reply{State: ctl.Lost, Error: fault.From(syscall.EIO)})
	job, err := m.Submit(ctl.JobSpec{})
	require.NoError(t, err)
	guarded, stop := job.Guard(t.Context())
	<-guarded.Done()
	assert.True(t, stop())
	require.ErrorIs(t, job.End(true), syscall.EIO)
}

func TestNewestAsksPastWhatTheJobHasFixed(t *testing.T) {
	m := ctltest.Mount(t, func(m ctl.Message) []ctl.Reply {
		name := map[bool]ctl.Text{false: "fixed", true: "latest"}[m.Start.Latest]
		return []ctl.Reply{{State: ctl.Done, Datasets: []ctl.Text{name}}}
	})
	fixed, err := m.Generation(ctl.Ref{Dataset: "g", Generation: new(0)})
	require.NoError(t, err)
	latest, err := m.Newest("g")
	require.NoError(t, err)
	assert.Equal(t, []string{"fixed", "latest"}, []string{fixed, latest})
}
