package verdict

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/internal/common/proc"
)

// The processes of these tests. The opener starts the script, and that the command.
var (
	opener  = closer{pid: 1, name: "opener"}
	script  = closer{pid: 2, name: "script", streams: streams{stdout: true}}
	command = closer{pid: 3, name: "command", streams: streams{stdout: true}}
	grep    = closer{pid: 4, name: "grep", streams: streams{stdout: true}}
	// A worker is a fork with the same output, and a bystander has the file on another descriptor.
	worker    = closer{pid: 5, name: "worker", forked: true, streams: streams{stdout: true}}
	bystander = closer{pid: 6, name: "bystander"}
)

func (c closer) exits(status int) closer {
	c.Ending = proc.Ending{Exiting: true, Status: syscall.WaitStatus(status << 8)}
	return c
}

func (c closer) diesOf(signal syscall.Signal) closer {
	c.Ending = proc.Ending{Exiting: true, Status: syscall.WaitStatus(signal)}
	return c
}

func (c closer) unread() closer {
	c.Ending = proc.Ending{Exiting: true, Unread: true}
	return c
}

func (c closer) redirected() closer {
	c.stdout = true
	return c
}

func (c closer) line() []int {
	switch c.pid {
	case opener.pid:
		return []int{opener.pid}
	case command.pid, grep.pid:
		return []int{c.pid, script.pid, opener.pid}
	}
	return []int{c.pid, opener.pid}
}

type event func(*tally)

func writes(c closer) event { return func(t *tally) { t.wrote(c.line()) } }

// closes is a close(2), or the close that an exit makes.
func closes(c closer) event { return func(t *tally) { t.closed(c, c.line()) } }

// closesThen is a close(2) that the process's end follows at once.
func closesThen(c closer) event {
	return func(t *tally) {
		running := c
		running.Ending = proc.Ending{}
		t.closed(running, c.line())
		if t.dependsOn(running) {
			t.ended(c)
		}
	}
}

func errs(errno syscall.Errno) event {
	return func(t *tally) { t.erred(fmt.Errorf("write: %w", errno)) }
}

func judge(upload bool, events []event) string {
	t := tally{opener: opener.pid, upload: upload}
	for _, e := range events {
		e(&t)
	}
	return t.reason()
}

func TestWritesThatStand(t *testing.T) {
	for name, events := range map[string][]event{
		"closed":                            {writes(opener), closes(opener)},
		"a redirection, closed by an exit":  {writes(opener), closes(opener.redirected().exits(0))},
		"the shell closes it last":          {writes(command), closes(command.exits(0)), closes(opener)},
		"a script writes after a failure":   {writes(command), closes(command.diesOf(syscall.SIGKILL)), writes(opener), closes(opener)},
		"a script handles a silent failure": {writes(opener), closes(command.exits(2)), closes(opener)},
		"the same, of a coreutil":           {writes(opener), closesThen(command.exits(2)), closes(opener)},
		"a spawn fails":                     {writes(opener), closes(worker.exits(127)), closes(opener)},
		"a spawn fails, with no output":     {closes(worker.exits(127)), closes(opener)},
		"a pool stops its workers":          {writes(opener), closes(worker.diesOf(syscall.SIGTERM)), closes(opener)},
		"a bystander is killed":             {writes(opener), closes(opener), closes(bystander.diesOf(syscall.SIGKILL))},
		"a bystander exits last":            {writes(opener), closes(opener), closes(bystander.exits(0))},
		"SIGPIPE":                           {writes(command), closes(command.diesOf(syscall.SIGPIPE)), closes(script.exits(141)), closes(opener)},
		"grep finds nothing":                {closesThen(grep.exits(1)), closes(opener)},
		"its script passes that on":         {closesThen(grep.exits(1)), closes(script.exits(1)), closesThen(opener.exits(1))},
		"an answer with output":             {writes(grep), closesThen(grep.exits(1)), closes(script.exits(1)), closes(opener)},
		"the shell fails later":             {writes(command), closes(command.exits(0)), closesThen(opener.exits(1))},
		"a call is refused":                 {errs(syscall.EINVAL), errs(syscall.EXDEV), closes(opener)},
		"a crash after a commit":            {writes(opener), (*tally).startAfresh, closes(opener.diesOf(syscall.SIGKILL))},
	} {
		assert.Empty(t, judge(false, events), name)
		assert.Empty(t, judge(true, events), "%s, under upload", name)
	}
}

func TestWritesThatAreUndone(t *testing.T) {
	const killed = " was killed by SIGKILL"
	for name, c := range map[string]struct {
		events []event
		reason string
	}{
		"the writer fails":             {[]event{writes(command), closes(command.exits(3)), closes(opener)}, "pid 3 (command) exited with status 3"},
		"it closes, and then fails":    {[]event{writes(opener), closesThen(opener.exits(1))}, "pid 1 (opener) exited with status 1"},
		"it fails before any output":   {[]event{closesThen(opener.exits(2))}, "pid 1 (opener) exited with status 2"},
		"the same, under dash":         {[]event{closes(opener), closesThen(command.exits(2)), closes(opener)}, "pid 3 (command) exited with status 2"},
		"a script with set -e":         {[]event{writes(command), closes(command.exits(0)), closes(script.exits(1)), closes(opener)}, "pid 2 (script) exited with status 1"},
		"a silent command is killed":   {[]event{writes(opener), closes(command.diesOf(syscall.SIGTERM)), closes(opener)}, "pid 3 (command) was killed by SIGTERM"},
		"a subshell is killed":         {[]event{writes(opener), closes(worker.diesOf(syscall.SIGKILL)), closes(opener)}, "pid 5 (worker)" + killed},
		"the opener's child goes on":   {[]event{closes(opener.diesOf(syscall.SIGKILL)), writes(command), closes(command)}, "pid 1 (opener)" + killed},
		"grep meets an error":          {[]event{closesThen(grep.exits(2)), closes(opener)}, "pid 4 (grep) exited with status 2"},
		"a writer gives up after grep": {[]event{writes(script), closes(grep.exits(1)), closes(script.exits(1))}, "pid 2 (script) exited with status 1"},
		"a failure after an answer":    {[]event{closes(grep.exits(1)), closes(bystander), closes(script.exits(1))}, "pid 2 (script) exited with status 1"},
		"/proc does not answer":        {[]event{writes(opener), closes(opener.unread())}, "pid 1 (opener) may have failed, since /proc did not say how it ended"},
		"the disk fills for a moment":  {[]event{errs(syscall.ENOSPC), writes(opener), closes(opener)}, "it could not be stored: no space left on device"},
		"killed within its open":       {nil, "its open did not complete"},
	} {
		assert.Equal(t, c.reason, judge(false, c.events), name)
		assert.Equal(t, c.reason, judge(true, c.events), "%s, under upload", name)
	}
}

func TestUploadMustBeClosed(t *testing.T) {
	events := []event{writes(opener), closes(opener.exits(0))}
	assert.Empty(t, judge(false, events))
	assert.Equal(t, "its writer exited without closing it", judge(true, events))
}
