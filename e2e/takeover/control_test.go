package takeover_test

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestControlFilesStayOpen(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`printf 'ab  cd  ' >fixed; echo peeked >log; dsfs alloc --recfm fb --lrecl 4 fixed`).OK()
	files := map[string]*os.File{}
	for _, name := range []string{"status", "peek/log", "text/fixed", "enq/system/Q/r", "events"} {
		file, err := os.Open(m.Path(".ctl/" + name))
		require.NoError(t, err)
		defer file.Close()
		files[name] = file
	}
	events := json.NewDecoder(bufio.NewReader(files["events"]))
	next := func() string {
		var e struct{ Event, RName string }
		require.NoError(t, rig.Go(t, func() error { return events.Decode(&e) })())
		return e.Event + " " + e.RName
	}
	waiter := m.QueueSh(`exec 3>.ctl/enq/system/Q/r`)
	require.Equal(t, "wait r", next())
	require.NoError(t, os.Remove(m.Backing+"/log"))

	m.BothWays()
	for name, want := range map[string]string{"status": "takeovers: 0\n", "peek/log": "peeked\n", "text/fixed": "ab\ncd\n"} {
		text, err := io.ReadAll(files[name])
		require.NoError(t, err)
		assert.Contains(t, string(text), want)
	}
	m.AwaitHolders("fixed", 1)
	m.AwaitWaiters("r", 1)
	require.NoError(t, files["enq/system/Q/r"].Close())
	waiter.Wait().OK()
	assert.ElementsMatch(t, []string{"release r", "grant r", "release r"}, []string{next(), next(), next()})
}
