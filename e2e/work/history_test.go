package work_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/history"
)

func (s *site) jobHistory() (jobs []history.Entry) {
	s.t.Helper()
	for _, line := range lines(s.Run("dsfs", "history", "--json").OK()) {
		if e := decode[history.Entry](s.t, line); e.Kind == history.KindJob {
			jobs = append(jobs, e)
		}
	}
	return jobs
}

func TestAMapIsOneEntryOfTheHistoryAndOneForEachFailure(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`for n in $(seq 20); do echo $n >$n; done; dsfs map --out out/{} $(seq 20) -- grep -vx 7`).Exits(1)
	jobs := s.jobHistory()
	require.Len(t, jobs, 2)
	item, whole := jobs[0], jobs[1]
	assert.Equal(t, history.Job{Name: whole.Name, ID: whole.ID, Exit: 1, Outcome: history.Abnormal, RanSeconds: whole.RanSeconds,
		Datasets: []history.Dataset{}, Items: 20, FailedItems: 1, Read: whole.Read, Wrote: whole.Wrote}, *whole.Job)
	assert.Equal(t, []int{20, 19}, []int{len(whole.Read), len(whole.Wrote)})
	assert.Contains(t, whole.Command, "dsfs map --out out/{} 1 2 ")
	assert.Equal(t, history.Job{Name: whole.Name + "/7", Parent: whole.Name, ParentID: whole.ID, Exit: 1, Outcome: history.Abnormal,
		RanSeconds: item.RanSeconds, Datasets: []history.Dataset{{Name: "7", Mode: "SHR"}, {Name: "out/7", Mode: "OLD"}}, Item: "7"}, *item.Job)

	s.Sh(`dsfs map --reduce cat --out all 1 2 -- cat`).OK()
	jobs = s.jobHistory()
	require.Len(t, jobs, 3)
	assert.Equal(t, history.Normal, jobs[2].Outcome)
}

func TestAQueueIsInTheHistoryHoweverItEnds(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	q := s.newQueue("--name", "synced")
	q.add("true", "--old", "f")
	q.do("sync").OK()
	require.NoError(t, syscall.Kill(s.newQueue("--name", "killed").status().PID, syscall.SIGKILL))
	s.awaitNoQueues()
	jobs := s.jobHistory()
	require.Len(t, jobs, 2)
	assert.Equal(t, []string{"synced", "killed"}, []string{jobs[0].Name, jobs[1].Name})
	assert.Equal(t, []history.Outcome{history.Normal, history.Abnormal}, []history.Outcome{jobs[0].Outcome, jobs[1].Outcome})
	assert.Contains(t, jobs[1].Detail, "was killed")
}
