package enq_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/enq"
)

func claimsOn(mode enq.Mode, names ...string) (claims []enq.Claim) {
	for _, name := range names {
		claims = append(claims, enq.Claim{Resource: enq.Resource{QName: enq.DatasetQName, RName: name}, Mode: mode})
	}
	return claims
}

func TestAnExtendedHoldExcludesAsIfItHadAskedForAll(t *testing.T) {
	var m enq.Manager
	job, err := m.TryObtain(enq.Request{})
	require.NoError(t, err)
	for i := range 10 {
		require.NoError(t, job.Extend(claimsOn(enq.Shared, "in/"+strconv.Itoa(i))))
	}
	before := m.Snapshot()
	raised := claimsOn(enq.Exclusive, "in/3")
	raised[0].Label = "changed"
	require.NoError(t, job.Extend(raised))

	require.Equal(t, 10, job.Size())
	require.Equal(t, enq.Shared, before.Rows[3].Mode, "a snapshot does not change")
	require.Equal(t, raised, job.Over(claimsOn(enq.Shared, "in/3/x")[0].Resource))
	require.NoError(t, m.Test(enq.Request{Claims: claimsOn(enq.Shared, "in/2")}))
	require.ErrorIs(t, m.Test(enq.Request{Claims: claimsOn(enq.Shared, "in/3")}), enq.ErrBusy)
	require.ErrorIs(t, m.Test(enq.Request{Claims: claimsOn(enq.Shared, "in")}), enq.ErrBusy)
	require.True(t, job.Overlaps(claimsOn(enq.Shared, ".")))
	require.False(t, job.Overlaps(claimsOn(enq.Exclusive, "in/other")))
	require.Equal(t, []*enq.Enqueue{job}, m.Writers(raised[0].Resource, false))
	require.Equal(t, []*enq.Enqueue{job}, m.Writers(claimsOn(enq.Shared, "in")[0].Resource, true))

	job.Release()
	require.NoError(t, m.Test(enq.Request{Claims: claimsOn(enq.Exclusive, ".")}))
	require.ErrorIs(t, job.Extend(raised), enq.ErrReleased)
}

func TestExtendingAHoldCanCloseACycle(t *testing.T) {
	var m enq.Manager
	submit := func(name string, pins ...*enq.Enqueue) *enq.Enqueue {
		r := enq.Request{Claims: claimsOn(enq.Exclusive, name)}
		for _, hold := range pins {
			r.Pins = append(r.Pins, enq.Pin{Hold: hold.Token(), Certain: true})
		}
		e, err := m.Submit(r)
		require.NoError(t, err)
		return e
	}
	first, second, open := submit("a"), submit("b"), submit("c")
	ofFirst := submit("b", first)
	submit("c", second)
	require.Nil(t, ofFirst.Deadlock())

	require.NoError(t, first.Extend(open.Claims()))
	require.NotNil(t, ofFirst.Deadlock())
}
