package work_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// partials lists the outputs that are kept for --resume.
func (s *site) partials() []string {
	s.t.Helper()
	found, err := filepath.Glob(s.Backing + "/.dsfs/local/resume/partial/*/*/output")
	require.NoError(s.t, err)
	return found
}

// ran returns the pieces that have run since it was last called.
func (s *site) ran() string {
	defer os.Remove(s.outside("ran"))
	return strings.Join(s.lines("ran"), " ")
}

// numbered prints a piece with its number, and fails or waits at piece 4 if told to.
const numbered = ` -j 1 --split 1 f -- sh -c 'echo $0 >>"$GATES/ran"; sed "1!s/^/$0:/"; [ $0 != 4 ] || ${AT4-true} 4' {#}`

func TestASplitInputResumesFromItsPieces(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		t.Helper()
		s := onMount(t, m)
		for out, flags := range map[string]string{"out": "--out out", "f": "--in-place"} {
			command := "dsfs map --header 1 --repeat-header " + flags + numbered
			s.Write("f", "h\na\nb\nc\nd\ne\n")
			s.Sh("AT4=false "+command).Exits(1, "piece 4", "--resume")
			assert.Len(t, s.partials(), 1)
			s.ran()
			s.Sh(strings.Replace(command, "map", "map --resume", 1)).OK()
			assert.Equal(t, "4 5", s.ran())
			assert.Equal(t, "h\n1:a\n2:b\n3:c\n4:d\n5:e\n", s.Read(out))
			assert.Equal(t, "1\n", s.Sh("stat -c %h "+out).OK())
			assert.Empty(t, s.partials())
		}
	})
}

func TestOnlyWhatIsSoundIsResumed(t *testing.T) {
	t.Parallel()
	const command = "dsfs map --resume --out out" + numbered
	for name, c := range map[string]struct{ damage, ran string }{
		"nothing":         {`true`, "4 5"},
		"a power cut":     {`truncate -s 5 "$1"`, "3 4 5"},
		"zeroed blocks":   {`printf '\0' | dd of="$1" bs=1 seek=2 conv=notrunc status=none`, "2 3 4 5"},
		"torn notes":      {`truncate -s -9 "${1%/*}/notes"`, "3 4 5"},
		"a changed input": {`touch -d yesterday f`, "1 2 3 4 5"},
		"forgetting":      {`dsfs work forget; test ! -e "$1"`, "1 2 3 4 5"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.Write("f", "a\nb\nc\nd\ne\n")
			run := s.StartSh("AT4=gate exec " + command)
			s.awaitStarted("4")
			rig.Eventually(t, "three checkpoints", func() bool {
				return s.Sh(`cat "$1"/.dsfs/local/resume/partial/*/*/notes | wc -l`, s.Backing).Stdout == "3\n"
			})
			require.NoError(t, syscall.Kill(run.PID, syscall.SIGKILL))
			s.KillDaemon()
			s.awaitNoTemporaries()
			s.Remount()
			s.ran()
			s.Sh(c.damage, s.partials()...).OK()
			s.Sh(command).OK()
			assert.Equal(t, c.ran, s.ran())
			assert.Equal(t, "a\nb\nc\nd\ne\n", s.Read("out"))
		})
	}
}

func TestResumeIsAdvisedOnlyIfItCanHelp(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`echo a >good; printf 'a\nb\n"c\n' >bad; mkdir dir`).OK()
	for _, args := range []string{"good missing -- cat", "good dir -- cat", "--split 1 --csv good bad -- cat", "good -- false"} {
		assert.NotContains(t, s.Sh("dsfs map --out {}.out "+args).Exits(1).Stderr, "--resume", args)
	}
	assert.Empty(t, s.partials())
	s.Sh("dsfs map --out {}.out good bad -- grep c").Exits(1, "--resume")
}

func TestDirectoriesThatSIGKILLLeavesGoWithTheNextQueue(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	living, doomed := s.newQueue("-j", "1"), s.newQueue("-j", "1")
	living.add(`echo kept >"$DSFS_WORKER_DIR/f"; gate living; cat "$DSFS_WORKER_DIR/f"`)
	doomed.add(`echo $PPID >"$GATES/worker"; gate doomed`)
	s.awaitStarted("living", "doomed")
	worker, runner := decode[int](t, s.lines("worker")[0]), doomed.status().PID
	s.freeze(runner) // or it would clean up after the worker
	require.NoError(t, syscall.Kill(worker, syscall.SIGKILL))
	require.NoError(t, syscall.Kill(runner, syscall.SIGKILL))
	s.awaitDeath(worker, runner)
	assert.Len(t, lines(s.Sh(`ls $TMPDIR`).OK()), 2)
	rig.Eventually(t, "the sweep", func() bool { return len(lines(s.Sh(`dsfs map - -- true; ls $TMPDIR`).OK())) == 1 })
	s.open("all")
	assert.Equal(t, "kept\n", living.do("sync").OK())
	s.awaitNoTemporaries()
}
