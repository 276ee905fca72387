package advice

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/rules"
)

func TestFor(t *testing.T) {
	now := time.Now()
	for _, c := range []struct {
		command, path string
		// traits has the holder's mode and flags, and the waiter's mode if that is OLD.
		traits string
		cause  Cause
		rule   string
	}{
		{"postgres: checkpointer", "srv/pg/base/5/1259", "OLD", Database, "exempt srv/pg/**"},
		{"/usr/bin/postgres -D pg", "pg/pg_wal/archive_status/0001", "OLD own", Database, "exempt pg/**"},
		{"postgres", "pg/postmaster.pid", "OLD", Database, "exempt pg/**"},
		{"postgres", "global/pg_control", "OLD", Database, "exempt *"},
		{"postgres", "pg.log", "OLD append", LiveLog, "exempt pg.log pg.log[-.][0-9]*"},
		{"mariadbd", "sql/shop/orders.ibd", "OLD", Database, "exempt sql/**"},
		{"python3 app.py", "app.db-wal", "OLD own", Database, "exempt app.db app.db-{wal,shm,journal}"},
		{"cp x app.db", "app.db", "OLD", HalfWritten, "whole app.db"},
		{"server", "var/app.log.1", "OLD", LiveLog, "exempt var/app.log var/app.log[-.][0-9]*"},
		{"server", "out", "OLD append minute", LiveLog, "exempt out out[-.][0-9]*"},
		{"sh", "ledger", "OLD append", Ordinary, ""},
		{"tail -f app.log", "app.log", "SHR writer", Viewer, "exempt app.log app.log[-.][0-9]*"},
		{"less ledger", "ledger", "SHR writer", Viewer, ""},
		{"tool", "tmp/work8274651", "OLD own", OwnHold, "process tmp/work[0-9]*"},
		{"sftp-server", "in/big.log", "OLD day", HalfWritten, "upload in/big.log"},
		{"post", "ledger", "OLD minute", HalfWritten, "whole ledger"},
		{"post", "ledger", "OLD minute writer", Ordinary, ""},
		{"server", "state", "OLD day", KeptOpen, "exempt state"},
		{"server", "app.log", "OLD declared", Ordinary, ""},
		{"postgres", ctl.HiddenName, "OLD", Ordinary, ""},
	} {
		has := func(trait string) bool { return strings.Contains(c.traits, trait) }
		conflict := Conflict{WaiterMode: "SHR", At: now, Holder: history.Blocker{
			Command: c.command, Path: c.path, Mode: c.traits[:3], Since: now, Append: has("append"), Own: has("own"), Declared: has("declared"),
		}}
		switch {
		case has("minute"):
			conflict.At = now.Add(time.Minute)
		case has("day"):
			conflict.At = now.Add(24 * time.Hour)
		}
		if has("writer") {
			conflict.WaiterMode = "OLD"
		}
		a, rule := For(conflict), ""
		if a.Globs != nil {
			rule = a.Kind.String() + " " + strings.Join(a.Globs, " ")
		}
		assert.Equal(t, c.cause, a.Cause, c)
		assert.Equal(t, c.rule, rule, c)
	}
}

func TestCommandSurvivesTheShellAndMatches(t *testing.T) {
	for _, name := range []string{"-rf", "it's $(x) `y`", "a\nb\x1b[2J", "\xff", `*[{\`, "é 2026"} {
		const root = "/mnt/my\tdata\xff'"
		command := For(Conflict{Holder: history.Blocker{Path: name, Own: true}}).Command(root)
		assert.NotRegexp(t, `[[:cntrl:]]`, command)
		out, err := exec.Command("bash", "-c", `dsfs() { printf '%s\0' "$@"; }; `+command).Output()
		require.NoError(t, err)
		words := strings.Split(string(out), "\x00")
		require.Equal(t, []string{"rule", "add", "process", words[3], "--mount", root, ""}, words)
		assert.NotRegexp(t, "^-", words[3])
		r, err := rules.Parse(words[2], words[3])
		require.NoError(t, err)
		assert.True(t, rules.NewSet(r).Match(rules.Process, name), command)
	}
}

func TestOnlyAHolderThatMayNeverFinishHasRemedies(t *testing.T) {
	now := time.Now()
	waiter := ctl.Lock{Mode: "OLD", PID: 1}
	for holder, want := range map[[3]string]string{
		{"tail -f app.log", "app.log", "SHR"}: "view the file with no enqueue: tail -F /m/.ctl/peek/app.log",
		{"server", "app.log", "OLD"}:          "rotate it: dsfs rule add exempt app.log 'app.log[-.][0-9]*' --mount /m",
		{"sqlite3", "app.db", "OLD"}:          "app.db looks like part of a database",
		{"post", "ledger", "OLD"}:             "",
	} {
		row := ctl.Lock{Command: holder[0], QName: "SYSDSN", RName: holder[1], Mode: holder[2], State: ctl.StateOwn, PID: 2, Since: now}
		a := For(Between(waiter, row, false, now))
		assert.Equal(t, want != "", a.Endless(), holder)
		assert.Equal(t, want == "", a.Remedies("/m") == nil, holder)
		assert.Contains(t, strings.Join(a.Remedies("/m"), "\n"), want)
	}
}
