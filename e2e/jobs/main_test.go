// Package jobs_test checks jobs, named enqueues, deadlock analysis, and the
// control files that report on them.
package jobs_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// The C library's words for the errnos of a refusal.
const (
	eagain    = "Resource temporarily unavailable"
	edeadlk   = "Resource deadlock avoided"
	ecanceled = "Operation canceled"
	eacces    = "Permission denied"
	eperm     = "Operation not permitted"
)

// dsfs returns a command line, from words that have no spaces and then others.
func dsfs(words string, more ...string) []string {
	return slices.Concat([]string{"dsfs"}, strings.Fields(words), more)
}

// job returns the command line of a job that runs a script.
func job(flags, script string) []string { return dsfs("run "+flags+" -- bash -ec", script) }

// held starts a command and returns once it has printed "held".
func held(sh rig.Shell, argv ...string) *rig.Process {
	p := sh.Start(argv...)
	p.AwaitOutput("held")
	return p
}

// printedPID returns the pid that is the first word of a process's output.
func printedPID(t *testing.T, p *rig.Process) int {
	t.Helper()
	pid, err := strconv.Atoi(strings.Fields(p.Stdout())[0])
	require.NoError(t, err)
	return pid
}

// command writes a line to the command file.
func command(sh rig.Shell, line string) rig.Result { return sh.Sh(`echo "$1" >.ctl/command`, line) }
