package mapper

import (
	"context"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/wire"
)

func TestAWildcardSkipsNamesInTransit(t *testing.T) {
	for _, name := range []string{".a.csv.Xk3", "a.csv.filepart", "a.PART", "a.crdownload", "a.csv~", "a._COPYING_"} {
		assert.True(t, inTransit(name, "*"), name)
	}
	for name, part := range map[string]string{"a.csv": "*", "depart": "*", "a.part.csv": "*", ".a": ".*", "a.tmp": "*.tmp", "a.part": "*.{part,x}", "a~": "*~"} {
		assert.False(t, inTransit(name, part), name)
	}
}

// watcher returns one that has listed what is there.
func (s *site) watcher(o Options, globs string) (*watcher, *notifier, []wire.Item) {
	s.t.Helper()
	o.Watch = true
	p, err := s.plan(o, globs, "cat")
	require.NoError(s.t, err)
	n, err := newNotifier(p.globs)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = n.file.Close() })
	w := newWatcher(p)
	return w, n, s.scan(w, n)
}

func (s *site) scan(w *watcher, n *notifier) []wire.Item {
	s.t.Helper()
	listed, err := n.scan()
	require.NoError(s.t, err)
	w.keepOnly(listed)
	items, err := w.admit(news{listed: listed})
	require.NoError(s.t, err)
	return items
}

func inputsOf(items []wire.Item) (inputs []string) {
	for _, item := range items {
		inputs = append(inputs, string(item.Input))
	}
	return inputs
}

func TestAWatcherOffersOldFilesFirstAndThenEachThatComes(t *testing.T) {
	s := newSite(t, true, "in/a", "in/b")
	require.NoError(t, os.Chtimes("in/b", time.Time{}, time.Unix(1, 0)))
	w, n, items := s.watcher(Options{}, "in/**")
	assert.Equal(t, []string{"in/b", "in/a"}, inputsOf(items))

	s.write("in/c.part", "")
	s.write("in/sub/d", "")
	s.write("in/a", "its item is still queued")
	require.NoError(t, os.Rename("in/c.part", "in/c"))
	require.NoError(t, os.Remove("in/b"))
	seen, err := n.read(time.Now().Add(time.Minute))
	require.NoError(t, err)
	items, err = w.admit(seen)
	require.NoError(t, err)
	assert.Equal(t, []string{"in/sub/d", "in/c"}, inputsOf(items))
}

func TestAWatcherFindsAFileWhoseEventWasLost(t *testing.T) {
	s := newSite(t, true, "in/first", "in/.a", "in/.b")
	s.write(".ctl/status", "pid: 1\n")
	p, err := s.plan(Options{Watch: true}, "in/*", "cat")
	require.NoError(t, err)
	limit, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	require.NoError(t, err)
	events, err := strconv.Atoi(strings.TrimSpace(string(limit)))
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var offered []string
	_ = newWatcher(p).feed(ctx, func(items []wire.Item) error { // it ends with ctx
		if offered == nil {
			for i := range events + 1 { // the kernel merges only events that are alike
				require.NoError(t, os.Chmod([]string{"in/.a", "in/.b"}[i%2], 0o600))
			}
			s.write("in/late", "")
		}
		offered = append(offered, inputsOf(items)...)
		if len(offered) == 2 {
			cancel()
		}
		return nil
	})
	assert.Equal(t, []string{"in/first", "in/late"}, offered)
}

func TestAWatcherRunsEachVersionOnceAndRefusesAClashOfOutputs(t *testing.T) {
	s := newSite(t, true, "a/x", "b/x", "b/gone")
	w, n, _ := s.watcher(Options{Out: "out/{/}"}, "{a,b}/*")
	verdict := func(input string) string {
		f := w.files[input]
		f.queued = false
		ending, ended := w.Ended(&w.Recipe, f.item, true)
		if !ended {
			return "run"
		}
		return ending.Error
	}
	require.NoError(t, os.Remove("b/gone"))
	assert.Empty(t, verdict("b/gone"))
	assert.Equal(t, "run", verdict("a/x"))
	assert.Empty(t, verdict("a/x"))
	assert.Contains(t, verdict("b/x"), "a/x has the same output, out/x")
	assert.Empty(t, s.scan(w, n))

	s.write("a/x", "a longer version")
	assert.Equal(t, "run", verdict("a/x"))
	assert.NotContains(t, w.files, "b/gone")
}
