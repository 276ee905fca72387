package registry

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/vfile"
)

func TestSharesArePrivateAndExpire(t *testing.T) {
	root, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	defer root.Close()
	ask := func(uid uint32, request wire.StateRequest) (string, error) {
		request.Share = "s"
		reply, err := newStateFile(&registry{Options: Options{State: root, CheckHold: func(string) error { return nil }}}, vfile.Caller{UID: uid}, nil).answer(request)
		return reply.Value, err
	}
	must := func(uid uint32, request wire.StateRequest) string {
		value, err := ask(uid, request)
		require.NoError(t, err)
		return value
	}
	assert.Equal(t, "first", must(1, wire.StateRequest{Op: wire.JoinShare, Value: "first"}))
	assert.Equal(t, "first", must(1, wire.StateRequest{Op: wire.JoinShare, Value: "second"}))
	assert.Equal(t, "other", must(2, wire.StateRequest{Op: wire.JoinShare, Value: "other"}))
	get := wire.StateRequest{Op: wire.GetRecord, Key: "ab"}
	for _, value := range []string{"old", "new"} {
		must(1, wire.StateRequest{Op: wire.PutRecord, Key: "ab", Value: value})
		assert.Equal(t, value, must(1, get))
	}
	assert.Empty(t, must(2, get))
	_, err = ask(2, wire.StateRequest{Op: wire.GetRecord, Key: "../../1/s/ab"})
	require.ErrorIs(t, err, syscall.EINVAL)

	require.NoError(t, root.Chtimes("shares/1/s", time.Time{}, time.Now().Add(-shareLife)))
	expireAll(root, sharesDir, shareLife)
	assert.Empty(t, must(1, get))
	assert.Equal(t, "other", must(2, wire.StateRequest{Op: wire.JoinShare, Value: "x"}))
}
