package report

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
)

var now = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

// hold returns an exclusive hold of the given age, by the pid 100+token.
func hold(token int, name string, seconds int) ctl.Lock {
	return ctl.Lock{
		Token: fmt.Sprint(token), Scope: "system", QName: "SYSDSN", RName: name, Mode: "OLD", State: ctl.StateOwn,
		System: "here", PID: 100 + token, TID: 100 + token, Command: "prog", Since: now.Add(-time.Duration(seconds) * time.Second),
	}
}

func waiter(token int, name string, seconds int, blockers ...string) ctl.Lock {
	row := hold(token, name, seconds)
	row.State, row.BlockedBy = ctl.StateWait, blockers
	return row
}

// behind returns the entry of one waiter, whose chain ends at its root blocker.
func behind(holder, row ctl.Lock, chain ...string) ctl.Contention {
	return ctl.Contention{
		Scope: row.Scope, QName: row.QName, RName: row.RName, Holders: []ctl.Lock{holder},
		Waiters: []ctl.Waiter{{Lock: row, Chain: chain, RootBlocker: chain[len(chain)-1]}},
	}
}

func explain(t *testing.T, token string, entries ...ctl.Contention) string {
	t.Helper()
	e := Explanation{site: site{system: "here"}, now: now}
	e.Waits = newGraph(entries).waits(func(row ctl.Lock) bool { return token == "" || row.Token == token }, e.site, now)
	var text strings.Builder
	require.NoError(t, e.WriteText(&text))
	return text.String()
}

func TestLocksTable(t *testing.T) {
	thread := waiter(2, "my ledger", 3, "1", "5", "6", "7")
	thread.TID, thread.Job = 109, "POST"
	var text strings.Builder
	require.NoError(t, Locks(&text, []ctl.Lock{hold(1, "my ledger", 75), thread}, now))
	assert.Equal(t, `
TOKEN  STATE  MODE  TIME   SCOPE   QNAME   RNAME        SYSTEM  JOB   UID  PID      BLOCKED-BY  COMMAND
1      OWN    OLD   1m15s  system  SYSDSN  "my ledger"  here    -     0    101      -           prog
2      WAIT   OLD   3.0s   system  SYSDSN  "my ledger"  here    POST  0    102/109  1,5,6,...   prog
`[1:], text.String())
}

func TestEmptyTables(t *testing.T) {
	var locks, contention strings.Builder
	require.NoError(t, Locks(&locks, nil, now))
	require.NoError(t, Contention(&contention, nil, now))
	assert.Regexp(t, `^TOKEN .* COMMAND\n$`, locks.String())
	assert.Empty(t, contention.String())
}

func TestLongNameWidensOnlyItsRow(t *testing.T) {
	long := strings.Repeat("x", 4000)
	var text strings.Builder
	require.NoError(t, Locks(&text, []ctl.Lock{hold(1, long, 0), hold(2, "f", 0)}, now))
	assert.Contains(t, text.String(), long)
	assert.Less(t, text.Len(), len(long)+400)
}

func TestTextCannotDriveTheTerminal(t *testing.T) {
	const odd = "a\n\x1b[2J\u202e\xff"
	holder, row := hold(1, odd, 1), waiter(2, odd, 1, "1")
	for _, r := range []*ctl.Lock{&holder, &row} {
		r.Command, r.Job, r.System, r.QName = odd, odd, odd, odd
	}
	entry := behind(holder, row, "1")
	entry.Cycles = []ctl.Cycle{{Tokens: []string{"2", "1"}, Description: odd + ` \t`, Remedy: odd}}
	var text strings.Builder
	require.NoError(t, Locks(&text, []ctl.Lock{holder, row}, now))
	require.NoError(t, Contention(&text, []ctl.Contention{entry}, now))
	text.WriteString(explain(t, "", entry))
	text.WriteString(strings.Join(frame{mount: odd, rows: []ctl.Lock{holder, row}}.lines(500, 10), "\n"))
	assert.True(t, utf8.ValidString(text.String()))
	assert.NotRegexp(t, "[aA]\n|\x1b|\u202e", text.String())
	assert.Contains(t, text.String(), `a\n\x1b[2J\u202e\xff \t`, "what is escaped already stays as it is")
}

func TestAge(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Hour: "0.0s", 9999 * time.Millisecond: "9.9s", 59 * time.Second: "59s",
		61 * time.Second: "1m01s", 3720 * time.Second: "1h02m", 49 * time.Hour: "2d01h",
	} {
		assert.Equal(t, want, age(now.Add(-d), now))
	}
}

func TestChainToAnotherSystem(t *testing.T) {
	root := hold(1, "rates", 600)
	root.System, root.Job = "there", "LOAD"
	assert.Equal(t, `
Pid 104 (prog) has waited 5.0s for ledger (OLD, token 4).
  It waits for pid 102 (prog),
    which has held ledger for 30s (OLD, token 2).
  That hold is kept open by pid 103 (prog),
    which has waited 20s for rates (OLD, token 3).
  It waits for pid 101 (prog) in job LOAD on system there,
    which has held rates for 10m00s (OLD, token 1).
The root blocker is pid 101 (prog) in job LOAD on system there.
What to do:
  Let pid 101 finish. To end it now on system there: kill 101
  To make the waiter give up: dsfs cancel 4
`[1:], explain(t, "4",
		behind(root, waiter(3, "rates", 20, "1"), "1"),
		behind(hold(2, "ledger", 30), waiter(4, "ledger", 5, "2"), "2", "3", "1")))
}

func TestChainTakesTheRowsThatLink(t *testing.T) {
	// Job 1 holds a and b. Job 2 waits for both.
	text := explain(t, "3",
		behind(hold(1, "a", 9), waiter(2, "a", 8, "1"), "1"),
		behind(hold(1, "b", 9), waiter(3, "b", 7, "1"), "1"))
	assert.Contains(t, text, "which has held b for")
}

func TestWaitersOfOneCauseAreListedOnce(t *testing.T) {
	entry := ctl.Contention{Holders: []ctl.Lock{hold(1, "f", 9000)}}
	for token := 2; token < 5002; token++ {
		entry.Waiters = append(entry.Waiters, ctl.Waiter{Lock: waiter(token, "f", token, "1"), Chain: []string{"1"}, RootBlocker: "1"})
	}
	text := explain(t, "", entry)
	assert.Regexp(t, `^Pid 5101 `, text, "the longest wait")
	assert.Contains(t, text, "and 4989 more")
	assert.Less(t, strings.Count(text, "\n"), 24)
}

func TestCycleComesWithItsRemedy(t *testing.T) {
	entry := behind(hold(1, "f", 9), waiter(2, "f", 8, "1"), "1")
	entry.Cycles = []ctl.Cycle{{Tokens: []string{"2", "1"}, Description: "it waits for itself", Remedy: "close the file"}}
	text := explain(t, "", entry)
	assert.Contains(t, text, "Suspected deadlock: it waits for itself.\nWhat to do:\n  Close the file.\n")
	assert.NotContains(t, text, "Let pid", "it will never finish")
}

func TestLongCommandIsCutInASentence(t *testing.T) {
	row := waiter(2, "f", 8, "1")
	row.Command = strings.Repeat("é", 200)
	assert.Contains(t, explain(t, "", behind(hold(1, "f", 9), row, "1")), "("+strings.Repeat("é", maxCommand)+"...) has waited")
}

func TestHiddenName(t *testing.T) {
	text := explain(t, "", behind(hold(1, "(hidden)", 9), waiter(2, "f", 8, "1"), "1"))
	assert.Contains(t, text, "has held a resource that you may not see")
}

func TestRemedyFitsTheHolder(t *testing.T) {
	state := func(state byte, err error) site {
		return site{system: "here", stat: func(int) (proc.Stat, error) { return proc.Stat{State: state}, err }}
	}
	row := hold(1, "f", 1)
	assert.Contains(t, state('S', nil).endHold(row), "kill 101")
	assert.Contains(t, state('T', nil).endHold(row), "kill -CONT 101")
	assert.Contains(t, state(0, syscall.ENOENT).endHold(row), "has exited")
	assert.Contains(t, site{system: "here"}.endHold(row), "in the daemon's pid namespace: kill 101")
	row.System = "there"
	assert.Contains(t, state(0, syscall.ENOENT).endHold(row), "on system there: kill 101")
	row.PID = 0
	assert.NotContains(t, state('S', nil).endHold(row), "kill")
}

func TestPIDOfAnotherSystem(t *testing.T) {
	const unused = 1 << 23 // above any pid_max
	twin, remote := waiter(1, "f", 1), waiter(2, "f", 1)
	twin.System, twin.PID = "there", os.Getpid()
	remote.System, remote.PID = "there", unused
	here, rows := site{system: "here", stat: proc.ReadStat}, []ctl.Lock{twin, remote}

	chosen, err := here.process(fmt.Sprint(os.Getpid()), rows)
	require.NoError(t, err)
	assert.Empty(t, chosen.of(rows), "a local process is not its namesake elsewhere")
	chosen, err = here.process(fmt.Sprint(unused), rows)
	require.NoError(t, err)
	assert.Equal(t, []ctl.Lock{remote}, chosen.of(rows))
}

func TestFrameFitsAndKeepsTheBlocker(t *testing.T) {
	rows := []ctl.Lock{hold(900, "idle", 5000), hold(1, strings.Repeat("dir/", 30)+"ledger", 999)}
	for token := 2; token < 100; token++ {
		rows = append(rows, waiter(token, "ledger", token, "1"))
	}
	f := frame{mount: "/mnt", site: site{system: "here"}, rows: rows, now: now}
	for height := range 110 {
		for _, width := range []int{1, 12, 80} {
			lines := f.lines(width, height)
			require.Len(t, lines, min(height, len(rows)+2))
			for _, line := range lines {
				require.LessOrEqual(t, utf8.RuneCountInString(line), width)
			}
		}
	}
	assert.Equal(t, []string{
		"03:04:05  98 waiters, 2 holds  (q quits)  /mnt",
		"TIME    STATE  MODE  TOKEN  BLOCKED-BY  PID  RESOURCE                    COMMAND",
		"1m39s   WAIT   OLD   99     1           199  ledger                      prog",
		"1m38s   WAIT   OLD   98     1           198  ledger                      prog",
		"16m39s  OWN    OLD   1      -           101  .../dir/dir/dir/dir/ledger  prog",
		"... and 97 more",
	}, f.lines(80, 6))
}
