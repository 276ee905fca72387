package jobs_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

func TestBadCommandLinesNameTheCauseAndRunNothing(t *testing.T) {
	t.Parallel()
	m, other := rig.New(t), rig.New(t)
	m.Write("f", "")
	for _, c := range []struct {
		argv  []string
		cause string
	}{
		{dsfs("enq NINEBYTES r"), "qname"},
		{dsfs("enq", "", "r"), "qname"},
		{dsfs("enq Q", ""), "rname"},
		{dsfs("enq Q", strings.Repeat("r", 256)), "rname"},
		{dsfs("enq --scope galaxy Q r"), "scope"},
		{dsfs("enq --test Q r"), "--test"},
		{dsfs("run --nowait --timeout 1 --old f"), "--nowait"},
		{dsfs("run --timeout soon --old f"), "soon"},
		{dsfs("run --old", ""), "empty"},
		{dsfs("run --old", m.Backing+"/f"), m.Backing},
		{dsfs("run --old f --shr ../elsewhere"), "../elsewhere"},
		{dsfs("run --old f --shr", other.Path("g")), other.Path("g")},
		{dsfs("run --old f/below"), "not a directory"},
		{dsfs("run --old .ctl/locks"), ".ctl"},
		{dsfs("run --old .dsfs/format"), ".dsfs"},
		{dsfs("run --old", strings.Repeat("n", 256)), "too long"},
	} {
		t.Run(fmt.Sprintf("%.40s", strings.Join(c.argv[1:], " ")), func(t *testing.T) {
			m.For(t).Run(append(c.argv, "--", "touch", "ran")...).Exits(125, c.cause)
		})
	}
	m.Run(dsfs("run --old f")...).Exits(125, "command")
	m.Run(dsfs("enq Q r")...).Exits(125, "command")
	assert.NoFileExists(t, m.Path("ran"))
	assert.Empty(t, m.Locks())
}

func TestBadEnqueueNames(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	for name, want := range map[string]error{
		"galaxy/Q/r":                           unix.ENOENT,
		"system/NINEBYTES/r":                   unix.ENAMETOOLONG,
		"system/Q/" + strings.Repeat("r", 256): unix.ENAMETOOLONG,
		"system/Q/":                            unix.EISDIR,
		"system/Q/100%":                        unix.EINVAL,
		"system/Q/a/b":                         unix.ENOTDIR,
		"system/SYSDSN/..%2Fescape":            unix.EINVAL,
	} {
		require.ErrorIs(t, try(m, name, os.O_WRONLY), want, name)
	}
	assert.Empty(t, m.Locks())
}

func TestBadCommandsChangeNothing(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Hold(rig.OLD, "f")
	waiter := m.AwaitWaiting(m.Queue("cat", "f")).Token
	before := m.Locks()
	for line, want := range map[string]error{
		"cancel 999999":              unix.ENOENT,
		"change 999999 old":          unix.ENOENT,
		"cancel":                     unix.EINVAL,
		"cancel " + waiter + " now":  unix.EINVAL,
		"change " + waiter + " huge": unix.EINVAL,
		"change " + waiter + " old":  unix.EBUSY,
		"frobnicate " + waiter:       unix.EINVAL,
		"\x00\xff\x1b garbage":       unix.EINVAL,
	} {
		require.ErrorIs(t, m.Ctl.Command(line), want, "%q", line)
	}
	for _, filler := range []string{"x", " "} {
		require.Error(t, m.Ctl.Command("cancel "+waiter+strings.Repeat(filler, 1<<20)))
	}
	assert.Equal(t, before, m.Locks())
}

func TestCommandTakesALineAsPeopleWriteIt(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Hold(rig.OLD, "f")
	for _, format := range []string{`cancel %s`, `cancel %s\r\n`, `  cancel\t%s \n`} {
		waiter := m.Queue("cat", "f")
		m.Sh(`printf "$1" "$2" >>.ctl/command`, format, m.AwaitWaiting(waiter).Token).OK()
		waiter.Wait().Exits(1, ecanceled)
	}
}

func TestGarbageInTheJobFileIsRefused(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	for _, text := range []string{"garbage\n", "{}\n", `{"start":7}` + "\n", strings.Repeat("x", ctl.MaxMessage+1) + "\n"} {
		f, err := os.OpenFile(m.Ctl.Control(ctl.JobFile), os.O_RDWR, 0)
		require.NoError(t, err)
		_, err = f.WriteString(text)
		require.Error(t, err, "%.20s", text)
		f.Close()
	}
	for _, name := range []ctl.Text{"", "../escape", "/absolute", "a//b", "a/../b", "nul\x00"} {
		_, err := m.Ctl.Submit(ctl.JobSpec{OLD: []ctl.Text{name}})
		require.ErrorIs(t, err, unix.EINVAL, "%q", name)
	}
	assert.Empty(t, m.Locks())
}

func TestOneUserCannotExhaustTheDaemon(t *testing.T) {
	t.Parallel()
	const perJob, perUser = 10_000, 250_000
	m := rig.New(t, "--allow-other")
	spec := func(job, datasets int) (spec ctl.JobSpec) {
		for i := range datasets {
			spec.SHR = append(spec.SHR, ctl.Text(fmt.Sprint(job, "-", i)))
		}
		return spec
	}
	_, err := m.Ctl.Submit(spec(0, perJob+1))
	require.ErrorContains(t, err, "10000")

	var jobs []*ctl.Job
	for i := range perUser / perJob {
		j, err := m.Ctl.Submit(spec(i, perJob))
		require.NoError(t, err)
		defer j.Close()
		jobs = append(jobs, j)
	}
	m.Sh(`: >f`).Exits(1, "No locks available")
	m.Run(job("--old f", ":")...).Exits(125, "250000")
	m.AllowLog("250000")
	m.As(rig.Alice).Run(dsfs("enq Q r -- true")...).OK()
	require.NoError(t, jobs[0].End(false))
	m.Sh(`: >f`).OK()
}
