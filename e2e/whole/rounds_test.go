package whole_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

var (
	rounds     = flag.Int("whole.rounds", 96, "how many writers are killed, half of them with passthrough; half as many meet a failure")
	roundsSeed = flag.Uint64("whole.seed", 1, "the seed of the moments at which they are")
)

// lines returns content that tells every line of one version from the other's.
func lines(version string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "%s-%06d-%s\n", version, i, strings.Repeat("x", 60))
	}
	return text.String()
}

// copiers returns programs that each copy the file source to f.csv.
func copiers(t *testing.T, source string) [][]string {
	t.Helper()
	sh, testdata := rig.NewShell(t), rig.Source("e2e/whole/testdata")
	sh.Sh(`javac -d . "$1/Copy.java"; cobc -x -free -o copy "$1/copy.cob"`, testdata).OK()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, source) }))
	t.Cleanup(server.Close)
	const loop = `while read -r line; do echo "$line"; done <"$1" >f.csv`
	return [][]string{
		{"bash", "-c", loop, "-", source},
		{"dash", "-c", loop, "-", source},
		append(python(`with open("f.csv", "w", buffering=1) as f: f.writelines(open(sys.argv[1]))`), source),
		{"java", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp", sh.Dir(), "Copy", source, "f.csv"},
		{"env", "DD_SOURCE=" + source, "DD_TARGET=f.csv", sh.Dir() + "/copy"},
		{"cp", source, "f.csv"},
		{"rsync", "--inplace", "--ignore-times", "--bwlimit=4M", source, "f.csv"},
		{"curl", "-sS", "--noproxy", "*", "--limit-rate", "4M", "-o", "f.csv", server.URL},
	}
}

// awaitOpen returns once a writer has the file, or has exited.
func awaitOpen(m *rig.Mount, writer *rig.Process) {
	for writer.Running() && len(m.Locks()) == 0 {
		time.Sleep(100 * time.Microsecond)
	}
}

// takeFailure returns what the latest failed write had written, and purges every version.
func takeFailure(m *rig.Mount) string {
	return m.Sh(`cat "$(find .ctl/failed -type f | sort | tail -n 1)"; dsfs versions --purge f.csv >&2`).OK()
}

func TestReadersGetOldOrNewWhereverAWriterIsKilled(t *testing.T) {
	old, fresh, source := lines("old", 3000), lines("new", 2000), rig.TempDir(t)+"/source"
	require.NoError(t, os.WriteFile(source, []byte(fresh), 0o644))
	programs := copiers(t, source)
	modes(t, rig.Options{Deadline: time.Minute + time.Duration(*rounds)*2*time.Second}, func(t *testing.T, m *rig.Mount) {
		// How long each program has the file open is the range of its kills.
		lasts := make([]time.Duration, len(programs))
		for i, argv := range programs {
			m.AwaitIdle()
			writer := m.Start(argv...)
			awaitOpen(m, writer)
			start := time.Now()
			writer.Wait().OK()
			lasts[i] = time.Since(start)
			require.True(t, content(m, "f.csv") == fresh, "%s does not copy", argv[0]) //nolint:testifylint // the two are too long to print
		}

		random, seen := rand.New(rand.NewPCG(*roundsSeed, 0)), map[string]int{}
		for round := range *rounds / 2 {
			i, before := round%len(programs), old
			m.Write("f.csv", old)
			if random.IntN(4) == 0 {
				before = absent
				m.Run("rm", "f.csv").OK()
			}
			m.AwaitIdle()
			writer := m.Start(programs[i]...)
			awaitOpen(m, writer)
			reader := m.Start("cat", "f.csv")
			time.Sleep(time.Duration(random.Float64() * 1.2 * float64(lasts[i])))
			crash := random.IntN(6) == 0
			written, _ := os.ReadFile(m.Backing + "/f.csv") // it may not exist
			if crash {
				m.KillDaemon()
			}
			_ = unix.Kill(-writer.PID, unix.SIGKILL) // it may have finished
			succeeded := writer.Wait().Status == 0
			first := reader.Wait()
			if crash {
				m.Remount()
			}

			outcomes := map[string]string{before: "old", fresh: "new"}
			after := content(m, "f.csv")
			require.NotEmpty(t, outcomes[after], "round %d, %s: a mixture of %d bytes", round, programs[i][0], len(after))
			require.True(t, first.Status != 0 || outcomes[first.Stdout] != "", "round %d, %s: the reader got a mixture", round, programs[i][0])
			require.False(t, succeeded && !crash && after != fresh, "round %d, %s: a write that succeeded was taken back", round, programs[i][0])
			if after != fresh && strings.HasPrefix(string(written), "new-") {
				require.True(t, strings.HasPrefix(takeFailure(m), "new-"), "round %d, %s: what was undone is not kept", round, programs[i][0])
			}
			seen[outcomes[after]]++
			assert.Empty(t, m.Sh(`ls -A "$1" | grep -vxF -e f.csv -e .dsfs || :`, m.Backing).OK())
		}
		t.Log(seen)
		assert.Positive(t, seen["old"], "no kill came in the middle of a write")
	})
}

// Each script copies the file $1 to f.csv, and meets a failure after $2 lines.
var (
	failingScripts = []string{
		`head -n $2 "$1" | cat - missing >f.csv`,
		`dash -c 'head -n $2 "$1" | cat - missing >f.csv; exit' - "$@"`,
		`(head -n $2 "$1"; exit 3) >f.csv`,
		`dash -ec 'head -n $2 "$1"; sort missing; cat "$1"' - "$@" >f.csv`,
		`awk -v cut=$2 'NR > cut { exit 2 } { print >"f.csv" }' "$1"`,
		`python3 -ISc 'import sys
with open("f.csv", "w") as f:
    f.writelines(open(sys.argv[1]).readlines()[:int(sys.argv[2])])
    raise OSError' "$@"`,
	}
	handlingScripts = []string{
		`{ head -n $2 "$1"; sort missing || :; tail -n +$(($2 + 1)) "$1"; } >f.csv`,
		`{ head -n $2 "$1" | cat - missing || tail -n +$(($2 + 1)) "$1"; } >f.csv`,
		`{ cat "$1"; cmp -s "$1" /dev/null || sort missing || :; } >f.csv`,
		`set +o pipefail; { cat "$1" "$1" "$1" 2>&9 | head -n 2000; } >f.csv 9>&1`,
		`python3 -ISc 'import os, sys
with open("f.csv", "w") as f:
    f.write(open(sys.argv[1]).read()); f.flush()
    try: os.posix_spawn("/missing", ["missing"], {})
    except OSError: pass' "$@"`,
	}
)

func TestReadersGetOldOrNewWhereverAWriterMeetsAFailure(t *testing.T) {
	t.Parallel()
	old, fresh, source := lines("old", 3000), lines("new", 2000), rig.TempDir(t)+"/source"
	require.NoError(t, os.WriteFile(source, []byte(fresh), 0o644))
	scripts := slices.Concat(failingScripts, handlingScripts)
	modes(t, rig.Options{Deadline: time.Minute + time.Duration(*rounds)*time.Second}, func(t *testing.T, m *rig.Mount) {
		random := rand.New(rand.NewPCG(*roundsSeed, 0))
		for round := range *rounds / 4 {
			script, cut := scripts[round%len(scripts)], 1+random.IntN(1999)
			m.Write("f.csv", old)
			m.AwaitIdle()
			writer := m.StartSh(script, source, fmt.Sprint(cut))
			awaitOpen(m, writer)
			first := m.Run("cat", "f.csv").OK()
			fails := slices.Contains(failingScripts, script)
			require.Equal(t, fails, writer.Wait().Status != 0, "round %d: %s", round, script)

			want := map[bool]string{true: old, false: fresh}[fails]
			require.True(t, first == want && content(m, "f.csv") == want, "round %d: %s", round, script)
			if fails {
				kept := takeFailure(m)
				require.True(t, kept == lines("new", cut), "round %d: %d bytes are kept of %s", round, len(kept), script) //nolint:testifylint // the two are too long to print
			}
		}
	})
}

// Making a small file whole takes longer than writing it, so most kills come within open(2).
func TestWriterKilledWithinItsOpenLeavesNoEmptyFile(t *testing.T) {
	modes(t, rig.Options{}, func(t *testing.T, m *rig.Mount) {
		random := rand.New(rand.NewPCG(*roundsSeed, 0))
		for round := range 20 {
			writer := m.StartSh(`echo started; for ((i = 0; ; i++)); do echo whole >"$1-$i.csv"; done`, fmt.Sprint(round))
			writer.AwaitOutput("started")
			time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
			writer.Kill()
		}
		m.AwaitIdle()
		assert.Empty(t, m.Sh(`find . -name '*.csv' -empty`).OK())
		m.AwaitLog("a write was undone") // or else no kill came during a write
	})
}
