package work_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestRunnersOfAShareRunEachItemOnce(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"--out 'out/{/}'", "--in-place", ""} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.Sh(`mkdir in; for n in $(seq 100); do echo $n >in/$n; done`).OK()
			command := "dsfs map -j 2 --share s " + flags + " in/*" + logged
			var printed []string
			for _, run := range []*rig.Process{s.StartSh(command), s.StartSh(command), s.StartSh(command)} {
				printed = append(printed, lines(run.Wait().OK())...)
			}
			assert.Empty(t, s.Sh(command).OK(), "a late runner")
			assert.ElementsMatch(t, lines(s.Sh(`ls in/*`).OK()), s.lines("ran"))
			assert.Equal(t, flags == "", len(printed) == 100)
		})
	}
}

func TestADeadRunnersItemGoesToOneThatWaitsForIt(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]func(runner, command int) error{
		"the runner": func(runner, _ int) error { return syscall.Kill(runner, syscall.SIGKILL) },
		"its command first": func(runner, command int) error {
			_ = syscall.Kill(command, syscall.SIGTERM)
			return syscall.Kill(runner, syscall.SIGTERM)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.Sh(`for n in 1 2 3 4; do echo $n >$n; done`).OK()
			const command = `exec dsfs map -j 1 --share s --out out/{} 1 2 3 4 -- sh -c 'cat; exec ${GATE-true} stuck'`
			first := s.Env("GATE=gate").StartSh(command)
			stuck := s.pid("stuck")
			second := s.StartSh(command)
			s.AwaitWaiting(second)
			rig.Eventually(t, "the other items", func() bool { return len(s.stored()) == 4+3 })
			require.NoError(t, kill(first.PID, stuck))
			second.Wait().OK()
			assert.Equal(t, "1\n2\n3\n4\n", s.Sh("cat out/*").OK())
		})
	}
}

func TestEveryRunnerHasTheStatusOfTheWhole(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`echo 1 >a; echo 2 >b`).OK()
	const rest = ` --share s --out out/{} a b -- sh -c 'echo $0 >>"$GATES/ran"; [ $0 = a ] || [ -e fixed ] || exit 7; cat' {}`
	s.Sh("dsfs map"+rest).Exits(1, "item 2 (b) failed: exit status 7", "--resume")
	s.Sh("touch fixed; dsfs map"+rest).Exits(1, "item 2 (b) failed: exit status 7 (under another runner")
	assert.Len(t, s.lines("ran"), 2)
	s.ran()
	s.Sh("dsfs map --resume" + rest + "; dsfs map" + rest).OK()
	assert.Equal(t, "b", s.ran())
	s.Sh("echo new >a; dsfs map" + rest).OK()
	assert.Equal(t, "a", s.ran())
}

func TestRunnersThatDifferAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`echo a >a; dsfs map --share s --out out/{} a -- cat; dsfs map --share s -j 7 --out "$PWD/out/{}" a -- cat`).OK()
	for _, args := range []string{"--out out/{} a -- rev", "--out other/{} a -- cat", "--in-place a -- cat"} {
		s.Sh("dsfs map --share s "+args).Exits(1, "share s was begun with a different command", "-- cat", "dsfs work forget --share s")
	}
	s.Sh(`dsfs work forget --share s; dsfs map --share s --out out/{} a -- rev`).OK()
	s.Sh(`dsfs work forget --share none`).Exits(1, "no share called none")
	s.Sh(`dsfs map --share ../s a -- cat`).Exits(2, "not a valid name")
	s.Sh(`dsfs alloc g --gdg --limit 1; dsfs map --share t --out 'g(+1)' a -- cat`).Exits(2, "new generation")
}
