package jobs_test

import (
	"bufio"
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

type event struct {
	ctl.Lock
	Event string    `json:"event"`
	Time  time.Time `json:"time"`
	Count int       `json:"count"`
}

// subscribe opens the event stream, and returns a function that reads one event.
func subscribe(t *testing.T, m *rig.Mount) (next func() event) {
	t.Helper()
	stream, err := os.Open(m.Ctl.Control("events"))
	require.NoError(t, err)
	t.Cleanup(func() { stream.Close() })
	lines := bufio.NewReader(stream)
	return func() (e event) {
		line, err := lines.ReadBytes('\n')
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(line, &e), "%s", line)
		return e
	}
}

func TestEvents(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("deadlock")
	start := time.Now().Truncate(time.Second)
	readers := []func() event{subscribe(t, m), subscribe(t, m)}
	expect := func(p *rig.Process, kind, rname string) {
		t.Helper()
		for _, next := range readers {
			e := next()
			require.Equal(t, []string{kind, rname, strconv.Itoa(p.PID)}, []string{e.Event, e.RName, strconv.Itoa(e.PID)})
			assert.WithinRange(t, e.Time, start, time.Now())
			assert.NotEmpty(t, e.Token)
		}
	}
	first := m.StartSh(parties["opens"], "a", "b")
	expect(first, "grant", "a")
	impatient := m.Job("--timeout", "0.05", "--shr", "a")
	expect(impatient, "wait", "a")
	expect(impatient, "timeout", "a")
	cancelled := m.Start("cat", "a")
	expect(cancelled, "wait", "a")
	require.NoError(t, m.Ctl.Command("cancel "+m.AwaitWaiting(cancelled).Token))
	expect(cancelled, "cancel", "a")

	second := m.StartSh(`exec 8>b; read -r; : >>a || read -r`)
	expect(second, "grant", "b")
	first.Proceed()
	expect(first, "wait", "b")
	second.Proceed()
	expect(second, "deadlock", "a")
	second.Proceed()
	expect(second, "release", "b")
	expect(first, "grant", "b")
}

func TestSlowReaderOfEventsIsToldWhatItMissed(t *testing.T) {
	m := rig.New(t)
	next := subscribe(t, m)
	const opens = 5000
	m.Sh(`for ((i = 0; i < $1; i++)); do : >>f; done`, strconv.Itoa(opens)).OK()
	m.AwaitIdle()
	seen, dropped := 0, 0
	for seen+dropped < 2*opens {
		if e := next(); e.Event == "dropped" {
			dropped += e.Count
		} else {
			seen++
		}
	}
	assert.Positive(t, dropped)
	assert.Equal(t, 2*opens, seen+dropped)
	m.Write("g", "")
	assert.Equal(t, "g", next().RName)
}

func TestReaderOfEventsCanBeInterrupted(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	reader := held(m.Shell, "bash", "-ec", `exec <.ctl/events; echo held; exec cat`)
	m.Write("f", "")
	reader.AwaitOutput(`"release"`)
	reader.Signal(unix.SIGINT)
	reader.Wait().Exits(130)
}

// metrics returns each sample of the metrics file, by its name and labels.
func metrics(t *testing.T, m *rig.Mount) map[string]float64 {
	t.Helper()
	samples := map[string]float64{}
	for line := range strings.Lines(m.Read(".ctl/metrics")) {
		if strings.HasPrefix(line, "#") {
			require.Regexp(t, `^# (HELP dsfs_\w+ .+|TYPE dsfs_\w+ (counter|gauge|histogram))\n$`, line)
			continue
		}
		require.Regexp(t, `^dsfs_\w+(\{\w+="[^"]*"\})? \S+\n$`, line)
		fields := strings.Fields(line)
		value, err := strconv.ParseFloat(fields[1], 64)
		require.NoError(t, err)
		samples[fields[0]] = value
	}
	return samples
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	holder, waiter := m.Hold(rig.OLD, "f"), m.Queue("cat", "f")
	time.Sleep(20 * time.Millisecond)
	holder.Release()
	waiter.Wait().OK()
	samples := metrics(t, m)
	assert.Subset(t, samples, map[string]float64{
		"dsfs_grants_total": 2, "dsfs_waits_total": 1, "dsfs_deadlocks_total": 0,
		`dsfs_wait_seconds_bucket{le="0.01"}`: 0, `dsfs_wait_seconds_bucket{le="60"}`: 1, `dsfs_wait_seconds_bucket{le="+Inf"}`: 1,
		"dsfs_wait_seconds_count": 1,
	})
	assert.GreaterOrEqual(t, samples["dsfs_wait_seconds_sum"], 0.02)
}

func TestPeekFollowsAFileBeingWritten(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Run("mkdir", "d").OK()
		writer := held(m.Shell, "bash", "-ec", `exec 9>d/log; echo first >&9; echo held; read -r; echo second >&9; cat`)
		tail := m.Start("tail", "-f", "-s", "0.02", ".ctl/peek/d/log")
		tail.AwaitOutput("first\n")
		writer.Proceed()
		tail.AwaitOutput("first\nsecond\n")
		assert.Len(t, m.Locks(), 1)
		assert.Equal(t, "log\n13\n", m.Sh(`ls .ctl/peek/d; stat -c %s .ctl/peek/d/log`).OK())
		writer.Release()
		assert.Equal(t, "new\n", m.Sh(`echo new >t; mv t d/log; cat .ctl/peek/d/log`).OK())
	})
}

func TestPeekIsReadOnly(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "data")
	const survey = `stat -c '%n %s %a %z' *`
	before := m.Sh(survey).OK()
	for _, script := range []string{
		`echo x >>f`, `: >f`, `python3 -ISc 'import os; os.open("f", os.O_RDONLY|os.O_TRUNC)'`, `python3 -ISc 'import os; os.truncate("f", 0)'`,
		`: >new`, `rm -f f`, `mv f g`, `mv f ../../g`, `ln f ../../g`, `mkdir d`, `chmod 777 f`, `setfattr -n user.k f`,
	} {
		assert.NotZero(t, m.In(m.Ctl.Control("peek")).Sh(script).Status, script)
	}
	assert.Equal(t, before, m.Sh(survey).OK())
	assert.Equal(t, "f\n", m.Run("ls", "-A", ".ctl/peek").OK())
}
