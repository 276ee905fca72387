package work_test

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// once runs a map in any mode until it has dealt with the files in in/.
func (s *site) once(mode, args string) {
	s.t.Helper()
	if mode != "--watch" {
		s.Sh("dsfs map " + mode + " in/* " + args).OK()
		return
	}
	// It is the newest file, so one worker takes it last.
	s.Sh(`date +%N >in/last`).OK()
	before := s.runs("in/last")
	run := s.StartSh(`exec dsfs map -j 1 --watch 'in/*' ` + args)
	s.awaitIdleAfter("in/last", before+1)
	assert.Empty(s.t, s.stop(run).Stderr)
}

var modes = []string{"--resume", "--share s", "--watch"}

// plus is a command that adds a + to each line, and notes its input's name.
const plus = ` -- sh -c 'echo "$0" >>"$GATES/ran"; sed "s/$/+/"' {}`

func TestAChangeThatKeepsTheSizeAndTimeIsSeen(t *testing.T) {
	t.Parallel()
	for _, mode := range modes {
		for flags, dir := range map[string]string{"--out out/{/}": "out", "--in-place": "in"} {
			t.Run(mode+" "+flags, func(t *testing.T) {
				t.Parallel()
				s := newSite(t)
				s.Sh(`mkdir in; echo 1 >in/small; echo 1 >in/same; seq 30000 >in/large`).OK()
				s.once(mode, flags+plus)
				s.Sh(`for f in in/small in/large; do touch -r $f time; printf 2 | dd of=$f conv=notrunc status=none; touch -r time $f; done; chmod 600 in/same`).OK()
				s.once(mode, flags+plus)
				assert.Equal(t, []int{2, 2, 1}, []int{s.runs("in/small"), s.runs("in/large"), s.runs("in/same")})
				assert.Equal(t, "22", s.Sh(`head -qc 1 $1/small $1/large`, dir).OK())
			})
		}
	}
}

func TestAFileIsNotTransformedInPlaceTwice(t *testing.T) {
	t.Parallel()
	s := newSite(t, "--allow-other")
	const first, second = `dsfs map --resume --in-place in/* -- sed 's/$/+/'`, `dsfs map --resume --in-place in/* -- sed 's/^/-/'`
	s.Sh(`mkdir in; echo a >in/small; seq 30000 >in/large; chmod -R a+rwX .; ` + first).OK()
	want := s.Sh(`cat in/*`).OK()
	s.Sh(`touch in/*; ` + first).OK()
	s.Sh(`mv in/small in/tiny; ` + first).OK()
	s.As(rig.Alice).Sh(first).OK()
	assert.Equal(t, want, s.Sh(`cat in/*`).OK())

	s.Sh(second + ";" + first + ";" + second).OK()
	assert.Equal(t, "-a+\n", s.Read("in/tiny"), "a script of two maps was run again")
	s.Sh(`echo b >>in/tiny; `+first).Exits(1, "in/tiny", "appended to", "without --resume")
	assert.Equal(t, "-a+\nb\n", s.Read("in/tiny"))
	s.Sh(`dsfs map --in-place in/tiny -- sed 's/$/+/'`).OK()
	assert.Equal(t, "-a++\nb+\n", s.Read("in/tiny"))
}

func TestWhatAnEditedProgramDidIsNotPassedOff(t *testing.T) {
	t.Parallel()
	for _, mode := range modes[:2] {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			edit := func(word string) {
				require.NoError(t, os.WriteFile(s.outside("fix"), []byte("sed s/$/"+word+"/"), 0o644))
			}
			run := func(name, args string) rig.Result {
				flag := mode
				if mode != "--resume" {
					flag += name
				}
				return s.Sh("dsfs map " + flag + " " + args + ` -- sh "$GATES/fix"`)
			}
			s.Sh(`echo a >a; echo b >b; echo c >c`).OK()
			edit("1")
			assert.Equal(t, "a1\n", run("o", "--out out a").OK()+run("p", "a").OK()+run("i", "--in-place b").OK())
			edit("2")
			run("o", "--out out a").OK()
			assert.Empty(t, run("p", "a").Exits(1, "earlier version", "--keep-done").Stdout)
			run("i", "--in-place b").Exits(1, "earlier version", "--keep-done")
			run("i", "--keep-done --in-place b c").OK()
			assert.Equal(t, "a2\nb1\nc2\n", s.Sh(`cat out b c`).OK())
		})
	}
}

func TestAWatcherPostsNothingAgainAfterAnEdit(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("in/a", "a\n")
	for _, edition := range []string{"1", "2"} {
		require.NoError(t, os.WriteFile(s.outside("post"), []byte(`echo "$1" >>"$GATES/ran" # `+edition), 0o644))
		s.once("--watch", `-- sh "$GATES/post" {}`)
	}
	assert.Equal(t, 1, s.runs("in/a"))
}

func TestOutputThatASharesRunnerNeverPrintedGoesToAnother(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`seq 100000 >a`).OK()
	const command = `dsfs map --share s a -- cat`
	first := s.StartSh(command + ` | { head -c 1; gate reader; }`)
	s.awaitStarted("reader")
	require.NoError(t, syscall.Kill(s.onlyQueue().status().PID, syscall.SIGKILL))
	s.open("all")
	first.Wait()
	assert.Len(t, lines(s.Sh(command).OK()), 100000)
	assert.Empty(t, s.Sh(command).OK())
}

func TestAFileThatAMessageReplacedCanBePutBack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`echo data | tee checked >filtered; dsfs map --in-place checked -- sh -c 'grep -q . "$1" && echo All done' sh {}
		dsfs map --in-place filtered -- tr a-z A-Z; dsfs undo checked`).OK()
	assert.Equal(t, "data\n", s.Read("checked"))
	assert.NotContains(t, s.Sh("dsfs versions filtered").OK(), "filtered")
}

func TestACommandThatPrintsNothingEmptiesNoFile(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`printf 'h\na\nb\n' >f; : >empty`).OK()
	for _, flags := range []string{"", "--split 1", "--split 1 --header 1"} {
		s.Sh("dsfs map --in-place "+flags+" f empty -- true").Exits(1, "(f) failed: the command printed nothing", "--allow-empty", "1 of 2")
	}
	assert.Equal(t, "h\na\nb\n", s.Read("f"))
	s.Sh(`dsfs map --in-place --retries 2 f -- sh -c 'sed -i s/$/+/ f; false'`).Exits(1)
	assert.Equal(t, "h+\na+\nb+\n", s.Read("f"), "a retry would run on the first attempt's result")
	s.Sh("dsfs map --in-place --allow-empty f -- true").OK()
	assert.Empty(t, s.Read("f"))
}
