package activity

import (
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/history"
	"dsfs/internal/common/proc"
)

// A process's parent has the next lower pid, down to a multiple of 10. No real process has these.
const base = 1 << 30

func actor(n int) Actor {
	return Actor{Process: proc.ID{PID: base + n}, Program: fmt.Sprint("p", n), UID: 7}
}

func newTracker(log *history.Log) *Tracker {
	t := New(log, "/mnt")
	t.lineage = func(id proc.ID) (lineage []proc.ID) {
		for n := id.PID - base; n >= (id.PID-base)/10*10; n-- {
			lineage = append(lineage, actor(n).Process)
		}
		return lineage
	}
	return t
}

func begin(t *Tracker, anchor int, name string) *Run {
	return t.Begin(actor(anchor).Process, history.Entry{Kind: history.KindJob, Job: &history.Job{Name: name, ID: name}})
}

func end(r *Run) (job history.Job) {
	r.End(&job)
	return job
}

func TestAJobsOwnFilesAreNeitherInputsNorOutputs(t *testing.T) {
	tracker, by := newTracker(nil), actor(11)
	run := begin(tracker, 10, "J")
	for _, step := range []struct {
		use  Use
		name string
	}{
		{UseOf(os.O_RDONLY), "in"}, {Create, "scratch"}, {Read, "scratch"}, {Remove, "scratch"}, {UseOf(os.O_RDWR), "db"},
		{UseOf(os.O_WRONLY | os.O_TRUNC), "out"}, {Read, "out"}, {UseOf(os.O_WRONLY | os.O_APPEND), "log"},
		{Create, "tmp"}, {Create, "stage/a"}, {Remove, "old"}, {Create, "old"}, {Read, "old"},
	} {
		tracker.Note(by, step.use, step.name)
	}
	tracker.NoteRename(by, "tmp", "clean", false, true)
	tracker.NoteRename(by, "feed", "done", false, false)
	tracker.NoteRename(by, "stage", "site", true, false)
	job := end(run)
	assert.Equal(t, []string{"db", "feed", "in"}, job.Read)
	assert.Equal(t, []string{"clean", "db", "done", "feed", "log", "old", "out", "site/", "site/a"}, job.Wrote)
}

func TestAUseCountsForEveryJobAroundItAndNoOther(t *testing.T) {
	tracker := newTracker(nil)
	assert.False(t, tracker.Wants(Read))
	job, step, other := begin(tracker, 10, "JOB"), begin(tracker, 12, "STEP"), begin(tracker, 20, "OTHER")
	assert.True(t, tracker.Wants(Read))
	tracker.Note(actor(13), Read, "a")
	tracker.Note(actor(11), Read, "b")
	assert.Equal(t, []string{"a"}, end(step).Read)
	assert.Equal(t, []string{"a", "b"}, end(job).Read)
	assert.Empty(t, end(other).Read)
}

func TestListsAreBounded(t *testing.T) {
	var f files
	for i := range 2 * maxNames {
		f.note(Create, fmt.Sprint("out/", i))
		f.note(Read, fmt.Sprint("in", i, "/x"))
	}
	read, wrote := f.lists()
	assert.Len(t, wrote, maxNames+1)
	assert.Contains(t, wrote, "out/")
	assert.Len(t, read, maxNames+maxDirectories+1)
	assert.Contains(t, read, "./")
}

func TestAWriterIsRememberedUntilAJobWrites(t *testing.T) {
	tracker := newTracker(nil)
	tracker.Note(actor(31), Replace, "f")
	tracker.Note(actor(32), Read, "f")
	for i := range maxWriters {
		tracker.Note(actor(33), Create, fmt.Sprint(i))
	}
	writer, known := tracker.Writer("f")
	require.True(t, known)
	assert.Equal(t, "p31", writer.Program)

	run := begin(tracker, 10, "J")
	tracker.Note(actor(10), Append, "f")
	end(run)
	_, known = tracker.Writer("f")
	assert.False(t, known)
}

func TestOnlyAJobThatNeverEndedIsRecordedAsLost(t *testing.T) {
	state, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	open := func() *history.Log {
		return history.Open(state, "a", history.DefaultLimits, slog.New(slog.DiscardHandler))
	}
	dead := open()
	tracker := newTracker(dead)
	begin(tracker, 10, "LOST")
	begin(tracker, 20, "RECOVERED")
	tracker.Note(actor(10), Append, "ledger")
	tracker.Close()
	begin(tracker, 30, "AFTER THE CLOSE")
	tracker.save()
	dead.Append(history.Entry{Kind: history.KindJob, Time: time.Now(), Job: &history.Job{Name: "RECOVERED", ID: "RECOVERED", Outcome: history.Normal}})
	dead.Close()

	next := open()
	defer next.Close()
	require.NoError(t, next.RecordLost("a"))
	require.NoError(t, next.RecordLost("a"))
	var got []string
	for e, err := range next.Entries(history.Query{}) {
		require.NoError(t, err)
		got = append(got, fmt.Sprint(e.Name, " ", e.Outcome, " ", e.Wrote))
	}
	assert.Equal(t, []string{"RECOVERED normal []", "LOST abnormal [ledger]"}, got)
}

func TestAJobHasNotWrittenWhatItsStepTookBack(t *testing.T) {
	tracker := newTracker(nil)
	outer, step := begin(tracker, 10, "JOB"), begin(tracker, 12, "STEP")
	tracker.Note(actor(11), Append, "before")
	for _, name := range []string{"before", "undone", "kept"} {
		tracker.Note(actor(13), Append, name)
	}
	end(step)
	step.TakeBack(func(name string) bool { return name != "kept" })
	assert.Equal(t, []string{"before", "kept"}, end(outer).Wrote)
}
