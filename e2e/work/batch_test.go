package work_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

// So many brief items are run in batches, from about the twentieth on. What these
// tests assert is true of any map, and batches must not change it.
const briefItems = 200

// briefInputs writes in/001 and on, and returns all their content in order.
func (s *site) briefInputs() (all string) {
	s.t.Helper()
	require.NoError(s.t, os.Mkdir(filepath.Join(s.Backing, "in"), 0o755))
	for n := 1; n <= briefItems; n++ {
		require.NoError(s.t, os.WriteFile(filepath.Join(s.Backing, fmt.Sprintf("in/%03d", n)), fmt.Appendln(nil, n), 0o644))
		all += fmt.Sprintln(n)
	}
	return all
}

// briefMap starts a map that copies each input, and first runs script for item 100.
func (s *site) briefMap(flags, script string) *rig.Process {
	s.t.Helper()
	return s.StartSh(`exec dsfs map -j 2 `+flags+` in/* -- sh -c "$1"`,
		`echo $DSFS_ITEM >>"$GATES/ran"; [ $DSFS_ITEM != 100 ] || { `+script+`; }; read -r n; echo $n`)
}

func TestASlowItemAmongBriefOnesHoldsOnlyItsOwnDatasets(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	want := s.briefInputs()
	writer := s.Hold(rig.OLD, "in/150")
	run := s.briefMap("--out out/{/}", `dsfs work flush; cat in/100 >/dev/null; gate slow`)
	q := s.onlyQueue()
	// Asking for the status all along would take half of a slow machine from the items.
	rig.Eventually(t, "the start of all the others", func() bool { return len(s.lines("ran")) == briefItems-1 })
	q.await("all the others", func(st status) bool { return st.Succeeded == briefItems-2 && st.Running == 1 && st.Waiting == 1 })
	held := s.AwaitHolders("out/100", 1)[0]
	assert.Equal(t, q.name+"/100", held.Job)
	assert.Contains(t, s.Read(".ctl/work/"+q.name+"/items.json"), `"token":"`+held.Token+`"`)
	s.Await("the release of the others", func(rows []ctl.Lock) bool {
		return !slices.ContainsFunc(rows, func(row ctl.Lock) bool {
			return !strings.HasSuffix(row.RName, "/100") && !strings.HasSuffix(row.RName, "/150")
		})
	})
	writer.Kill()
	s.open("slow")
	run.Wait().OK()
	assert.Equal(t, want, s.Sh("cat out/*").OK())
	assert.Len(t, s.lines("ran"), briefItems)
}

func TestAFailureAmongBriefItemsIsThatItemsAlone(t *testing.T) {
	t.Parallel()
	for script, why := range map[string]string{"exit 3": "exit status 3", "kill -9 $PPID; sleep 9": "died"} {
		t.Run(why, func(t *testing.T) { // not in parallel, which emulation is too slow for
			s := newSite(t)
			want := strings.Replace(s.briefInputs(), "\n100\n", "\n", 1)
			assert.Equal(t, want, s.briefMap("", script).Wait().Exits(1, "item 100 (in/100) failed", why, "1 of 200 items failed").Stdout)
			assert.Len(t, s.lines("ran"), briefItems)
		})
	}
}

func TestAnItemWaitsForTheOutputOfTheOneBefore(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.briefInputs()
	// Inside that item's hold, it would change a file that is about to be replaced.
	s.briefMap("--in-place", `for n in $(seq 85 99); do if grep -qx $n "$GATES/ran"; then echo $n >>"$GATES/late"; echo late >>in/0$n; fi; done`).Wait().OK()
	assert.Len(t, lines(s.Sh(`grep -l late in/* || true`).OK()), len(s.lines("late")))
}

func TestBriefItemsInPlaceAreResumedOnceEach(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	want := strings.ReplaceAll(s.briefInputs(), "\n", "+\n")
	const command = `exec dsfs map -j 2 --resume --in-place in/* -- sh -c '[ $DSFS_ITEM != "$STOP" ] || kill -$SIGNAL $RUNNER; read -r n; echo $n+'`
	for stop, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		s.Sh(fmt.Sprintf(`export STOP=%d SIGNAL=%d RUNNER=$$; %s`, 60*(stop+1), sig, command)).Exits(128 + int(sig))
		s.AwaitIdle()
	}
	s.Sh(command).OK()
	assert.Equal(t, want, s.Sh("cat in/*").OK())
}
