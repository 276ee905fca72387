package batch

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestAnAbnormalEndSaysWhatItUndid(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`: >master; : >kept; dsfs alloc g --gdg --limit 2`).OK()
	dds := []string{"--name", "POST", "--dd", "R:new=rejects", "--dd", "M:old,keep,restore=master", "--dd", "K:old=kept", "--dd", "G:new,keep,keep=g(+1)"}
	r := m.Run(job("exit 4", dds...)...).Exits(4, "POST", "rejects was deleted", "master was restored", "g/G0001V00 was set aside", "--ok-rc 0,4")
	assert.NotContains(t, r.Stderr, "kept")
	assert.NotContains(t, m.Run(job("kill $$", dds...)...).Exits(143, "rejects was deleted").Stderr, "--ok-rc")
	assert.Empty(t, m.Run(job("exit 4", "--old", "kept")...).Exits(4).Stderr)

	assert.Empty(t, m.Run(job("exit 4", append(dds, "--ok-rc", "0,4")...)...).Exits(4).Stderr)
	assert.FileExists(t, m.Path("rejects"))
}

func TestTimeLimit(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "old")
	for _, trap := range []string{"-", "'exit 0'", "''"} {
		var r rig.Result
		for _, limit := range []string{"1s", "8s"} { // a busy machine may not get the script to its wait in time
			r = m.Run(job("trap "+trap+" TERM; echo new >f; setsid sleep 600 & echo $!; wait",
				"--time-limit", limit, "--max-rc", "255", "--dd", "F:old,keep,restore=f")...)
			if r.Stdout != "" {
				break
			}
		}
		r.Exits(124, "--time-limit", "f was restored")
		pid, err := strconv.Atoi(strings.TrimSpace(r.Stdout))
		require.NoError(t, err)
		assert.False(t, rig.Alive(pid))
		assert.Equal(t, "old", m.Read("f"))
	}
	m.Run(job("exit 3", "--time-limit", "1h")...).Exits(3)
}

func TestADDNameThatGnuCOBOLIgnoresIsWarnedOf(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "")
	for _, name := range []string{"1ST", "-A", "$A"} {
		m.Run(job(":", "--dd="+name+":shr=f")...).Exits(0, "DD "+name, "GnuCOBOL")
	}
	assert.Empty(t, m.Run(job(":", "--dd", "A1-$:shr=f")...).Stderr)
}

func TestAJobsStartAndEndAreEvents(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	events := m.StartSh(`exec <.ctl/events; echo ready; exec cat`)
	events.AwaitOutput("ready")
	m.Run(job("exit 4", "--name", "POST", "--old", "f")...).Exits(4)
	events.AwaitOutput("release")
	type event struct {
		Event, Job, Command, Outcome string
		Exit                         int
	}
	var got []event
	for line := range strings.Lines(strings.TrimPrefix(events.Kill().Stdout, "ready\n")) {
		var e event
		require.NoError(t, json.Unmarshal([]byte(line), &e))
		got = append(got, e)
	}
	const command = "sh -ec exit 4"
	assert.Equal(t, []event{
		{"grant", "POST", command, "", 0}, {"job-start", "POST", command, "", 0},
		{"job-end", "POST", command, "abnormal", 4}, {"release", "POST", command, "", 0},
	}, got)
}

func TestJobsThatShareAndThenWriteAreToldToUseOld(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("deadlock")
	m.Write("f", "")
	const script = "echo held; read -r line; echo x >>f"
	first, second := m.Start(job(script, "--dd", "F:shr=f")...), m.Start(job(script, "--dd", "F:shr=f")...)
	first.AwaitOutput("held")
	second.AwaitOutput("held")
	first.Proceed()
	m.AwaitWaiters("f", 1)
	second.Proceed()
	second.Wait().Exits(2, "dsfs: deadlock", "declare it old")
	first.Wait().OK()

	first = m.Start(job(script, "--dd", "F:old=f")...)
	first.AwaitOutput("held")
	second = m.Queue(job(script, "--dd", "F:old=f")...)
	first.Proceed()
	second.Proceed()
	second.Wait().OK()
	assert.Equal(t, "x\nx\nx\n", m.Read("f"))
}
