package worker

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
)

func TestHowAnItemEnds(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	for script, want := range map[string]wire.Ending{
		`true`:                                  {},
		`exit 3`:                                {Exit: 3, Error: "exit status 3"},
		`kill 0`:                                {Exit: 143, Error: "killed by SIGTERM"},
		`head -c 17M /dev/zero >"$DSFS_RESULT"`: {Exit: 1, Error: "over the limit of 16 MiB"},
		`sleep 600 &`:                           {Exit: 1, Error: "left a background process"},
		`exec >/dev/null 2>&1; sleep 600 &`:     {},
	} {
		result, _ := b.run(b.task(script, nil))
		assert.Equal(t, want.Exit, result.Exit, script)
		assert.Contains(t, result.Error, want.Error, script)
	}
	task := b.task(`sleep 600`, nil)
	task.Recipe.Timeout = 10 * time.Millisecond
	result, _ := b.run(task)
	assert.Equal(t, wire.Ending{Exit: 124, Error: "timed out after 10ms", Attempts: 1}, result.Ending)
}

func TestRetriesKeepOnlyTheLastAttempt(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	task := b.task(`echo >>tries; n=$(wc -l <tries); echo try $n; [ $n = 1 ] && echo stale >"$DSFS_RESULT"; [ $n = 3 ]`, nil)
	task.Recipe.Retries = 5
	result, stdout := b.run(task)
	assert.Equal(t, wire.Ending{Attempts: 3}, result.Ending)
	assert.Equal(t, "try 3\n", stdout)
	assert.Empty(t, b.output.Result)
}

func TestDiscardingOutputKeepsTheResult(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	task := b.task(`echo out; echo err >&2; printf kept >"$DSFS_RESULT"`, nil)
	task.DiscardOutput = true
	_, stdout := b.run(task)
	assert.Equal(t, "kept", stdout+b.text(b.output.Stderr)+b.text(b.output.Result))
}

func TestAStoppedTaskIsKilledAndADeadWorkerIsReported(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	ctx, stop := context.WithCancel(t.Context())
	stop()
	result, _, err := b.Run(ctx, b.task(`sleep 600`, nil), b)
	require.NoError(t, err)
	assert.True(t, result.Stopped)
	_, _, err = b.Run(t.Context(), b.task(`kill -KILL $PPID; sleep 600`, nil), b)
	assert.ErrorContains(t, err, "died")
}

func TestOnlyASoundOutputIsPublished(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	for _, c := range []struct {
		script         string
		transform      wire.Transform
		failure, after string
	}{
		{`tr a-z A-Z`, wire.Transform{}, "", "H\nA\n"},
		{`cat; false`, wire.Transform{}, "exit status 1", "h\na\n"},
		{`true`, wire.Transform{}, "printed nothing", "h\na\n"},
		{`true`, wire.Transform{Split: 1, Header: 1}, "printed nothing", "h\na\n"},
		{`true`, wire.Transform{Split: 1, Header: 2}, "", "h\na\n"},
		{`true`, wire.Transform{AllowEmpty: true}, "", ""},
		{`sed -i s/$/+/ in`, wire.Transform{}, "changed in itself", "h+\na+\n"},
		{`sed -i s/$/+/ in; false`, wire.Transform{}, "exit status 1", "h+\na+\n"}, // and is not tried again
		{`cat`, wire.Transform{OutFormat: &record.Format{RecFM: record.FB, LRecL: 3}}, "does not fit the format", "h\na\n"},
	} {
		b.write("in", "h\na\n")
		c.transform.InPlace = true
		task := b.task(c.script, &c.transform)
		task.Recipe.Retries = 1
		result, _ := b.run(task)
		assert.Equal(t, c.failure == "", result.Error == "", "%s: %s", c.script, result.Error)
		assert.Contains(t, result.Error, c.failure, c.script)
		assert.Equal(t, c.after, b.read("in"), c.script)
	}
}

func TestAnInputMustBeAFile(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	for input, want := range map[ctl.Text]string{"missing": "no such file", ".": "is a directory", "/dev/null": "not a regular file"} {
		task := b.task(`cat`, &wire.Transform{})
		task.Item.Input = input
		result, _ := b.run(task)
		assert.Contains(t, result.Error, want)
		assert.True(t, result.Incurable, input)
	}
}

func TestABatchPublishesEachItemThatItStarts(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.write("in", "text ")
	task := b.task(`cat; echo $DSFS_ITEM`, &wire.Transform{})
	task.Workers, task.Item.Output = 2, "out/1"
	for n := 2; n <= 5; n++ {
		task.More = append(task.More, wire.Item{Number: n, Input: "in", Output: ctl.Text(fmt.Sprint("out/", n))})
	}
	last, _ := b.run(task)
	// On a busy host, the batch's time is up before the last has started.
	for i, result := range append(b.ended, last) {
		assert.Empty(t, final(result).Error)
		assert.Equal(t, fmt.Sprintln("text", i+1), b.read(fmt.Sprint("out/", i+1)))
	}
	assert.NoFileExists(t, b.mount.Path(fmt.Sprint("out/", len(b.ended)+2)))
}

func TestAStreamIsPublishedOnlyIfItWasWhole(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	for _, commit := range []string{"", "\x01"} {
		task := b.task(`head -c 2`, &wire.Transform{NoResume: true})
		task.Item.Output, task.Stream, task.Commit = "out", pipeOf(t, "abc"), pipeOf(t, commit)
		result, _ := b.run(task)
		assert.Equal(t, commit == "", result.Stopped)
		assert.Equal(t, commit != "", b.read("out") == "ab")
	}
}

// pipeOf returns a pipe that gives text, and then ends.
func pipeOf(t *testing.T, text string) *os.File {
	t.Helper()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	go func() {
		_, _ = w.WriteString(text) // the reader need not take it all
		_ = w.Close()
	}()
	return r
}

func TestAFlushThatOvertakesItsTaskIsAnswered(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.Flush()
	require.Eventually(t, func() bool { return len(b.events) > 0 }, time.Minute, time.Millisecond)
	_, printed := b.run(b.task("echo text", nil))
	assert.Equal(t, "text\n", printed)
	assert.Equal(t, 1, b.flushes)
}
