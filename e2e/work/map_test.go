package work_test

import (
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestMapPublishesQuietlyAndMakesDirectories(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		t.Helper()
		s := onMount(t, m)
		s.Write("in/a.txt", "alpha\n")
		s.Write("in/empty.txt", "")
		s.Write("up/in/a.TXT", "a longer old version\n")
		elsewhere := s.outside("b.txt")
		require.NoError(t, os.WriteFile(elsewhere, []byte("beta\n"), 0o644))
		r := s.Sh(`umask 027; dsfs map --out 'up/{.}.TXT' in/* -- tr a-z A-Z; dsfs map --out 'new/deep/{/}' "$1" -- rev`, elsewhere).Exits(0)
		assert.Empty(t, r.Stdout+r.Stderr)
		assert.Equal(t, "ALPHA\nateb\n640\n", s.Sh(`cat up/in/* new/deep/b.txt; stat -c %a new/deep/b.txt`).OK())
		assert.Empty(t, s.Sh(`dsfs map --dry-run --resume --out 'up/{.}.TXT' in/* -- tr a-z A-Z`).OK())
		s.awaitNoTemporaries()
	})
}

func TestMapPrintsInInputOrder(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range six {
		s.Write(name, name+"\n")
	}
	run := s.StartSh(`dsfs map -j 2 ? -- sh -c 'gate $0; cat' {}`)
	s.open(six[1:]...)
	s.onlyQueue().await("all but the first", func(s status) bool { return s.Succeeded == 5 })
	assert.Empty(t, run.Stdout())
	s.open("1")
	assert.Equal(t, six, lines(run.Wait().OK()))
}

func TestPlaceholdersMeanWhatTheyDoInGNUParallel(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	names := []string{"plain", "a.b.c", ".hidden", "d.x/none", "d.x/e/f.tar.gz", "./dot.", "d.x//twice.1", s.Path("abs.txt"), "d.x/../up.txt", "{}"}
	for _, name := range names {
		s.Write(strings.TrimPrefix(name, s.Root), "")
	}
	const words = `echo {} {.} {/} {//} {/.} {#} {%} x{/}y{#}`
	want := s.Env("HOME="+s.dir).Sh(`parallel --will-cite -k -j 1 `+words+` ::: "$@"`, names...).OK()
	assert.Equal(t, want, s.Sh(`dsfs map -j 1 "$@" -- `+words, names...).OK())
}

func TestOddNamesPassThroughUntouched(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	names := []string{"two words", `it's "quoted"`, "new\nline", "-n", "--", "$(touch hacked)", "bad\xff\xfeutf8", "{#}{}", "100%", "cr\r", "*", " "}
	for _, name := range names {
		s.Write(name, "in "+name)
	}
	list := s.Input(strings.Join(names, "\x00"))
	list.Run("dsfs", "map", "--from", "-", "-0", "--out", "out/{}", "--", "sh", "-c", `cat; printf '|%s|%s' "$1" "$DSFS_INPUT"`, "sh", "{}").OK()
	for _, name := range names {
		assert.Equal(t, "in "+name+"|"+name+"|"+name, s.Read("out/"+name))
	}

	q := s.newQueue("-j", "1")
	list.Run(q.argv("queue", []string{"--from", "-", "-0", "--shr", "{}", "--", "printf", `%s\0`})...).OK()
	assert.Equal(t, strings.Join(names, "\x00")+"\x00", q.do("sync").OK())
	assert.NoFileExists(t, s.Path("hacked"))

	r := s.mapCommand("new\nline", "bad\xff\xfeutf8", "--", "false").Exits(1, `("new\nline")`, `("bad\xff\xfeutf8")`)
	assert.Len(t, lines(r.Stderr), 3)
}

func TestAFailureLeavesTheOldOutputAndNamesTheItem(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range []string{"good", "bad", "bad.out", "worse"} {
		s.Write(name, "old "+name+"\n")
	}
	s.mapCommand("--out", "{}.out", "good", "bad", "missing", ".", "worse", "--", "sh", "-c", `seq 100000; [ $0 = good ]`, "{}").Exits(1,
		"item 2 (bad) failed: exit status 1", "item 3 (missing) failed: cannot open the input: no such file",
		"item 4 (.) failed: the input is a directory", "4 of 5 items failed")
	assert.Equal(t, "old bad.out\n", s.Read("bad.out"))
	assert.Equal(t, []string{"bad", "bad.out", "good", "good.out", "worse"}, s.stored())
}

func TestOutputThatMayBeIncompleteIsNotPublished(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("f", "b\na\n")
	s.mapCommand("--in-place", "f", "--", "bash", "-c", "cat > >(sort)").OK()
	assert.Equal(t, "a\nb\n", s.Read("f"))
	s.mapCommand("--in-place", "f", "--", "bash", "-c", "cat > >(gate slow; sort)").Exits(1, "background process")
	assert.Equal(t, "a\nb\n", s.Read("f"))
}

func TestInPlaceKeepsOwnerModeAndAttributes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("f", "text\n")
	const describe = `stat -c '%u %g %a' f; getfattr -d f; readlink link`
	before := s.Sh(`chown 61001:77 f; chmod 640 f; setfattr -n user.colour -v red f; ln -s f link; ` + describe).OK()
	s.mapCommand("--in-place", "link", "--", "sh", "-c", "cat - f").OK()
	assert.Equal(t, "text\ntext\n", s.Read("f"))
	assert.Equal(t, before, s.Sh(describe).OK())
}

func TestAWrongMapIsRefusedBeforeAnythingRuns(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`mkdir a b; touch a/x b/x a/x.out; ln -s a alias`).OK()
	for args, want := range map[string]struct {
		status int
		text   string
	}{
		"--out o/{/} a/x b/x":               {2, "a/x and b/x have the same output, o/x"},
		"--out o{%} a/x":                    {2, "cannot have {%}"},
		"--out o --in-place a/x":            {2, "not both"},
		"--out $GATES/o a/x":                {1, "not in a dsfs mount"},
		"--split lots a/x":                  {2, "give a size"},
		"--split 0 a/x":                     {2, "give a size"},
		"--csv a/x":                         {2, "need --split"},
		"--split 1k --repeat-header a/x":    {2, "needs --header"},
		"--lines-per-record 4 a/x":          {2, "needs --split"},
		"--split 1k --out-header 0 a/x":     {2, "needs --repeat-header"},
		"--keep-done a/x":                   {2, "needs --resume"},
		"--allow-empty a/x":                 {2, "needs --in-place"},
		"--watch --out {#} 'a/*'":           {2, "restart"},
		"--watch \"$GATES/*\"":              {1, "not in a dsfs mount"},
		"-j 2":                              {2, "name the inputs"},
		"--from <(printf 'a/x\\0b/x\\0')":   {1, "use -0"},
		"--from <(echo a | iconv -t utf16)": {1, "UTF-16"},
	} {
		s.Sh("dsfs map "+args+" -- gate ran").Exits(want.status, want.text)
	}
	s.mapCommand("a/x").Exits(2, "give a command after --")
	s.mapCommand("--out", "o/x", "a/x", "--", "no-such-program").Exits(1, "no-such-program: command not found")
	assert.Equal(t, "gate a/x < a/x > \"o/1 x\"\n", s.mapCommand("--dry-run", "--out", "o/{#} {/}", "a/x", "--", "gate", "{}").OK())
	assert.Empty(t, s.Sh(`dsfs map --from /dev/null -- gate ran`).OK())
	assert.Empty(t, s.started())
	assert.NoDirExists(t, s.Path("o"))
}

func TestHaltRetriesAndTimeout(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range six {
		s.Write(name, name+"\n")
	}
	r := s.Sh(`dsfs map -j 1 --halt ? -- grep -v 3`).Exits(1, "item 3 (3) failed", "3 items did not finish, because an earlier one failed")
	assert.Equal(t, "1\n2\n", r.Stdout)
	s.mapWithTimeout("--in-place", "--retries", "1", "1", "--", "sh", "-c", `cat; mkdir tried 2>/dev/null && sleep 600; echo second`).OK()
	assert.Equal(t, "1\nsecond\n", s.Read("1"))
}

func TestResumeTellsProgramsOfOneNameApart(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("f", "ab\n")
	for dir, want := range map[string]string{"cat": "ab\n", "rev": "ba\n"} {
		s.Sh(`mkdir $1; cd $1; ln -s "$(command -v $1)" p; dsfs map --resume --out ../out ../f -- ./p`, dir).OK()
		assert.Equal(t, want, s.Read("out"))
	}
}

func TestResumeRedoesWhatHasChanged(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.open("all")
	for _, name := range six {
		s.Write(name, name+"\n")
	}
	ran := func(flags, filter string) []string {
		_ = os.Remove(s.outside("started"))
		s.Sh(`dsfs map ` + flags + ` ? -- sh -c 'gate $0; ` + filter + `' {}`).OK()
		return s.started()
	}
	assert.Equal(t, six, ran("--out out/{}", "cat"))
	s.Unmount()
	s.Remount()
	assert.Empty(t, ran("--resume --out out/{}", "cat"))
	s.Sh(`touch -r 1 out/time; echo 9 >1; touch -r out/time 1; rm out/2; echo edited >out/3`).OK()
	assert.Equal(t, six[:3], ran("--resume --out out/{}", "cat"))
	assert.Equal(t, six, ran("--resume --out out/{}", "rev"))
	assert.Equal(t, six, ran("--out out/{}", "rev"))

	// Printed output counts as done once it has been printed.
	s.Sh(`dsfs map ? -- sh -c 'gate $0; cat' {} >/dev/full`).Exits(1, "no space left")
	assert.Equal(t, six, ran("--resume", "cat"))
	assert.Empty(t, ran("--resume", "cat"))
}

func TestADetachedMapIsCollectedLater(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range six {
		s.Write(name, name+"\n")
	}
	token := s.Run("setsid", "-w", "sh", "-c", `dsfs map --detach -j 3 ? gone -- sh -c 'gate $0; cat' {}`).OK()
	s.open("all")
	r := s.Sh(`dsfs work sync $(dsfs work attach $1)`, token).Exits(1, "item 7 (gone) failed")
	assert.Equal(t, six, lines(r.Stdout))
}

func TestAMapIsSteeredLikeAnyQueue(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("big", "1\n2\n3\n4\n")
	run := s.Start("dsfs", "map", "-j", "2", "--split", "1", "--out", "out", "big", "--", "gate", "{#}")
	s.awaitStarted("1", "2")
	q := s.onlyQueue()
	q.do("sync").Exits(1, "belongs to a dsfs map")
	q.do("pause", "--timeout", "0").Exits(75)
	s.open("1", "2")
	q.do("pause").OK()
	assert.Equal(t, []string{"1", "2"}, s.started())
	q.do("resume").OK()
	piece := s.pid("4")
	q.do("clear").OK()
	run.Wait().Exits(1, "cleared", "--resume")
	assert.False(t, rig.Alive(piece))
	assert.Equal(t, []string{"big"}, s.stored())
}

func TestOnATerminalMapShowsProgressAndCtrlCStopsIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range six[:4] {
		s.Write(name, "")
	}
	holder := s.Hold(rig.OLD, "3")
	s.open("1", "2")
	terminal, tty, err := pty.Open()
	require.NoError(t, err)
	defer terminal.Close()
	cmd := s.Env("TERM=xterm").Command(slices.Concat(strings.Fields("dsfs map -j 2 --out {}.out 1 2 3 4 -- sh -c"), []string{"gate $0; [ $0 != 2 ] || read answer </dev/tty", "{}"})...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	run := s.StartCommand(cmd)
	require.NoError(t, tty.Close())
	screen, err := os.Create(s.outside("screen"))
	require.NoError(t, err)
	go func() {
		_, _ = io.Copy(screen, terminal) // a terminal ends with an error
		_ = screen.Close()
	}()
	shown := func(pattern string) (all string) {
		rig.Eventually(t, pattern+" on the screen", func() bool {
			all = strings.Join(s.lines("screen"), "\n")
			return regexp.MustCompile(pattern).MatchString(all)
		})
		return all
	}
	s.onlyQueue().await("the middle", func(s status) bool { return s.Succeeded+s.Failed == 2 && s.Waiting == 1 })
	shown(`\[#+-+\]  50% 2/4, [0-9.]+/s, \w+ left, 1 failed, 1 waiting`)
	_, err = terminal.WriteString("\x03")
	require.NoError(t, err)
	run.Wait().Exits(130)
	assert.Regexp(t, `\x1b\[K[^[]*cannot open /dev/tty.*\ndsfs map: item 2 \(2\) failed`, shown("--resume"))
	holder.Release()
}

func TestWhatACommandWritesToItsOutputByNameIsNotReplaced(t *testing.T) {
	t.Parallel()
	rig.Options{}.Modes(t, func(t *testing.T, m *rig.Mount) {
		t.Helper()
		s := onMount(t, m)
		for _, name := range []string{"a", "b", "c"} {
			s.Write(name, "old\n")
		}
		s.mapCommand("--out", "{}.gz", "a", "--", "gzip", "{}").Exits(1, "the command changed a.gz itself")
		s.mapCommand("--in-place", "b", "--", "sed", "-i", "s/old/new/", "{}").Exits(1, "the command changed b itself")
		s.mapCommand("--in-place", "c", "--", "sh", "-c", "echo NEW >$0", "{}").Exits(1, "the command changed c itself")
		assert.Equal(t, "old\nnew\nNEW\n", s.Sh("zcat a.gz; cat b c").OK())
	})
}

func TestPrintedOutputThatMayBeIncompleteFailsTheMap(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("f", "")
	s.mapCommand("f", "--", "sh", "-c", "echo half; (sleep 600; echo rest) &").Exits(1, "left a background process")
}
