package batch

import (
	"encoding/hex"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
)

const accounts = 2000

func example(script string) string { return rig.Source("examples/nightly/" + script) }

// nightly returns what the example's datasets must hold after a number of nights.
func nightly(night int) (master, report, csv string) {
	var m, r, c strings.Builder
	c.WriteString("ACCOUNT,OPENING,CLOSING\n")
	for i := 1; i <= accounts; i++ {
		amount := i - 1
		if i%2 == 1 {
			amount = -i
		}
		fmt.Fprintf(&m, "%08d%06d%+012d%-54s", i, night, night*amount, fmt.Sprint("CUSTOMER ", i))
		fmt.Fprintf(&r, "%08d%s%s", i, packed((night-1)*amount), packed(night*amount))
		fmt.Fprintf(&c, "%d,%d,%d\n", i, (night-1)*amount, night*amount)
	}
	return m.String(), r.String(), c.String()
}

// packed returns a number as PIC S9(11) COMP-3.
func packed(n int) []byte {
	digits := fmt.Sprintf("%011dc", n)
	if n < 0 {
		digits = fmt.Sprintf("%011dd", -n)
	}
	data, _ := hex.DecodeString(digits)
	return data
}

// same spares the reader a diff of two long files.
func same(t *testing.T, want, got, what string) {
	t.Helper()
	if want != got {
		t.Fatalf("%s: want %d bytes %.60q..., got %d bytes %.60q...", what, len(want), want, len(got), got)
	}
}

func TestTheNightlyExample(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Run(example("setup.sh")).OK()
	assert.Equal(t, "HEADER MONDAY       00000003-00000000003", m.Sh("head -c 40 monday | iconv -f IBM037").OK())
	reader := m.Start(example("reader.sh"), "0.05")
	for range 4 {
		m.Run(example("nightly.sh")).OK()
	}
	m.Sh("echo 99999999+00000000100 >>transactions").OK()
	m.Run(example("nightly.sh")).Exits(8, "no account 99999999")

	master, report, csv := nightly(4)
	same(t, master, m.Read("master"), "the master")
	same(t, report, m.Read("reports/G0004V00"), "the report")
	same(t, csv, m.Read("balances.csv"), "the export")
	assert.Equal(t, []string{"G0002V00", "G0003V00", "G0004V00"}, list(t, m.Path("reports")))
	reader.AwaitOutput("night 4: 2000 accounts balance")
	assert.NotContains(t, reader.Kill().Stdout, "mixture")
}

// kill sends SIGKILL to the newest process of the batch that has a name, if any has.
func kill(batch *rig.Process, name string) {
	for _, pid := range slices.Backward(slices.Sorted(slices.Values(proc.All()))) {
		st, err := proc.ReadStat(pid)
		if err == nil && st.Name == name && slices.ContainsFunc(proc.Lineage(pid), func(id proc.ID) bool { return id.PID == batch.PID }) {
			_ = unix.Kill(pid, unix.SIGKILL) // it may have just exited
			return
		}
	}
}

var nightlyKills = flag.Int("nightly.kills", 5, "how many times the nightly example is killed")

func TestTheBatchKilledAtRandomPoints(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1964, 360))
	undone := 0
	m := rig.New(t)
	m.AllowLog("unfinished job")
	m.Run(example("setup.sh")).OK()
	start := time.Now()
	m.Run(example("nightly.sh")).OK()
	// Kills fall at random in a span that follows the machine's speed, so
	// that about half come before the posting is complete.
	span := time.Since(start).Seconds()

	night, reads := 1, 0
	reader := m.Start(example("reader.sh"), "0.05")
	stopReader := func() {
		_ = unix.Kill(-reader.PID, unix.SIGKILL) // a dead mount may have ended it
		seen := reader.Wait().Stdout
		require.NotContains(t, seen, "mixture")
		require.Equal(t, strings.Count(seen, "\n"), strings.Count(seen, " 2000 accounts balance\n"), seen)
		reads += strings.Count(seen, "\n")
	}
	// It goes on until one posting has stood, and one has been undone.
	for round := 0; round < *nightlyKills || night == 1 || undone == 0; round++ {
		require.Less(t, round, *nightlyKills+100, "%d postings stood, and %d were undone", night-1, undone)
		victim := []string{"program", "wrapper", "batch", "daemon", "host"}[round%5]
		old, _, _ := nightly(night)
		next, _, _ := nightly(night + 1)
		batch := m.Start(example("nightly.sh"))
		if round == 0 { // chance seldom finds this moment
			for m.Stored("master") == old && batch.Running() {
				time.Sleep(time.Millisecond)
			}
		} else {
			time.Sleep(time.Duration(random.Float64() * span * float64(time.Second)))
		}
		begun := m.Stored("master") != old
		switch victim {
		case "program":
			kill(batch, "post")
		case "wrapper":
			kill(batch, "dsfs")
		case "batch":
			_ = unix.Kill(-batch.PID, unix.SIGKILL) // it may have just exited
		case "daemon":
			m.KillDaemon()
		case "host":
			freeze(t, m.Daemon())
			_ = unix.Kill(-batch.PID, unix.SIGKILL) // it may have just exited
			m.KillDaemon()
		}
		status := batch.Wait().Status
		if !m.Daemon().Running() {
			stopReader()
			m.Remount()
			reader = m.Start(example("reader.sh"), "0.05")
		}
		m.Await("the jobs to end", func(rows []ctl.Lock) bool {
			return !slices.ContainsFunc(rows, func(row ctl.Lock) bool { return row.Job != "" })
		})

		what := fmt.Sprintf("round %d, which killed the %s", round, victim)
		if got := m.Read("master"); got == next || status == 0 {
			same(t, next, got, what)
			night, span = night+1, span/1.1
		} else {
			same(t, old, got, what)
			span *= 1.1
			if begun {
				undone++
			}
		}
		// The newest report is that of the master's night.
		_, report, _ := nightly(night)
		newest := slices.Max(list(t, m.Path("reports")))
		require.Equal(t, fmt.Sprintf("G%04dV00", night), newest, what)
		same(t, report, m.Read(filepath.Join("reports", newest)), what)
		require.Equal(t, 1+accounts, strings.Count(m.Read("balances.csv"), "\n"), what)
		require.Empty(t, journal(t, m), what)
	}
	stopReader()
	t.Logf("%d postings stood, and the reader saw %d whole versions", night-1, reads)
	assert.Positive(t, reads)
	t.Logf("%d postings were undone after they had changed the master", undone)
}
