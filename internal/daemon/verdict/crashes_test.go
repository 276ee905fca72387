package verdict

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/internal/common/mark"
)

func TestOnlyACrashCounts(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSEGV, syscall.SIGABRT | 0x80} { // 0x80 says that it dumped core
		assert.True(t, opener.diesOf(signal).crashed(), signal)
	}
	for _, c := range []closer{opener, opener.exits(9), opener.unread(), opener.diesOf(syscall.SIGTERM), opener.diesOf(syscall.SIGINT), opener.diesOf(syscall.SIGPIPE)} {
		assert.False(t, c.crashed(), c)
	}
}

func TestWhichCrashLeavesAFileIncomplete(t *testing.T) {
	empty, half, more := mark.Content{Modified: 1}, mark.Content{Size: 4, Modified: 2}, mark.Content{Size: 8, Modified: 3}
	logger := opener
	logger.stderr = true
	fresh, rewritten := crashes{emptied: true}, crashes{emptied: true, destroyed: true}
	for name, c := range map[string]struct {
		write   crashes
		deaths  []death
		final   mark.Content
		culprit string
	}{
		"the opener":                     {fresh, []death{{opener, half}}, half, "opener"},
		"a command, of its output":       {fresh, []death{{command, half}}, half, "command"},
		"before the first byte":          {rewritten, []death{{opener, empty}}, empty, "opener"},
		"a script, and then its command": {fresh, []death{{opener, half}, {bystander, more}}, more, "bystander"},
		"it wrote after a sync":          {crashes{emptied: true, synced: &half}, []death{{opener, more}}, more, "opener"},

		"no crash":                   {rewritten, nil, half, ""},
		"it only inherited the file": {fresh, []death{{bystander, half}}, half, ""},
		"another writes afterwards":  {fresh, []death{{command, half}}, more, ""},
		"an update":                  {crashes{}, []death{{opener, half}}, half, ""},
		"it was and is empty":        {fresh, []death{{opener, empty}}, empty, ""},
		"synced":                     {crashes{emptied: true, synced: &half}, []death{{opener, half}}, half, ""},
		"its standard error":         {rewritten, []death{{logger, half}, {bystander, half}}, half, ""},
		"2>&1":                       {rewritten, []death{{opener, half}, {command, half}, {opener, half}, {command, half}}, half, ""},
	} {
		c.write.opener = opener.pid
		for _, d := range c.deaths {
			c.write.crashed(d.closer, d.left)
		}
		var culprit string
		if found := c.write.culprit(c.final); found != nil {
			culprit = found.name
		}
		assert.Equal(t, c.culprit, culprit, name)
	}
}
