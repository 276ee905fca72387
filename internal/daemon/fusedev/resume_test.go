package fusedev

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
)

// successorOf returns a Conn that has taken over from one that is left stuck, and what it inherited.
func successorOf(d *fakeDevice, crashed bool) (*fakeDevice, Inheritance) {
	d.t.Helper()
	conn, left, err := Resume(handovertest.Successor(d.t, d.memory), crashed)
	require.NoError(d.t, err)
	d.t.Cleanup(conn.Close)
	return &fakeDevice{Conn: conn, t: d.t, kernel: d.kernel, ended: make(chan error, 1)}, left
}

func TestASuccessorRedoesRequestsInOrderButNotOneThatKills(t *testing.T) {
	d, m := newFakeDevice(t), handovertest.New(t)
	d.memory = m
	m.Save(new(handover.Record), connRecord{d.fd})
	const waiter, large, killer = 4, 6, 8
	handled := make(chan uint64, 9)
	serve := func(d *fakeDevice) {
		d.watching.Store(true) // so that no watchdog takes the lead from the killer
		d.serve(func(h *Header, _ []byte) func() {
			handled <- h.Unique
			if h.Unique == killer {
				select {}
			} else if h.Opcode == OpInit {
				return nil
			}
			return func() { select {} }
		})
	}
	serve(d)
	d.send(OpInit, 2, 0)
	require.EqualValues(t, 2, d.answered())
	require.EqualValues(t, 2, await(t, handled))
	// Each is of another kind, since the lead is given up before a kind that was slow last time.
	d.send(opGetattr, waiter, 0)
	d.send(OpLookup, large, 2*smallRequest)
	d.send(OpSyncfs, killer, 0)

	var left Inheritance
	for _, crashed := range []bool{true, false, true} {
		for _, want := range []uint64{waiter, large, killer} {
			require.Equal(t, want, await(t, handled))
		}
		require.Empty(t, left.Refused)
		d, left = successorOf(d, crashed)
		serve(d)
	}
	require.Len(t, left.Refused, 1)
	assert.EqualValues(t, killer, left.Refused[0].Unique)
	assert.NotEmpty(t, left.Init)
	for reply := d.receive(); native.Uint64(reply[8:]) != killer || int32(native.Uint32(reply[4:])) != -int32(unix.EIO); {
		reply = d.receive() // the others ask whether a request has been answered
	}
}
