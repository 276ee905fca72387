package report

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/history"
	"dsfs/internal/common/rules"
)

func jobEntry(name string, outcome history.Outcome, waited float64) history.Entry {
	return history.Entry{Kind: history.KindJob, Time: now, System: "here", WaitedSeconds: waited, Job: &history.Job{Name: name, Outcome: outcome}}
}

func TestDigestKeepsFailuresAndDelaysOnOneScreen(t *testing.T) {
	screen := Size{80, 24}
	d := digest{system: "here", room: screen.Height, kinds: map[history.Kind]int{}}
	add := func(e history.Entry) {
		line, err := json.Marshal(e)
		require.NoError(t, err)
		d.add(append(line, '\n'))
	}
	failed, item := jobEntry("POST", history.Abnormal, 2480), jobEntry("", history.Abnormal, 0)
	failed.Exit, failed.Datasets, item.Item = 4, []history.Dataset{{Name: "rejects", Disposition: "delete"}}, "one"
	failed.BlockedBy = []history.Blocker{{System: "here", Job: "LOAD", Command: "load", Path: "rates"}}
	add(failed)
	add(jobEntry("LATEST", history.Normal, 9000))
	for i := range 500 {
		add(jobEntry(fmt.Sprint("J", i), history.Normal, float64(i%100)))
		add(item)
	}
	var text strings.Builder
	require.NoError(t, d.write(&text, screen))
	assert.Regexp(t, `(?s)^In the last 24 hours: 502 jobs \(1 failed\)\..*FAILED 4 +41m20s .* POST\n    deleted rejects\n`+
		`    waited for job LOAD \(load\), which held rates\n.*LATEST.*more\. To see all`, text.String())
	assert.Equal(t, screen.Height-1, strings.Count(text.String(), "\n"))
}

func TestTimelineNestsStepsAndTellsWaitingFromRunning(t *testing.T) {
	at := func(s int) time.Time { return time.Date(2030, 1, 2, 3, 0, s, 0, time.Local) }
	var text strings.Builder
	require.NoError(t, drawTimeline(&text, []*bar{
		{"ONE", "ok", "2", "1", at(10), at(10), at(19)},
		{"OTHER", "REFUSED", "", "", at(12), at(15), at(15)},
		{"TWO", "FAILED 4", "3", "1", at(20), at(30), at(40)},
		{"NIGHT", "FAILED 4", "1", "gone", at(0), at(10), at(40)},
	}, 74))
	assert.Equal(t, `
                      Jan  2 03:00:00          Jan  2 03:00:40
NIGHT                |..........##############################| FAILED 4
  ONE                |          ##########                    | ok
  TWO                |                    ..........##########| FAILED 4
OTHER                |            ....                        | REFUSED
                      . waiting  # running  40s in all
`[1:], text.String())
}

func TestAdviseGivesOneRuleForAFile(t *testing.T) {
	found := findings{}
	overlap := func(name string, held time.Duration) {
		found.add(history.Entry{Kind: history.KindObserved, Time: now, Path: name, Mode: "SHR", Command: "cat", BlockedBy: []history.Blocker{
			{Command: "server", Path: name, Mode: "OLD", Since: now.Add(-held)},
		}})
	}
	overlap("state", time.Second)
	overlap("state", 2*time.Hour)
	overlap("feed-20300101", time.Second)
	overlap("feed-20300102", time.Second)
	overlap("old.log", time.Second)
	// As in { grep x copy; } | tee copy, where no rule would help.
	found.add(history.Entry{Kind: history.KindSelfWait, Time: now, Path: "copy", Mode: "SHR", Command: "grep", BlockedBy: []history.Blocker{
		{Command: "tee", Path: "copy", Mode: "OLD", Since: now},
	}})
	var commands []string
	for _, f := range found.ranked("/m", rules.NewSet(rules.Rule{Kind: rules.Exempt, Glob: "*.log"})) {
		commands = append(commands, fmt.Sprint(f.Paths, " ", f.InForce, " ", f.Command))
	}
	assert.Equal(t, []string{
		"[state] false dsfs rule add exempt state --mount /m",
		"[feed-20300101 feed-20300102] false dsfs rule add whole 'feed-[0-9]*' --mount /m",
		"[old.log] true ",
	}, commands)
}
