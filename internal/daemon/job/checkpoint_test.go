package job

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A disk has the size of each dataset.
type disk map[string]int

func (d disk) stamp(name string) string { return fmt.Sprintf(fileStamp, d[name], 0, 0) }

func begin(p *progress, name string) *step {
	p.Steps = append(p.Steps, &step{Name: name})
	return p.Steps[len(p.Steps)-1]
}

func names(steps []*step) (all string) {
	for _, s := range steps {
		all += s.Name
	}
	return all
}

// The model keeps a whole copy of the used datasets after each step.
func TestThePlanSkipsUpToTheLastStateThatStillHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		dataset, size := rapid.SampledFrom([]string{"a", "b", "c"}), rapid.IntRange(0, 1)
		d, p, failed := disk{}, &progress{}, false
		states := []disk{{}}
		for i := range rapid.IntRange(0, 6).Draw(t, "steps") {
			s, name := begin(p, fmt.Sprint(i)), dataset.Draw(t, "dataset")
			d[name] = size.Draw(t, "size")
			if rapid.IntRange(0, 4).Draw(t, "fate") == 0 {
				failed = true
				continue
			}
			p.complete(s, 0, []string{name}, d.stamp)
			if !failed {
				states = append(states, maps.Clone(d))
			}
		}
		d[dataset.Draw(t, "changed")] = size.Draw(t, "to")
		want := len(states) - 1
		for slices.ContainsFunc(slices.Collect(maps.Keys(states[want])), func(name string) bool { return states[want][name] != d[name] }) {
			want--
		}
		plan := p.plan(d.stamp)
		require.Equal(t, "012345"[:want], names(plan.skip))
		require.Equal(t, strings.TrimPrefix(names(p.Steps), names(plan.skip)), names(plan.rerun))
	})
}

func TestOnlyALaterStepExcusesGrowth(t *testing.T) {
	d, p := disk{"log": 5}, &progress{}
	p.complete(begin(p, "A"), 0, []string{"log"}, d.stamp)
	b := begin(p, "B")
	d["log"] = 9
	assert.Equal(t, "log", p.plan(d.stamp).changed)
	b.Appends = []string{"log"}
	assert.Equal(t, "A", names(p.plan(d.stamp).skip))
	d["log"] = 2
	assert.Empty(t, p.plan(d.stamp).skip)
}

func TestStepsOfOneNameAreToldApartByTheirCommands(t *testing.T) {
	p := &progress{}
	for _, s := range []step{{Name: "ONCE", Command: "monday"}, {Name: "LOAD", Command: "x"}, {Name: "LOAD", Command: "y"}} {
		p.Steps = append(p.Steps, &s)
		p.complete(&s, 0, nil, disk{}.stamp)
	}
	plan := p.plan(disk{}.stamp)
	assert.NotNil(t, plan.take(&plan.skip, &step{Name: "ONCE", Command: "tuesday"}))
	assert.Nil(t, plan.take(&plan.skip, &step{Name: "LOAD", Command: "z"}))
	assert.Nil(t, plan.take(&plan.skip, &step{Name: "LOAD", Command: "y", Declared: "other datasets"}))
	assert.Same(t, p.Steps[2], plan.take(&plan.skip, &step{Name: "LOAD", Command: "y"}))
}

func TestDroppingAStepKeepsLaterCheckpointsWhole(t *testing.T) {
	d, p := disk{"f": 1}, &progress{}
	a, b := begin(p, "A"), begin(p, "B")
	p.complete(a, 0, []string{"f"}, d.stamp)
	p.complete(b, 0, []string{"f"}, d.stamp)
	p.drop([]*step{a})
	assert.Equal(t, "B", names(p.plan(d.stamp).skip))
	d["f"] = 2
	assert.Empty(t, p.plan(d.stamp).skip)
}
