package lineage

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
)

// A night is a history, and the files that it leaves. Each event takes a minute.
type night struct {
	now     time.Time
	entries []history.Entry
	files   map[string]ctl.Identity
}

func newNight() *night { return &night{now: time.Unix(1e9, 0), files: map[string]ctl.Identity{}} }

func (n *night) upload(name string) {
	n.now = n.now.Add(time.Minute)
	n.files[name] = ctl.Identity{Inode: 1, Modified: n.now, Writer: &ctl.Writer{Program: "sftp", UID: 3, Time: n.now}}
}

func (n *night) run(name, read, wrote string) *history.Job {
	n.now = n.now.Add(time.Minute)
	job := &history.Job{Name: name, ID: name, Outcome: history.Normal, RanSeconds: 10, Read: strings.Fields(read), Wrote: strings.Fields(wrote)}
	for _, output := range job.Wrote {
		n.files[output] = ctl.Identity{Inode: 1, Modified: n.now.Add(-time.Second)}
	}
	n.entries = append(n.entries, history.Entry{Kind: history.KindJob, Time: n.now, Job: job})
	return job
}

var times = regexp.MustCompile(`(modified|user 0, ended|,) \d{4}-[-\d]+ [:\d]+(; )?`)

func (n *night) draw(t *testing.T, name string, down bool) string {
	t.Helper()
	x := NewIndex(func(name string) ctl.Identity { return n.files[name] })
	for _, e := range n.entries {
		x.Add(e)
	}
	trace := x.Up
	if down {
		trace = x.Down
	}
	var text strings.Builder
	require.NoError(t, trace(name).WriteText(&text, down))
	return "\n" + strings.NewReplacer("  ()", "", "`", "'").Replace(times.ReplaceAllString(text.String(), ""))
}

func TestBothDirectionsMarkWhatIsStale(t *testing.T) {
	n := newNight()
	n.upload("raw")
	n.run("OLD", "raw", "clean")
	n.run("CLEAN", "raw", "clean")
	n.run("TOTAL", "clean ledger", "ledger report")
	n.run("UNRELATED", "other", "elsewhere")
	n.upload("raw")
	assert.Equal(t, `
report
'- made by job TOTAL
   |- clean  (STALE: older than raw)
   |  '- made by job CLEAN
   |     '- raw  (written by sftp, user 3)
   '- ledger
`, n.draw(t, "report", false))
	assert.Equal(t, `
raw  (written by sftp, user 3)
'- read by job CLEAN
   '- clean  (STALE: older than raw)
      '- read by job TOTAL
         |- ledger
         |  '- read by job TOTAL  (see above)
         '- report
`, n.draw(t, "raw", true))
}

func TestTheMakerIsTheWriteThatStands(t *testing.T) {
	n := newNight()
	n.run("STEP", "", "f g h").ParentID = "JOB"
	before := n.files["f"]
	n.run("JOB", "", "f g h")
	failed := n.run("FAILED", "", "f")
	failed.Outcome, failed.Datasets = history.Abnormal, []history.Dataset{{Name: "f", Disposition: "restore"}}
	n.files["f"] = before
	n.upload("g")
	assert.Equal(t, "\nf\n'- made by job STEP\n", n.draw(t, "f", false))
	assert.Equal(t, "\nh\n'- made by job JOB\n", n.draw(t, "h", false))
	assert.Equal(t, "\ng  (written by sftp, user 3)\n", n.draw(t, "g", false))
}

func TestADirectoryStandsOnlyForFilesWrittenDuringTheRun(t *testing.T) {
	n := newNight()
	n.files["out/older"] = ctl.Identity{Inode: 1, Modified: n.now}
	n.run("MAP", "", "out/")
	n.files["out/new"] = n.files["out/"]
	assert.Contains(t, n.draw(t, "out/new", false), "made by job MAP")
	assert.Contains(t, n.draw(t, "out/older", false), "No job in the history made it")
}

func TestACycleEnds(t *testing.T) {
	n := newNight()
	for range 3 {
		n.run("A", "b", "a")
		n.run("B", "a", "b")
	}
	assert.Contains(t, n.draw(t, "b", false), "b  (see above)")
	assert.Contains(t, n.draw(t, "b", true), "b  (see above)")
}

func TestWhatWasRolledBackMadeNothing(t *testing.T) {
	n := newNight()
	n.run("GOOD", "in", "d/f")
	before := n.files["d/f"]
	n.run("INNER", "in", "d/f").ParentID = "STEP"
	n.run("STEP", "in", "d/f").ParentID = "ATOMIC"
	n.run("ATOMIC", "", "").RolledBack = true
	n.run("RESTORED", "in", "d/f").Datasets = []history.Dataset{{Name: "d", Disposition: "restore"}}
	n.files["d/f"] = before
	assert.Equal(t, "\nd/f\n'- made by job GOOD\n   '- in  (gone)\n", n.draw(t, "d/f", false))
	assert.Equal(t, "\nin  (gone)\n'- read by job GOOD\n   '- d/f\n", n.draw(t, "in", true))
}
