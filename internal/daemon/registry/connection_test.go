package registry

import (
	"bufio"
	"bytes"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/vfile"
)

// patientCall is a call that no signal interrupts.
type patientCall struct{}

func (patientCall) Caller() vfile.Caller            { return vfile.Caller{} }
func (patientCall) Wait(done <-chan struct{}) error { <-done; return nil }

func dial(t *testing.T, r *registry, hello wire.Hello) *socket {
	t.Helper()
	s := newSocket(r, vfile.Caller{}, nil)
	require.NoError(t, s.Write(patientCall{}, jsonl.Line(hello)))
	return s
}

func welcomeOf(t *testing.T, s *socket) wire.Welcome {
	t.Helper()
	buf := make([]byte, 4096)
	n, err := s.Read(patientCall{}, buf, 0)
	require.NoError(t, err)
	welcome, err := jsonl.Read[wire.Welcome](bufio.NewReader(bytes.NewReader(buf[:n])))
	require.NoError(t, err)
	return welcome
}

// silentRunner registers a queue whose runner accepts no one.
func silentRunner(t *testing.T) (*registry, *queue) {
	t.Helper()
	r := NewTree(Options{}).(*registry)
	dial(t, r, wire.Hello{Verb: wire.Register, Queue: "q"})
	return r, r.queues["q"]
}

var useQueue = wire.Hello{Verb: wire.Use, Queue: "q"}

func TestUnacceptedConnectionsAreBounded(t *testing.T) {
	r, q := silentRunner(t)
	var clients []*socket
	for range maxCalls {
		clients = append(clients, dial(t, r, useQueue))
	}
	require.ErrorIs(t, clients[0].Write(patientCall{}, []byte("data")), syscall.EAGAIN, "they hold no data")
	require.ErrorContains(t, welcomeOf(t, dial(t, r, useQueue)).Error, "not answering")

	for _, client := range clients {
		client.Close()
	}
	for range 100_000 {
		dial(t, r, useQueue).Close()
	}
	assert.Empty(t, q.calls)
	assert.Less(t, q.signals.size, pipeSize+100)
}

func TestAClientIsWelcomedWhenItIsAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := silentRunner(t)
		client, began := dial(t, r, useQueue), time.Now()
		time.AfterFunc(time.Hour, func() { dial(t, r, wire.Hello{Verb: wire.Accept, Queue: "q", Call: 1}) })
		require.Nil(t, welcomeOf(t, client).Error)
		assert.Equal(t, time.Hour, time.Since(began))
		assert.NoError(t, client.Write(patientCall{}, []byte("data")))
	})
}

func TestAskingASilentRunnerForItsStatusLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, q := silentRunner(t)
		began := time.Now()
		file, err := r.status(patientCall{}, q, false)
		require.NoError(t, err)
		assert.Contains(t, string(file), "state: silent")
		assert.Equal(t, answerTimeout, time.Since(began))
		assert.Empty(t, q.calls)
	})
}
