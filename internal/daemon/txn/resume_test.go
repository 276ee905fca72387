package txn

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
)

// takeOver replaces the daemon by a successor that finds some records.
func (w *world) takeOver(left *handover.Memory) {
	w.Memory.OnStep = nil
	w.close()
	w.open()
	w.Memory = left
}

// dying runs f, in which the daemon dies at its nth step, and reports whether it has.
func (w *world) dying(n *int, f func()) (died bool) {
	var left *handover.Memory
	step := func() {
		*n--
		if *n == 0 {
			left = handovertest.Successor(w.t, w.Memory)
			panic(crash{})
		}
	}
	w.crashPoint, w.Memory.OnStep = step, step
	defer func() {
		w.crashPoint, w.Memory.OnStep = func() {}, nil
		if p := recover(); p == (crash{}) {
			died = true
			w.takeOver(left)
		} else if p != nil {
			panic(p)
		}
	}()
	f()
	return false
}

func (w *world) resume(ref Ref) *Txn {
	t, err := w.Resume(ref, Options{})
	if !errors.Is(err, ErrEnded) {
		require.NoError(w.t, err)
	}
	return t
}

// A relay plays a script through the death of its daemon, as the mount and a job would.
type relay struct {
	*world
	*script
	// The daemon dies after steps, and its successor after laterSteps of its takeover.
	steps, laterSteps int
	tx, step          *Txn
	// trees has the directory after each change, from a play with no death.
	trees map[*change]map[string]string
}

// call makes a call, again if the daemon dies before it has had its effect.
func (r *relay) call(f func(), made func() bool) {
	refs := []Ref{r.tx.Ref(), r.step.Ref()}
	if !r.dying(&r.steps, f) {
		return
	}
	inherit := func() { require.NoError(r.t, r.Inherit()) }
	if r.dying(&r.laterSteps, inherit) {
		inherit()
	}
	r.tx, r.step = r.resume(refs[0]), r.resume(refs[1])
	r.recover()
	if !made() {
		f()
	}
}

func never() bool { return false }

func (r *relay) change(by **Txn, changes []change) {
	for i := range changes {
		c := &changes[i]
		isMade := func() bool { return maps.Equal(r.trees[c], describeTree(r.t, r.root, false)) }
		run := func() { require.Equal(r.t, r.failed[c], c.run(actor{r.root, *by}) != nil, "%s\n%s", c.text, r.script) }
		if strings.HasPrefix(c.text, "write after removal") { // which is two calls, and cannot be repeated as one
			run()
		} else {
			r.call(run, isMade)
		}
		if r.trees[c] == nil {
			r.trees[c] = describeTree(r.t, r.root, false)
		}
		require.Equal(r.t, r.trees[c], describeTree(r.t, r.root, false), "%s\n%s", c.text, r.script)
	}
}

// takeOverAt plays a script whose daemon dies at its nth step, and reports whether it has so many.
func (s *script) takeOverAt(t *testing.T, n int, trees map[*change]map[string]string) bool {
	t.Helper()
	r := &relay{world: newWorld(t), script: s, steps: n, laterSteps: n % 5, trees: trees}
	defer r.close()
	r.Memory = handovertest.New(t)
	plant(t, actor{root: r.root})
	for _, c := range s.setUp {
		_ = c.run(actor{root: r.root})
	}
	before := describeTree(t, r.root, true)
	r.call(func() { r.tx = r.begin(Options{Tree: true, Keep: true}) }, never)
	r.change(&r.tx, s.before)
	r.call(func() {
		var err error
		r.step, err = r.tx.Step()
		require.NoError(t, err)
	}, never)
	r.change(&r.step, s.step)
	r.call(func() { s.end(t, r.step, s.keepsStep) }, never)
	r.change(&r.tx, s.after)
	r.call(func() { s.end(t, r.tx, s.commits) }, never)
	r.call(func() { require.NoError(t, r.tx.End()) }, func() bool { return r.tx == nil })

	r.requireEmptyJournal()
	require.NotContains(t, r.logged.String(), "level=", "%s", s)
	if s.commits {
		require.Equal(t, s.want, describeTree(t, r.root, false), "%s", s)
	} else {
		require.Equal(t, before, describeTree(t, r.root, true), "%s", s)
	}
	require.Empty(t, handovertest.Successor(t, r.Memory).Unloaded())
	return n > 0 && r.steps <= 0
}

func TestATransactionGoesOnThroughATakeoverAtAnyStep(t *testing.T) {
	for seed := range uint64(*seeds / 2) {
		s, trees := newScript(t, seed), map[*change]map[string]string{}
		s.takeOverAt(t, -1, trees)
		for n, died := 1, true; died && !t.Failed(); n++ {
			t.Run("", func(t *testing.T) { died = s.takeOverAt(t, n, trees) })
		}
	}
}

func TestASuccessorKnowsAJobsOwnFilesAndItsVersions(t *testing.T) {
	for n, died := 1, true; died && !t.Failed(); n++ {
		w := newWorld(t)
		w.Memory = handovertest.New(t)
		plant(t, actor{root: w.root})
		tx := w.begin(Options{Keep: true})
		ref := tx.Ref()
		require.NoError(t, actor{w.root, tx}.put("temp", "scratch"))
		require.NoError(t, actor{w.root, tx}.rewrite("a", "new"))
		w.takeOver(handovertest.Successor(t, w.Memory))
		require.NoError(t, w.Inherit())
		tx = w.resume(ref)
		require.NoError(t, tx.Remove("temp"))

		steps := n
		died = w.dying(&steps, func() { _, _ = tx.Commit() })
		if died {
			require.NoError(t, w.Inherit())
			tx = w.resume(ref)
		} else {
			require.NoError(t, tx.End())
			break
		}
		result := w.commit(tx)
		require.Empty(t, w.kept("temp"))
		require.Equal(t, []string{"rewritten: the old content of a"}, w.kept("a"))
		kept, err := w.versions.List("a")
		require.NoError(t, err)
		require.Equal(t, kept[0].ID, result.Records[1].Version)
		w.close()
	}
}

func TestRecoveryAfterATakeoverEndsOnlyWhatIsNotResumed(t *testing.T) {
	w := newWorld(t)
	w.Memory = handovertest.New(t)
	resumed, dropped := w.begin(Options{}), w.begin(Options{})
	require.NoError(t, actor{w.root, resumed}.put("a", "goes on"))
	require.NoError(t, actor{w.root, dropped}.put("b", "is undone"))
	w.Lend(7)
	w.takeOver(handovertest.Successor(t, w.Memory))
	require.NoError(t, w.Inherit())
	require.NoError(t, os.WriteFile(filepath.Join(w.root, "b"), []byte("written during the pause"), 0o644))
	tx := w.resume(resumed.Ref())
	w.Lend(8)
	require.Equal(t, map[uint64]bool{7: true, 8: true}, w.readDeath("").lent)
	w.recover()
	require.False(t, w.readDeath("").lent[7])
	require.True(t, w.readDeath("").lent[8])
	require.NoFileExists(t, filepath.Join(w.root, "b"))
	w.commit(tx)
	require.Equal(t, "goes on", w.read("a"))
}
