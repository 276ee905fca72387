package history

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"dsfs/internal/common/ctl"
)

func newState(t *testing.T) *os.Root {
	t.Helper()
	state, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { _ = state.Close() })
	return state
}

var quiet = slog.New(slog.DiscardHandler)

func job(name string) Entry { return Entry{Kind: KindJob, Job: &Job{Name: name, Outcome: Normal}} }

func read(t require.TestingT, l *Log, q Query, v *Viewer) (text string) {
	r, err := l.Read(q, v)
	require.NoError(t, err)
	for {
		line, err := r.Next()
		if errors.Is(err, io.EOF) {
			return text
		}
		require.NoError(t, err)
		text += string(line)
	}
}

func jobNames(t *testing.T, l *Log) (names []string) {
	t.Helper()
	for e, err := range l.Entries(Query{Kinds: []Kind{KindJob}}) {
		require.NoError(t, err)
		names = append(names, e.Name)
	}
	return names
}

// Whatever users call things, a query on the text of lines chooses just what it
// would of the entries, in order of time across systems and segments.
func TestQueryAgreesWithMatch(t *testing.T) {
	text := rapid.SampledFrom([]string{"", "a", "a/b", "ab", "<é>", "\xff", "\u2028", `"`, "x\n" + string(job("a").Line()), `"outcome":"normal","ended":"`, "\ufffd"})
	names := text.Filter(func(s string) bool { return s != "\xff" })
	kinds := rapid.SampledFrom([]Kind{KindJob, KindJob, KindWait, KindObserved, KindSelfWait, KindDeadlock, KindUndone})
	state, start := newState(t), time.Now().UTC().Truncate(time.Second).Add(-time.Hour)
	rapid.Check(t, func(t *rapid.T) {
		require.NoError(t, state.RemoveAll(Dir))
		limits := Limits{Series: 1 << 20, Segment: 2000}
		logs := []*Log{Open(state, "a", limits, quiet), Open(state, "b.c/d", limits, quiet)}
		var all []Entry
		for i := range rapid.IntRange(0, 30).Draw(t, "entries") {
			l := rapid.SampledFrom(logs).Draw(t, "log")
			e := Entry{Kind: kinds.Draw(t, "kind"), Time: start.Add(time.Duration(i) * time.Second), System: l.system, Command: text.Draw(t, "command"), WaitedSeconds: float64(i) / 4}
			if e.Kind == KindJob {
				e.Job = &Job{
					Name: names.Draw(t, "name"), Parent: names.Draw(t, "parent"), Datasets: []Dataset{{Name: text.Draw(t, "dataset")}},
					Read: []string{text.Draw(t, "read")}, Wrote: []string{rapid.SampledFrom([]string{"./", "a/", "b", "\xff"}).Draw(t, "wrote")},
					Outcome: rapid.SampledFrom([]Outcome{Normal, Abnormal, Refused}).Draw(t, "outcome"),
				}
			} else {
				e.Path, e.InJob, e.Ended = text.Draw(t, "path"), names.Draw(t, "job"), rapid.SampledFrom([]string{"", "timeout"}).Draw(t, "ended")
			}
			e.BlockedBy = []Blocker{{Job: names.Draw(t, "blocker"), Path: text.Draw(t, "held")}}
			require.Equal(t, Glance{Kind: e.Kind, Failed: e.Failed(), WaitedSeconds: e.WaitedSeconds}, GlanceAt(e.Line()))
			l.Append(e)
			all = append(all, e)
		}
		logs[0].Flush()
		logs[1].Flush()
		maybe := func(label string) bool { return rapid.IntRange(0, 2).Draw(t, label) == 0 }
		for range 10 {
			q := Query{Failed: maybe("failed"), Kinds: rapid.SliceOfN(kinds, 0, 2).Draw(t, "kinds")}
			if maybe("by job") {
				q.Job = names.Draw(t, "job")
			}
			if maybe("by time") {
				q.Since = start.Add(10 * time.Second)
			}
			for maybe("by path") {
				q.Paths = append(q.Paths, ctl.Text(rapid.OneOf(text, rapid.Just(".")).Draw(t, "path")))
			}
			var want []byte
			for _, e := range all {
				if q.Match(e) {
					want = append(want, e.Line()...)
				}
			}
			require.Equal(t, string(want), read(t, logs[0], q, nil))
		}
	})
}

func TestDamageCostsOnlyItsOwnEntry(t *testing.T) {
	state := newState(t)
	before := Open(state, "a", DefaultLimits, quiet)
	before.Append(job("first"))
	before.Close()
	torn := job("torn").Line()
	f, err := state.OpenFile(before.appenders[jobSeries].last.path(), os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	_, err = f.Write(slices.Concat(torn[:60], make([]byte, 9), torn[69:], []byte("junk\n\n"), job("second").Line(), torn[:len(torn)-1]))
	require.NoError(t, errors.Join(err, f.Close()))

	after := Open(state, "a", DefaultLimits, quiet)
	assert.Equal(t, []string{"first", "second"}, jobNames(t, after))
	after.Append(job("third"))
	assert.Equal(t, []string{"first", "second", "third"}, jobNames(t, after))
	assert.Equal(t, 3, strings.Count(read(t, after, Query{}, nil), "\n"))
}

func TestSizeIsBoundedAndWaitsSpareTheJobs(t *testing.T) {
	state, limits := newState(t), Limits{Series: 16 << 10, Segment: 2 << 10}
	gone, l := Open(state, "gone", limits, quiet), Open(state, "a", limits, quiet)
	gone.Append(job("ancient"))
	gone.Flush()
	long := time.Now().Add(-time.Hour)
	require.NoError(t, state.Chtimes(gone.appenders[jobSeries].last.path(), long, long))
	for i := range 1000 {
		l.Append(job(fmt.Sprint(i)))
	}
	for range 1000 {
		l.Append(Entry{Kind: KindObserved})
	}
	names := jobNames(t, l)
	require.Greater(t, len(names), 50)
	for i, name := range names {
		require.Equal(t, fmt.Sprint(1000-len(names)+i), name)
	}
	segments, err := listSegments(state)
	require.NoError(t, err)
	var total int64
	for _, s := range segments {
		total += s.size
	}
	assert.LessOrEqual(t, total, 2*limits.Series+1000)

	gone.Append(job("back")) // its segment has been pruned
	gone.Flush()
	assert.Contains(t, jobNames(t, l), "back")
}

func TestEntryLongerThanABlock(t *testing.T) {
	l, big := Open(newState(t), "a", DefaultLimits, quiet), job("big")
	big.Datasets = slices.Repeat([]Dataset{{Name: strings.Repeat("x", 200)}}, maxDatasets+5)
	l.Append(big)
	l.Append(job("next"))
	assert.Equal(t, []string{"big", "next"}, jobNames(t, l))
	assert.Contains(t, read(t, l, Query{Job: "big"}, nil), `"more_datasets":5`)
}

func TestFailureWarnsOnceAndRecovers(t *testing.T) {
	var logged bytes.Buffer
	state := newState(t)
	l := Open(state, "a", DefaultLimits, slog.New(slog.NewTextHandler(&logged, nil)))
	require.NoError(t, state.WriteFile(Dir, nil, 0o600))
	for range 3 {
		l.Append(job("lost"))
		l.Flush()
	}
	assert.Equal(t, 1, strings.Count(logged.String(), "losing entries"))
	require.NoError(t, state.Remove(Dir))
	l.Append(job("kept"))
	assert.Equal(t, []string{"kept"}, jobNames(t, l))
}

func TestViewerLearnsNoSecret(t *testing.T) {
	l := Open(newState(t), "a", DefaultLimits, quiet)
	theirs := Blocker{UID: 1, Command: "/bin/prog secret", Path: "secret/dir"}
	l.Append(Entry{Kind: KindJob, UID: 1, Command: "post secret", Detail: "secret", Job: &Job{Item: "secret", Datasets: []Dataset{{Name: "secret/\xff"}, {Name: "public"}}}})
	l.Append(Entry{Kind: KindWait, UID: 1, Command: "cat secret", Path: "secret/\xff"})
	l.Append(Entry{Kind: KindWait, UID: 2, Command: "cat mine", Path: "mine", BlockedBy: []Blocker{theirs}})
	viewer := &Viewer{UID: 2, MaySee: func(name string) bool { return name == "public" }}

	seen := read(t, l, Query{}, viewer)
	assert.NotContains(t, seen, "secret")
	assert.Regexp(t, `(?s)"post".*"public".*"cat mine".*"prog"`, seen)
	assert.Empty(t, read(t, l, Query{Paths: []ctl.Text{"secret"}}, viewer), "a filter must not confirm a guess")
	assert.NotEmpty(t, read(t, l, Query{Paths: []ctl.Text{"secret"}}, nil))
}

func TestFloodIsCountedAndSparesTheRest(t *testing.T) {
	l := Open(newState(t), "a", DefaultLimits, quiet)
	for range 5 * maxAlike {
		l.AppendAlike("flood", Entry{Kind: KindObserved, Path: "db"})
	}
	l.AppendAlike("rare", Entry{Kind: KindObserved, Path: "feed"})
	text, lines, total := read(t, l, Query{}, nil), 0, 0
	for line := range strings.Lines(text) {
		lines, total = lines+1, total+1+GlanceAt([]byte(line)).Repeats
	}
	assert.Equal(t, maxAlike+2, lines)
	assert.Equal(t, 5*maxAlike+1, total)
	assert.Contains(t, text, "feed")
}
