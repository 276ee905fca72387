package supervise

import (
	"context"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset"
	"dsfs/dataset/record"
	"dsfs/internal/command/catalog"
	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/ctl/ctltest"
	"dsfs/internal/common/fault"
)

// A trial is one 'dsfs run' against a daemon that gives fixed answers.
type trial struct {
	spec ctl.JobSpec
	opts Options
	// start answers the job's start. If it is empty, the job is granted.
	start []ctl.Reply
	// failure is the answer to the job's end.
	failure error
}

// run returns the exit status of 'dsfs run', and what it told the daemon of the end.
func (c trial) run(t *testing.T, argv ...string) (status int, end ctl.End) {
	t.Helper()
	ends := make(chan ctl.End, 1)
	m := ctltest.Mount(t, func(m ctl.Message) []ctl.Reply {
		switch {
		case m.Start != nil && c.start == nil:
			return []ctl.Reply{{State: ctl.Granted, Token: "7", Datasets: []ctl.Text{"f"}}}
		case m.Start != nil:
			return c.start
		case m.End == nil:
			return nil
		}
		ends <- *m.End
		reply := ctl.Reply{State: ctl.Ended}
		if c.failure != nil {
			reply.Error = fault.From(c.failure)
		}
		return []ctl.Reply{reply}
	})
	require.NoError(t, os.WriteFile(m.Path("f"), nil, 0o644))
	require.NoError(t, os.Symlink(m.Root, m.Control("peek")))
	status = cli.Main(t.Context(), &cli.Command{Name: "run", Wrapper: true, Setup: func(*pflag.FlagSet) cli.Action {
		return func(ctx context.Context, _ cli.Args) error { return Run(ctx, m, c.spec, argv, c.opts) }
	}}, nil)
	if len(ends) > 0 {
		end = <-ends
	}
	return status, end
}

func TestHowAJobEnds(t *testing.T) {
	warning := Options{Normal: Statuses{List: []int{0, 4}}}
	output := ctl.JobSpec{DDs: []ctl.DD{{Name: "F", Status: dataset.OLD, Normal: dataset.Keep, Abnormal: dataset.Restore}}}
	cards := catalog.Records{Check: true, DCBs: map[string]record.Format{"F": {RecFM: record.FB, LRecL: 4}}}
	for name, c := range map[string]struct {
		trial
		script   string
		status   int
		abnormal bool
	}{
		"normally":                {script: `test $DSFS_TOKEN = 7`},
		"with a listed status":    {trial{opts: warning}, "exit 4", 4, false},
		"with a lower one":        {trial{opts: warning}, "exit 1", 1, true},
		"below --max-rc":          {trial{opts: Options{Normal: Statuses{Max: 4}}}, "exit 1", 1, false},
		"by a signal":             {trial{opts: Options{Normal: Statuses{Max: 255}}}, "kill $$", 143, true},
		"out of time":             {trial{opts: Options{TimeLimit: time.Millisecond}}, "exec sleep 600", 124, true},
		"with whole records":      {trial{spec: output, opts: Options{Records: cards}}, "printf abcd >$DD_F", 0, false},
		"with a short record":     {trial{spec: output, opts: Options{Records: cards}}, "printf abcde >$DD_F", 125, true},
		"by a failed disposition": {trial{failure: syscall.EIO}, ":", 125, false},
		"with its holds lost": {
			trial{start: []ctl.Reply{{State: ctl.Granted}, {State: ctl.Lost, Error: fault.From(syscall.EIO)}}}, "exec sleep 600", 125, false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			status, end := c.run(t, "sh", "-c", c.script)
			assert.Equal(t, c.status, status)
			if c.start == nil {
				assert.Equal(t, c.abnormal, end.Abnormal)
			}
		})
	}
}

func TestACommandThatNeverStarts(t *testing.T) {
	for want, reply := range map[int]ctl.Reply{
		75:  {State: ctl.Failed, Error: fault.From(syscall.EAGAIN)},
		125: {State: ctl.Failed, Error: fault.From(syscall.ENOENT)},
		4:   {State: ctl.Skipped, Exit: 4},
	} {
		status, _ := trial{start: []ctl.Reply{{State: ctl.Waiting}, reply}}.run(t, "false")
		assert.Equal(t, want, status)
	}
	status, end := trial{}.run(t, "/no/such/command")
	assert.Equal(t, 127, status)
	assert.True(t, end.Unstarted)
}

func TestParseStatuses(t *testing.T) {
	list, err := ParseStatuses("0, 2-4,255")
	require.NoError(t, err)
	assert.Equal(t, []int{0, 2, 3, 4, 255}, list)
	for _, text := range []string{"", "0,", "256", "-1", "4-2", "four"} {
		_, err := ParseStatuses(text)
		require.ErrorContains(t, err, "as in 0,4", text)
	}
	assert.Contains(t, Statuses{Max: 1}.hint(4), "--ok-rc 0,1,4 ")
	assert.Empty(t, Statuses{}.hint(137))
}

func TestAStepsIdentity(t *testing.T) {
	m, script := &ctl.Mount{Root: t.TempDir()}, t.TempDir()+"/script"
	t.Setenv(ctl.TokenVariable, "")
	assert.Nil(t, identify(m, []string{"true"}, "", false), "it is no step, and can have none")

	t.Setenv(ctl.TokenVariable, "7")
	for _, script := range []string{script, m.Path("script")} {
		require.NoError(t, os.WriteFile(script, []byte("echo 50"), 0o644))
		before := identify(m, []string{"sh", script}, "", false)
		require.NoError(t, os.WriteFile(script, []byte("echo 5"), 0o644))
		after := identify(m, []string{"sh", script}, "", false)
		assert.NotEqual(t, before.Code, after.Code)
		assert.Equal(t, before.Arguments, after.Arguments)
		assert.NotEqual(t, after.Arguments, identify(m, []string{"sh", script}, "cards", false).Arguments)
	}
	t.Chdir(m.Root)
	assert.Equal(t, digest("/MOUNT"), identify(m, []string{"true"}, "", false).Variables["PWD"])
	got := variables([]string{"DAY=monday", "PATH=/bin", "SHLVL=2", "DD_IN=/proc/7/fd/3", "DSFS_TOKEN=7"})
	assert.Equal(t, map[string]string{"DAY": digest("monday")}, got)
}
