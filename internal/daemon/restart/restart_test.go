package restart

import (
	"encoding/json"
	"fmt"
	"hash/crc64"
	"maps"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"dsfs/internal/common/stamp"
)

// A disk has the content of each dataset.
type disk map[string]string

func (d disk) look(name string) State {
	content, ok := d[name]
	if !ok {
		return Absent
	}
	return File(stamp.Stamp{Size: int64(len(content)), Token: crc64.Checksum([]byte(content), crc64.MakeTable(crc64.ISO))})
}

func (d disk) undo(u Undo) error {
	if size, _, ok := u.To.File(); ok {
		d[u.Name] = d[u.Name][:size]
	} else {
		delete(d, u.Name)
	}
	return nil
}

// An action is a step that reads one dataset, and changes another in some way.
type action struct {
	name, argument, in, out string
	how                     How
}

// A world is a disk, with the stored record of a job and what the job has done.
type world struct {
	disk
	stored []byte
	ran    []string
	// before has the disk as it was before each step last began.
	before map[string]disk
}

func newWorld(d disk) *world { return &world{disk: d, before: map[string]disk{}} }

// run runs a script, whose step called fail stops half way. It returns a refusal.
func (w *world) run(t require.TestingT, script []action, fail string, o Override) (refusal error) {
	r := New("")
	if w.stored != nil {
		failed, err := Parse(w.stored)
		require.NoError(t, err)
		r, refusal = Continue(failed, o)
	}
	for i := 0; i < len(script) && refusal == nil; i++ {
		var failed bool
		failed, refusal = w.step(r, script[i], script[i].name == fail)
		w.stored, _ = json.Marshal(r.Record)
		if failed {
			break
		}
	}
	return refusal
}

func (w *world) step(r *Run, a action, fail bool) (failed bool, err error) {
	s := &Step{Name: a.name, Command: a.argument}
	d, err := r.Ask(s, nil, w.look)
	if err != nil || d.Skip {
		return false, err
	}
	if err := r.TakeBack(d.Holds, func() Look { return w.look }, w.undo); err != nil {
		return false, err
	}
	w.ran, w.before[a.name] = append(w.ran, a.name), maps.Clone(w.disk)
	s.Uses = map[string]*Use{a.in: {Before: w.look(a.in)}, a.out: {Before: w.look(a.out), How: a.how}}
	r.Begin(s, d.Previous)
	result := fmt.Sprintf("%s%s(%s)", a.name, a.argument, w.disk[a.in])
	if fail {
		result = result[:1]
	}
	w.disk[a.out] = map[How]string{Appended: w.disk[a.out] + result, Rewritten: result, Updated: result + w.disk[a.out]}[a.how]
	for name, u := range s.Uses {
		u.After = w.look(name)
	}
	if !fail {
		r.Complete(s, 0, []string{a.in, a.out}, w.look)
	}
	return fail, nil
}

var (
	remedy  = regexp.MustCompile(`--restart-at (\w+)`)
	damaged = regexp.MustCompile(`(?m)^  step (\w+) (?:changed|created|read|appended to) (\w+)`)
)

// restart runs the script again, and follows the remedy of a refusal.
func (w *world) restart(t require.TestingT, script []action, fail string) {
	refusal := w.run(t, script, fail, Override{})
	if refusal == nil {
		return
	}
	for _, m := range damaged.FindAllStringSubmatch(refusal.Error(), -1) {
		content, existed := w.before[m[1]][m[2]]
		w.disk[m[2]] = content
		if !existed {
			delete(w.disk, m[2])
		}
	}
	require.NoError(t, w.run(t, script, fail, Override{At: remedy.FindStringSubmatch(refusal.Error())[1]}))
}

func TestAnyJobEndsAsOneCleanRunDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		start := disk{"in": "1", "x": "x", "y": ""}
		outputs, steps := []string{"x", "y", "z"}, []string{"A", "B", "C", "D", "E"}
		var script []action
		for _, name := range steps {
			out := rapid.SampledFrom(outputs).Draw(t, "out")
			inputs := slices.DeleteFunc([]string{"in", "x", "y", "z"}, func(in string) bool { return in == out })
			script = append(script, action{
				name: name, out: out, in: rapid.SampledFrom(inputs).Draw(t, "in"),
				how: rapid.SampledFrom([]How{Appended, Rewritten, Updated}).Draw(t, "how"),
			})
		}
		w := newWorld(maps.Clone(start))
		for range rapid.IntRange(1, 3).Draw(t, "failures") {
			w.restart(t, script, rapid.SampledFrom(steps).Draw(t, "fail"))
			switch rapid.IntRange(0, 2).Draw(t, "disturbance") {
			case 1:
				start["in"] += "+"
				w.disk["in"] = start["in"]
			case 2:
				script[rapid.IntRange(0, 4).Draw(t, "step")].argument += "'"
			}
		}
		w.restart(t, script, "")
		clean := newWorld(start)
		require.NoError(t, clean.run(t, script, "", Override{}))
		require.Equal(t, clean.disk, w.disk)
	})
}

var posting = []action{
	{name: "EXTRACT", in: "in", out: "extract", how: Rewritten},
	{name: "POST", in: "extract", out: "ledger", how: Updated},
	{name: "LOG", in: "extract", out: "log", how: Appended},
}

func failedPosting(t *testing.T) *world {
	t.Helper()
	w := newWorld(disk{"in": "1", "ledger": "opening", "log": "old"})
	require.NoError(t, w.run(t, posting, "LOG", Override{}))
	w.ran = nil
	return w
}

func TestOnlyTheFailedStepRunsAgainIfNothingHasChanged(t *testing.T) {
	w := failedPosting(t)
	require.NoError(t, w.run(t, posting, "", Override{}))
	assert.Equal(t, []string{"LOG"}, w.ran)
	assert.Equal(t, "oldLOG(EXTRACT(1))", w.disk["log"])
}

func TestARefusalChangesNothingAndItsRemedyIsRemembered(t *testing.T) {
	w := failedPosting(t)
	w.disk["ledger"] += " entry"
	before := maps.Clone(w.disk)
	require.ErrorContains(t, w.run(t, posting, "", Override{}), "--restart-after POST")
	assert.Equal(t, before, w.disk)

	require.ErrorContains(t, w.run(t, posting, "", Override{After: "PSOT"}), "EXTRACT, POST, LOG")
	require.NoError(t, w.run(t, posting, "LOG", Override{After: "POST"}))
	require.NoError(t, w.run(t, posting, "", Override{}))
	assert.Equal(t, []string{"LOG", "LOG"}, w.ran)
}

func TestSomeoneElsesAppendIsNeverCutOff(t *testing.T) {
	w := failedPosting(t)
	w.disk["log"] += " theirs"
	require.ErrorContains(t, w.run(t, posting, "", Override{}), "LOG appended to log from byte 3 on")
	require.NoError(t, w.run(t, posting, "", Override{After: "LOG"}))
	assert.Empty(t, w.ran)
	assert.Equal(t, "oldL theirs", w.disk["log"])
}

func TestAnOutputIsNotRemovedOnceItsInputIsGone(t *testing.T) {
	w := newWorld(disk{"in": "the only copy"})
	script := []action{{name: "COPY", in: "in", out: "copy", how: Rewritten}, {name: "B", in: "copy", out: "b", how: Rewritten}}
	require.NoError(t, w.run(t, script, "B", Override{}))
	delete(w.disk, "in")
	require.ErrorContains(t, w.run(t, script, "", Override{}), "COPY read in, which is gone")
	assert.Contains(t, w.disk, "copy")
}

func TestStepsOfOneNameAreToldApart(t *testing.T) {
	w := newWorld(disk{"log": "."})
	script := []action{{"LOAD", "x", "in", "log", Appended}, {"LOAD", "y", "in", "log", Appended}, {"END", "", "in", "log", Appended}}
	require.NoError(t, w.run(t, script, "END", Override{}))
	require.NoError(t, w.run(t, script, "", Override{At: "LOAD#2"}))
	assert.Equal(t, []string{"LOAD", "LOAD", "END", "LOAD", "END"}, w.ran)
	assert.Equal(t, ".LOADx()LOADy()END()", w.disk["log"])
}

func TestWhatMakesAStepAnother(t *testing.T) {
	old := &Step{Name: "A", Arguments: "a", Code: "c", Variables: map[string]string{"DAY": "monday"}}
	monday := map[string]string{"DAY": "monday", "TERM": "xterm"}
	assert.Empty(t, old.difference(&Step{Arguments: "a", Code: "c"}, monday))
	assert.Contains(t, old.difference(&Step{Arguments: "b", Code: "c"}, monday), "another command")
	assert.Contains(t, old.difference(&Step{Arguments: "a", Code: "d"}, monday), "program")
	assert.Contains(t, old.difference(&Step{Arguments: "a", Code: "c", Declared: "f"}, monday), "other datasets")
	assert.Contains(t, old.difference(&Step{Arguments: "a", Code: "c"}, nil), "DAY")

	// Whether the job inherited a variable or its script set it, the value is what counts.
	old.SetVariables(monday, func(string) bool { return true })
	assert.Empty(t, old.difference(&Step{Arguments: "a", Code: "c", Variables: monday}, monday))
	full := map[string]string{"MODE": "full"}
	assert.Contains(t, old.difference(&Step{Arguments: "a", Code: "c", Variables: full}, full), "MODE")
}

func TestARunWithTooManyStepsIsNotRestartedBlindly(t *testing.T) {
	r := New("")
	for range MaxSteps {
		require.True(t, r.Begin(&Step{Name: "S"}, nil))
	}
	require.False(t, r.Begin(&Step{Name: "S"}, nil))
	_, err := Continue(&r.Record, Override{})
	require.ErrorContains(t, err, `--restart-after S#1000`)
	_, err = Continue(&r.Record, Override{After: "S#1000"})
	require.NoError(t, err)
}

func TestARecordOfVersionZero(t *testing.T) {
	r, err := Parse([]byte(`{"steps":[{"name":"A","ended":1,"stamps":{"new":"1 bytes at 5.0","log":"3 bytes at 5.0"}},
		{"name":"B","appends":["log"]}],"made":{"new":"1 bytes at 5.0"}}`))
	require.NoError(t, err)
	assert.Equal(t, map[string]*Use{"new": {Before: Absent, After: "1 bytes at 5.0"}, "log": {After: "3 bytes at 5.0"}}, r.Steps[0].Uses)
	assert.Equal(t, map[string]*Use{"log": {Before: "3 bytes at 5.0", How: Appended}}, r.Steps[1].Uses)
	assert.False(t, r.Seal(disk{}.look), "its steps ended long before this mount")
	assert.True(t, r.Made["new"].Same(File(stamp.Stamp{Size: 1, Modified: 5e9, Token: 7})))

	for _, text := range []string{`{"steps":[null]}`, `{"due":[{"uses":{"f":null}}]}`, `{"version":99}`, `{"st`} {
		_, err := Parse([]byte(text))
		require.Error(t, err, text)
	}
}
