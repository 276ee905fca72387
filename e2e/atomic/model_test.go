package atomic_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

var (
	modelRounds = flag.Int("atomic.rounds", 7, "how many random scripts the model test runs on each mount")
	modelSeed   = flag.Uint64("atomic.seed", 1, "the seed of the first")
)

// changes has a command for each kind of change. A and B stand for random names, and N for a number.
var changes = []string{
	`echo N >A`, `echo N >A`, `echo N >>A`, `echo N >>A`, `echo N 1<>A`, `truncate -s N A`, `fallocate -l N A`,
	`head -c 1200N /dev/zero >A`, `cp -p A B`, `sed -i s/1/N/ A`,
	`mkdir A`, `mkdir A`, `rmdir A`, `rm A`, `rm -r A`, `mv -T A B`, `mv -T A B`, `mv -T A B`,
	`ln -PT A B`, `ln -sfT nowhere/N A`, `chmod 7N A`, `chown -h N:N A`, `touch -hd @N A`,
	`setfattr -hn user.k -v N A`, `setfattr -hx user.k A`, `setfacl -Pm u:N:r A`,
	`{ rm A; echo N >&3; } 3>>A`, `{ mv -T A B; echo N >&3; } 3<>A`,
}

// A script is random changes. Many fail, and each prints its status.
type script struct{ *rand.Rand }

func (s script) name() string {
	name := string(rune('a' + s.IntN(4)))
	for depth := 0; depth < 2 && s.IntN(5) < 2; depth++ {
		name += "/" + string(rune('a'+s.IntN(2)))
	}
	return name
}

func (s script) lines(n int) (lines []string) {
	for range n {
		number := fmt.Sprint(s.IntN(8), s.IntN(8))
		fill := strings.NewReplacer("A", s.name(), "B", s.name(), "N", strings.ReplaceAll(number, " ", ""))
		lines = append(lines, "{ "+fill.Replace(changes[s.IntN(len(changes))])+"; } 2>/dev/null; echo $?")
	}
	return lines
}

// withSteps returns changes with atomic steps among them, and what a plain directory must be given for the same result.
func (s script) withSteps() (job, plain []string) {
	for range 4 {
		lines := s.lines(1 + s.IntN(8))
		step := `dsfs run --atomic -- bash -c '` + strings.Join(lines, "\n")
		switch s.IntN(4) {
		case 0:
			job = append(job, step+"\nexit 1' >/dev/null 2>&1")
		case 1:
			job, plain = append(job, step+"'"), append(plain, lines...)
		default:
			job, plain = append(job, lines...), append(plain, lines...)
		}
	}
	return job, plain
}

func TestARandomScriptLeavesAllOrNothing(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.AllowLog("unfinished job")
		for round := range uint64(*modelRounds) {
			checkRandomScript(t, m, *modelSeed+round)
		}
	})
}

func checkRandomScript(t *testing.T, m *rig.Mount, seed uint64) {
	t.Helper()
	s, dir, peer := script{rand.New(rand.NewPCG(seed, 0))}, fmt.Sprint("tree", seed), rig.NewShell(t)
	bash := func(sh rig.Shell, lines ...string) string {
		return sh.Run("bash", "-c", strings.Join(lines, "\n")).OK()
	}
	setUp := strings.Join(s.lines(12), "\n")
	for _, sh := range []rig.Shell{m.Shell, peer} {
		bash(sh, "mkdir -p "+dir+"/{a/a,b}; cd "+dir+"; for f in c d a/b a/a/a b/a; do echo 1 $f >$f; done", setUp, "find . -exec touch -hd @1000 {} +")
	}
	here, stored := m.In(m.Path(dir)), filepath.Join(m.Backing, dir)
	want, exact := survey(t, stored, true), true
	job, plain := s.withSteps()
	begun := "set +e\n" + strings.Join(job[:1+s.IntN(len(job))], "\n") + "\n:"
	// underWay returns the job at some point in its script, which may be in the middle of a call.
	underWay := func() *rig.Process {
		p := here.Start(atomically(begun + "; echo under way\n" + strings.Join(job, "\n") + "\nread -r")...)
		p.AwaitOutput("under way")
		time.Sleep(time.Duration(s.IntN(20_000)) * time.Microsecond)
		return p
	}
	switch seed % 7 {
	case 0:
		begun = "set +e\n" + strings.Join(job, "\n") + "\n:"
		statuses := here.Run(atomically(begun)...).OK()
		require.Equal(t, bash(peer.In(filepath.Join(peer.Dir(), dir)), plain...), statuses, "seed %d:\n%s", seed, begun)
		want, exact = survey(t, filepath.Join(peer.Dir(), dir), false), false
	case 1:
		here.Run(atomically(begun + "; exit 3")...).Exits(3)
	case 2:
		here.Run(atomically(begun + "; kill -9 $$")...).Exits(137)
	case 3:
		underWay().Kill()
	case 4:
		p := underWay()
		m.KillDaemon()
		p.Wait()
		m.Remount()
	case 5: // the same mechanism, for one name
		here.Run("dsfs", "run", "--dd", "TREE:old,keep,restore=.", "--", "bash", "-c", begun+"; exit 3").Exits(3)
	case 6:
		here.Run(atomically(begun + "; kill -9 $PPID; " + strings.Join(plain, "\n") + "\n:")...).Exits(137)
	}
	m.AwaitIdle()
	require.Equal(t, want, survey(t, m.Path(dir), exact), "through the mount, seed %d:\n%s", seed, begun)
	require.Equal(t, want, survey(t, stored, exact), "in the backing directory, seed %d:\n%s", seed, begun)
}
