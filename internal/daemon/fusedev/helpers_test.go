package fusedev

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// Each request is too quick for a change of leader, so only a helper can run beside another.
func TestQueuedRequestsOfSeveralThreadsAreServedAtOnce(t *testing.T) {
	d := newFakeDevice(t)
	d.seats = make([]seat, 3)
	var helped atomic.Bool
	const requests = 64
	for unique := range uint32(requests) {
		d.sendFrom(1+unique%4, opGetattr, uint64(unique), 0)
	}
	d.serve(func(*Header, []byte) func() {
		helped.CompareAndSwap(false, d.helped())
		return nil
	})
	answered := map[uint64]bool{}
	for range requests {
		answered[d.answered()] = true
	}
	assert.Len(t, answered, requests)
	assert.True(t, helped.Load())
	assert.Eventually(t, d.Idle, patience, time.Millisecond)
}

func TestOneThreadGetsNoHelper(t *testing.T) {
	d := newFakeDevice(t)
	d.seats, d.lastThread = make([]seat, 3), 1
	const pairs = 32
	for unique := range uint64(pairs) {
		d.sendFrom(0, OpRelease, 2*unique, 8)
		d.sendFrom(1, opGetattr, 2*unique+1, 0)
	}
	d.serve(func(*Header, []byte) func() {
		assert.False(t, d.helped())
		return nil
	})
	for range 2 * pairs {
		d.answered()
	}
}

func TestARequestFollowsItsOwnThreadsCloseOnly(t *testing.T) {
	d := newFakeDevice(t)
	d.handler = handlerFunc(nil)
	take := func(thread, opcode uint32) taken {
		d.sendFrom(thread, opcode, 1, 8)
		got, errno := d.take(make([]byte, smallRequest))
		assert.Zero(t, errno)
		return got
	}
	closed := take(0, OpRelease).closing
	assert.Nil(t, take(2, opGetattr).after)
	assert.Same(t, closed, take(1, opGetattr).after)

	start := time.Now()
	d.awaitClose(closed)
	assert.GreaterOrEqual(t, time.Since(start), watchdogTick, "it waits, but not for ever")
}

func TestAHelperThatBlocksLosesItsSeat(t *testing.T) {
	d, begun, unblock := newFakeDevice(t), make(chan struct{}), make(chan struct{})
	defer close(unblock)
	d.seats = make([]seat, 1)
	d.handler = handlerFunc(func(h *Header, _ []byte) func() {
		if h.Unique == 1 {
			close(begun)
			<-unblock
		}
		return nil
	})
	d.send(opGetattr, 1, 0)
	d.recruit()
	await(t, begun)
	d.send(opGetattr, 2, 0)
	assert.Eventually(t, func() bool { return !d.helped() }, patience, time.Millisecond)
	d.recruit()
	assert.EqualValues(t, 2, d.answered())
}

// blockingCloses is a handler that says that each RELEASE will block.
type blockingCloses struct{ handlerFunc }

func (blockingCloses) Closing([]byte) (uint32, bool) { return 1, true }

func TestACloseThatBlocksIsServedAsideAndStillSettled(t *testing.T) {
	d, unblock, settled := newFakeDevice(t), make(chan struct{}), make(chan struct{})
	d.handler = blockingCloses{func(*Header, []byte) func() {
		<-unblock
		return nil
	}}
	d.send(OpRelease, 1, 0)
	box := d.getInbox()
	got, errno := d.take(box.bytes)
	assert.Zero(t, errno)
	assert.Nil(t, d.accept(got, &box))

	go func() {
		d.Settle(func(*Header) time.Duration { return patience })
		close(settled)
	}()
	select {
	case <-settled:
		t.Error("Settle did not wait for the close")
	case <-time.After(10 * time.Millisecond):
	}
	close(unblock)
	await(t, settled)
	assert.EqualValues(t, 1, d.answered())
}
