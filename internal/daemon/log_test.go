package daemon

import (
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStuckLogDropsLinesAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unread, out := io.Pipe()
		q, line := &logQueue{out: out}, strings.Repeat("x", 1023)+"\n"
		const lines = 3 * maxQueuedLog / 1024
		for range lines {
			fmt.Fprint(q, line)
			synctest.Wait()
		}
		q.flush() // gives up
		go func() {
			q.flush()
			_ = out.Close()
		}()
		text, err := io.ReadAll(unread)
		require.NoError(t, err)
		kept := strings.Count(string(text), line)
		assert.InDelta(t, maxQueuedLog/1024, kept, 2)
		assert.Regexp(t, fmt.Sprintf("lines_dropped=%d\n$", lines-kept), string(text[kept*len(line):]))
	})
}

func TestStoredLogKeepsTheLatestWithinItsLimit(t *testing.T) {
	state, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	defer state.Close()
	l := &rotatingLog{state: state, name: "log", limit: 8}
	require.NoError(t, l.open())
	t.Cleanup(func() { require.NoError(t, debug.SetCrashOutput(nil, debug.CrashOptions{})) })
	for i := range 7 {
		fmt.Fprintf(l, "%03d\n", i)
	}
	for name, want := range map[string]string{"oldlog": "004\n005\n", "log": "006\n"} {
		text, err := state.ReadFile(name)
		require.NoError(t, err)
		assert.Equal(t, want, string(text))
	}
}
