package rules

import (
	"log/slog"
	"os"
	"path"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMatch(t *testing.T) {
	s := NewSet(Rule{Exempt, "*.log"}, Rule{Exempt, "var/db/**"}, Rule{Process, "tmp"}, Rule{Upload, "in/*.csv"})
	for name, want := range map[string]bool{"a.log": true, "x/a.log": true, "a.log/x": true, "a.logs": false, "var/db": true, "var/db/a/b": true, "x/var/db/a": false, ".": false} {
		assert.Equal(t, want, s.Match(Exempt, name), name)
	}
	assert.True(t, s.Match(Process, "a/tmp/f"))
	assert.True(t, s.Match(Whole, "in/a.csv"), "an upload is also whole")
	assert.False(t, NewSet(Rule{Whole, "f"}).Match(Upload, "f"))
	assert.False(t, (*Set)(nil).Match(Exempt, "f"))
}

func joined(pieces ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 5), func(p []string) string { return strings.Join(p, "") })
}

func TestShortcutRejectsNoMatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := joined("a", "b", "/", "*", "**", "?", "[ab]", "{a,b/}", "{,/a}", `\*`, `\a`).Draw(t, "glob")
		for _, name := range rapid.SliceOfN(joined("a", "b", "a/b", "/a", "*"), 20, 20).Draw(t, "names") {
			require.Equal(t, doublestar.MatchUnvalidated(pattern, name), compile(pattern).match(name), name)
		}
	})
}

func TestAnyNameSurvivesLiteralAndTheFile(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := joined("a", " ", "\n", "\r", `"`, "#", "\xff", "é", "*", "[", "{", "}", ",", `\`).Draw(t, "name")
		r, err := Parse("whole", Literal(name))
		require.NoError(t, err)
		read, err := parseFile(string(format(NewSet(r))))
		require.NoError(t, err)
		require.Equal(t, []Rule{r}, read.Rules())
		require.True(t, read.Match(Whole, path.Join("dir", name)))
	})
}

func TestParseRefuses(t *testing.T) {
	for glob, want := range map[string]string{
		"": "not a valid", "[": "not a valid", "a\x00": "not a valid", "/srv/x": "relative", ".": "matches no file", "../x": "matches no file",
		strings.Repeat("x", MaxGlob+1): "at most",
	} {
		_, err := Parse("exempt", glob)
		require.ErrorContains(t, err, want)
	}
	_, err := Parse("exemt", "x")
	require.ErrorContains(t, err, "exempt, process, whole, upload or versions")
}

func TestFileAsAnEditorSavesIt(t *testing.T) {
	s, err := parseFile("\ufeff\r\n# note\r  exempt\t\"*.log\" \r\nwhole \"./in/\"")
	require.NoError(t, err)
	assert.Equal(t, []Rule{{Exempt, "*.log"}, {Whole, "in"}}, s.Rules())
	_, err = parseFile("")
	require.ErrorContains(t, err, "empty")
	for _, damaged := range []string{`exempt "*`, "exempt *", "exempt", `"x"`, `lax "x"`, `exempt "["`, "\x00\x00\x00"} {
		_, err := parseFile("\n" + damaged)
		require.ErrorContains(t, err, "line 2", damaged)
	}
}

func TestSettingsWith(t *testing.T) {
	s, err := Settings{Nonblock: NonblockFail, WaitTimeout: time.Hour}.With([]string{"on-contention=observe", "self-wait=FAIL"})
	require.NoError(t, err)
	assert.Equal(t, Settings{ContentionObserve, time.Hour, NonblockFail, SelfWaitFail}, s)
	for _, bad := range []string{"nonblock=observe", "wait-timeout=-1", "wait-timeout", "colour=red"} {
		_, err := s.With([]string{bad})
		require.Error(t, err, bad)
	}
}

// A host is a Keeper and its target.
type host struct {
	*Keeper
	mu  sync.Mutex
	set *Set
}

func (h *host) SetSettings(Settings) {}

func (h *host) SetRules(s *Set) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.set = s
}

func (h *host) inForce() []Rule {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.set.Rules()
}

func load(t *testing.T, dir string, flags ...Rule) *host {
	t.Helper()
	state, err := os.OpenRoot(dir)
	require.NoError(t, err)
	t.Cleanup(func() { _ = state.Close() })
	k, err := Load(Options{
		State: state, Path: File, Flags: flags, Refresh: func() {}, Log: slog.New(slog.DiscardHandler),
		Write: func(content []byte) error { return state.WriteFile(File, content, 0o600) },
	})
	require.NoError(t, err)
	h := &host{Keeper: k}
	k.Attach(h)
	return h
}

func TestEditsOfTwoSystemsAllLast(t *testing.T) {
	dir := t.TempDir()
	var editors sync.WaitGroup
	for kind, h := range []*host{load(t, dir), load(t, dir)} {
		editors.Go(func() {
			for i := range 20 {
				assert.NoError(t, h.Add(Rule{Kind(kind), strings.Repeat("x", i+1)}))
			}
		})
	}
	editors.Wait()
	assert.Len(t, load(t, dir).inForce(), 40)
}

func TestFailedEditChangesNothing(t *testing.T) {
	dir, flag, stored := t.TempDir(), Rule{Exempt, "flag"}, Rule{Whole, "stored"}
	h := load(t, dir, flag)
	require.NoError(t, h.Add(stored))
	require.ErrorIs(t, h.Remove(flag, stored, Rule{Whole, "absent"}), syscall.ENOENT)
	var many []Rule
	for i := range MaxRules {
		many = append(many, Rule{Process, strings.Repeat("x", i+1)})
	}
	require.ErrorIs(t, h.Add(many...), syscall.E2BIG)
	h.opts.Write = func([]byte) error { return syscall.ENOSPC }
	require.ErrorIs(t, h.Remove(flag, stored), syscall.ENOSPC)
	assert.Equal(t, []Rule{flag, stored}, h.inForce())
	assert.Equal(t, []Rule{stored}, load(t, dir).inForce())
}

func TestFollowKeepsTheLastGoodRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, rule := t.TempDir(), Rule{Exempt, "x"}
		follower := load(t, dir)
		go follower.Follow(t.Context())
		require.NoError(t, load(t, dir).Add(rule))
		time.Sleep(PollInterval + 1)
		assert.Equal(t, []Rule{rule}, follower.inForce())

		require.NoError(t, os.WriteFile(path.Join(dir, File), []byte("junk"), 0o600))
		time.Sleep(PollInterval)
		require.ErrorIs(t, follower.Add(Rule{Whole, "y"}), syscall.EUCLEAN)
		assert.Equal(t, []Rule{rule}, follower.inForce())
	})
}
