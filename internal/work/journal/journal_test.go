package journal

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/stamp"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/registry/registrytest"
)

func TestMain(m *testing.M) { registrytest.Main(m, nil) }

type testWork struct{ Work }

// newWork returns work whose input is "in". Unless it is in place, it has made "out".
func newWork(t *testing.T, transform wire.Transform) *testWork {
	t.Helper()
	m := registrytest.Mount(t)
	recipe := &wire.Recipe{Command: []ctl.Text{"p"}, Dir: ctl.Text(m.Root), Transform: &transform}
	w := &testWork{Work{Mount: m, Recipe: recipe, Item: wire.Item{Input: "in", Output: "out"}}}
	w.write(t, "in", "input\n")
	w.write(t, "out", "output\n")
	if transform.InPlace {
		w.Item.Output = "in"
	}
	return w
}

// write gives a file new content, and waits until that has moved its stamp.
func (w *testWork) write(t *testing.T, name, content string) {
	t.Helper()
	for path, before := w.Mount.Path(name), ChangeTime(w.Mount.Path(name)); ChangeTime(path) == before; {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
}

func (w *testWork) stamps() (in, out stamp.Stamp) {
	in = w.Input().Stamp
	return in, w.outputs(in)[0]
}

func (w *testWork) journal(t *testing.T, entries ...Entry) {
	t.Helper()
	require.NoError(t, (&Writer{Mount: w.Mount}).Add(true, entries...))
}

// status returns what a new run would find.
func (w *testWork) status(t *testing.T) Status {
	t.Helper()
	x := NewIndex(w.Mount)
	require.NoError(t, x.Update())
	defer x.Save()
	return x.Status(w.Work, w.Input())
}

type filter interface {
	Ended(recipe *wire.Recipe, item wire.Item, held bool) (wire.Ending, bool)
}

func (w *testWork) verdict(f filter) string {
	switch ending, ended := f.Ended(w.Recipe, w.Item, true); {
	case !ended:
		return "run"
	case ending.Error == "":
		return "skipped"
	default:
		return ending.Error
	}
}

func (w *testWork) join(t *testing.T) *ShareFilter {
	t.Helper()
	f := &ShareFilter{Share: Share{Name: "s", State: &wire.StateClient{Mount: w.Mount}}}
	require.NoError(t, f.Join("definition"))
	w.Item.Claim = f.Claim("in", string(w.Item.Output))
	return f
}

// Users' journals, shares and marks hold these digests, so they must never change.
func TestStoredEntriesStillMatch(t *testing.T) {
	var got []string
	for _, transform := range []wire.Transform{
		{Code: "c"},
		{InPlace: true, Split: 9, CSV: true, Header: 1, Numbered: true},
		{InFormat: &record.Format{RecFM: record.VB, LRecL: 80, BDW: true, CodePage: "037"}},
	} {
		recipe := &wire.Recipe{Command: []ctl.Text{"./p", "{}"}, Dir: "/m/d", Transform: &transform}
		w := Work{Mount: &ctl.Mount{Root: "/m"}, Recipe: recipe, Item: wire.Item{Input: "in", Output: "out", Number: 7}}
		got = append(got, fmt.Sprintf("%x", w.Entry(stamp.Stamp{Size: 1, Modified: 2, Token: 3}, stamp.Stamp{Size: 4, Modified: 5, Token: 6})))
	}
	assert.Equal(t, []string{"d51d65dd3e49a3b952b25f55710301a1", "9c3549958ffbc9153c7733352d95295d", "d51d65dd3e49a3b952b25f556f08d273"}, got)
}

func TestTheJournalAndAShareAgreeOnWhatIsDone(t *testing.T) {
	const refused = "earlier version of the program"
	edit := func(_ *testing.T, w *testWork) { w.Recipe.Transform.Code = "edited" }
	for name, c := range map[string]struct {
		change func(*testing.T, *testWork)
		// These are the verdicts on an item with an output, one in place, and one that prints.
		want [3]string
	}{
		"nothing":     {func(*testing.T, *testWork) {}, [3]string{"skipped", "skipped", "skipped"}},
		"its number":  {func(_ *testing.T, w *testWork) { w.Item.Number++ }, [3]string{"skipped", "skipped", "skipped"}},
		"the input":   {func(t *testing.T, w *testWork) { t.Helper(); w.write(t, "in", "INPUT\n") }, [3]string{"run", "run", "run"}},
		"the output":  {func(t *testing.T, w *testWork) { t.Helper(); w.write(t, "out", "") }, [3]string{"run", "skipped", "skipped"}},
		"the command": {func(_ *testing.T, w *testWork) { w.Recipe.Command[0] = "q" }, [3]string{"run", "run", "run"}},
		"the program": {edit, [3]string{"run", refused, refused}},
		"a flag":      {func(_ *testing.T, w *testWork) { w.Recipe.Transform.Split = 9 }, [3]string{"run", refused, refused}},
		"the program, under --keep-done": {
			func(t *testing.T, w *testWork) { t.Helper(); edit(t, w); w.Recipe.Transform.KeepDone = true }, [3]string{"skipped", "skipped", "skipped"},
		},
	} {
		for kind, want := range c.want {
			w := newWork(t, wire.Transform{InPlace: kind == 1})
			if kind == 2 {
				w.Item.Output = ""
			}
			index, share := NewIndex(w.Mount), w.join(t)
			require.Equal(t, "run run", w.verdict(index)+" "+w.verdict(share))
			in, out := w.stamps()
			w.journal(t, w.Entry(in, out))
			require.NoError(t, share.Succeeded(w.Work, in, out))
			c.change(t, w)
			assert.Contains(t, w.verdict(index), want, "%s, kind %d", name, kind)
			assert.Contains(t, w.verdict(share), want, "%s, kind %d", name, kind)
		}
	}
}

func TestAShareKnowsAnInputOutsideTheMountByItsContent(t *testing.T) {
	w := newWork(t, wire.Transform{})
	w.Item.Outside = true
	entry := func(content string, changed uint64) Entry {
		w.write(t, "in", content)
		return w.shareEntry(stamp.Stamp{Size: 4, Modified: 1, Token: changed}, stamp.Stamp{})
	}
	assert.Equal(t, entry("same", 1), entry("same", 2), "another host's copy")
	assert.NotEqual(t, entry("same", 1), entry("else", 1))
}

func TestAFailureInAShareStandsUntilItIsResumedOrItsInputChanges(t *testing.T) {
	w := newWork(t, wire.Transform{})
	f := w.join(t)
	require.ErrorContains(t, f.Join("another"), "begun with a different command or output: definition")
	fail := func() { require.NoError(t, f.Failed(w.Work, wire.Ending{Exit: 7, Error: "exit status 7"})) }
	fail()
	assert.Contains(t, w.verdict(f), "exit status 7 (under another runner")
	require.NoError(t, f.Resume([]wire.Item{w.Item}))
	assert.Equal(t, "run", w.verdict(f))
	fail()
	assert.Contains(t, w.verdict(f), "exit status 7", "a later failure is not forgiven")
	w.write(t, "in", "mended\n")
	assert.Equal(t, "run", w.verdict(f))
}

// apply does what a worker does in place, but leaves the journal empty, as it is for
// another user.
func (w *testWork) apply(t *testing.T, command ctl.Text, result string) {
	t.Helper()
	w.Recipe.Command[0] = command
	w.write(t, "next", result)
	file, err := os.Open(w.Mount.Path("next"))
	require.NoError(t, err)
	defer file.Close()
	out, err := stamp.Of(int(file.Fd()))
	require.NoError(t, err)
	w.Mark(file, w.Input().Stamp, out)
	require.NoError(t, unix.Rename(w.Mount.Path("next"), w.Mount.Path("in")))
}

func TestAMarkKnowsWhatWasAppliedToTheContent(t *testing.T) {
	w := newWork(t, wire.Transform{InPlace: true})
	statuses := func() (all []Status) {
		for _, command := range []ctl.Text{"first", "second"} {
			w.Recipe.Command[0] = command
			all = append(all, w.status(t))
		}
		return all
	}
	w.apply(t, "first", "1\n")
	assert.Equal(t, []Status{Done, Undone}, statuses())
	w.apply(t, "second", "2\n")
	w.write(t, "in", "2\n")
	assert.Equal(t, []Status{Done, Done}, statuses(), "it was saved with no change")
	w.write(t, "in", "2\nmore\n")
	assert.Equal(t, []Status{Extended, Extended}, statuses())
	w.write(t, "in", "new\ntrailer\n")
	assert.Equal(t, []Status{Undone, Undone}, statuses())

	w.apply(t, "second", "new\n")
	assert.Equal(t, []Status{Undone, Done}, statuses(), "the first was applied to other content")
	w.write(t, "in", "new\ntrailer\n")
	assert.Equal(t, []Status{Undone, Undone}, statuses(), "it was delivered again")
}

func TestManyEntriesAreWrittenAndReadOnce(t *testing.T) {
	w := newWork(t, wire.Transform{})
	x := NewIndex(w.Mount)
	entries := make([]Entry, 5000)
	for i := range entries {
		entries[i] = entryOfText(fmt.Append(nil, i))
	}
	for _, half := range [][]Entry{entries[:2500], entries[2500:], nil} {
		w.journal(t, half...)
		require.NoError(t, x.Update())
	}
	count := 0
	for _, bucket := range &x.buckets {
		count += len(bucket)
	}
	assert.Equal(t, len(entries), count)
	assert.Equal(t, Done, x.find(entries[4999]))
}
