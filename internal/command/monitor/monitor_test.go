package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
)

var now = time.Unix(1e9, 0)

func TestParseExpectation(t *testing.T) {
	e, err := ParseExpectation("a:b:2d")
	require.NoError(t, err)
	assert.Equal(t, Expectation{Job: "a:b", Within: 48 * time.Hour}, e)
	for _, bad := range []string{"", "J", "J:", ":1h", "J:0", "J:soon", "30"} {
		_, err := ParseExpectation(bad)
		require.ErrorContains(t, err, "NIGHTLY:25h", bad)
	}
}

func TestOnlyARecentNormalEndCounts(t *testing.T) {
	var standings history.Standings
	add := func(ago time.Duration, job history.Job) { standings.Add(history.Entry{Time: now.Add(-ago), Job: &job}) }
	add(time.Minute, history.Job{Name: "GOOD", Outcome: history.Abnormal})
	add(time.Hour, history.Job{Name: "GOOD", Outcome: history.Normal})
	add(3*time.Hour, history.Job{Name: "OLD", Outcome: history.Normal})
	add(time.Minute, history.Job{Name: "OLD", Outcome: history.Normal, Skipped: true})
	add(time.Minute, history.Job{Name: "BAD", Outcome: history.Refused})
	assert.Empty(t, Expectation{"GOOD", 2 * time.Hour}.Judge(&standings, now))
	for job, want := range map[string]string{"OLD": "it last ran 3h00m ago", "BAD": "its last run failed 1m00s ago", "NONE": "no run of it"} {
		problems := Expectation{job, 2 * time.Hour}.Judge(&standings, now)
		require.Len(t, problems, 1)
		assert.Contains(t, problems[0].Message, want)
	}
}

func TestEachLongWaitIsReportedOnce(t *testing.T) {
	row := func(token, state string, ago time.Duration) ctl.Lock {
		return ctl.Lock{Token: token, State: state, QName: "SYSDSN", RName: "f" + token, Since: now.Add(-ago)}
	}
	rows := []ctl.Lock{row("1", "OWN", time.Hour), row("2", ctl.StateWait, time.Hour), row("2", ctl.StateWait, time.Hour), row("3", ctl.StateWait, time.Second)}
	problems := LongWaits(rows, time.Minute, now)
	require.Len(t, problems, 1)
	assert.Contains(t, problems[0].Message, "has waited 1h00m for f2")
}
