package mapper

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/wire"
)

func TestAWrongMapIsRefusedBeforeAnythingRuns(t *testing.T) {
	s := newSite(t, true, "a/x", "b/x", "a/x.out")
	require.NoError(t, os.Symlink("a", "alias"))
	for _, c := range []struct {
		options      Options
		inputs, want string
	}{
		{Options{Out: "o/{/}"}, "a/x b/x", "a/x and b/x have the same output, o/x"},
		{Options{Recipe: with(wire.Transform{InPlace: true})}, "a/x alias/x", "are the same input"},
		{Options{Out: "alias/x"}, "a/x", "use --in-place"},
		{Options{Out: "{}.out"}, "a/x a/x.out", "both an input and the output of a/x"},
		{Options{Out: "o/"}, "a/x", "would be a directory"},
		{Options{Out: "../o"}, "a/x", "outside the dsfs mount"},
		{Options{Out: "a/x", Reduce: "cat"}, "a/x", "both an input and the output"},
		{Options{Reduce: "sort |"}, "a/x", "--reduce:1:6"},
		{Options{Exclude: Exclusions{"["}}, "a/x", "--exclude [ is not a valid glob"},
		{Options{Watch: true}, "a", "try 'a/*'"},
		{Options{Watch: true}, "a/[", "not a valid glob"},
		{Options{Watch: true}, "none/*", "make its directory"},
		{Options{Watch: true}, "../*", "a map watches one mount"},
		{Options{Watch: true, Out: "{}.gz"}, "a/*", "would itself match"},
		{Options{Watch: true, Out: "one"}, "a/*", "every file"},
	} {
		assert.Contains(t, s.describe(c.options, c.inputs, "cat"), c.want)
	}
	assert.Contains(t, s.describe(Options{}, "a/x", "no-such-program"), "command not found")
}

func TestADryRunShowsEachItem(t *testing.T) {
	s := newSite(t, true, "in/a", "in/b.gz", "in/old/c", "in/d.part")
	for _, c := range []struct {
		options      Options
		inputs, want string
	}{
		{Options{Out: "o/{#} {/}"}, "in/a", "cat in/a < in/a > \"o/1 a\"\n"},
		{Options{Recipe: with(wire.Transform{InPlace: true, Share: "s"})}, "in/a", "cat in/a < in/a > in/a\n"},
		{Options{Reduce: "wc", Out: "n"}, "in/a -", "cat in/a < in/a\ncat -\n| wc > n\n"},
		{Options{Exclude: Exclusions{"*.gz", "old/", "./in/a"}}, "in/a in/b.gz in/old/c in/d.part", "cat in/d.part < in/d.part\n"},
		{Options{Watch: true, Exclude: Exclusions{"*.gz", "in/old"}, Out: "{}.gz"}, "in/**", "cat in/a < in/a > in/a.gz\n"},
		{Options{Watch: true}, "in/*.{part,x}", "cat in/d.part < in/d.part\n"},
	} {
		assert.Equal(t, c.want, s.describe(c.options, c.inputs, "cat", "{}"))
	}
}

// Shares store a digest of this text.
func TestTheDefinitionOfAShareIsTheSameOnEveryHost(t *testing.T) {
	s := newSite(t, true, "a")
	p, err := s.plan(Options{Out: "out/{/}", Recipe: with(wire.Transform{Share: "s", Split: 9, Header: 1})}, "a", "grep", "-f", s.mount.Path("words"))
	require.NoError(t, err)
	assert.Equal(t, "--out MOUNT/out/{/} --split --header 1 -- grep -f MOUNT/words", p.definition())
	require.NoError(t, p.joinShare())
}

func TestAMapPrintsInOrderAndResumesWhatFailed(t *testing.T) {
	s := newSite(t, false, "a", "b", "c")
	s.write("fix", "grep -v b")
	printed, err := s.run(Options{}, "c b a", "sh", "fix")
	require.ErrorContains(t, err, "1 of 3 items failed; run the same command with --resume")
	assert.Equal(t, "c\ndsfs map: item 2 (b) failed: exit status 1\na\n", printed)
	assert.Equal(t, "sh fix < b\n", s.describe(Options{Resume: true}, "a b c", "sh", "fix"))

	s.write("fix", "cat")
	_, err = s.run(Options{Resume: true}, "a b c", "sh", "fix")
	require.ErrorContains(t, err, "cannot resume a and 1 more input: it was done by an earlier version")
	printed, err = s.run(Options{Resume: true, Recipe: with(wire.Transform{KeepDone: true})}, "a b c", "sh", "fix")
	require.NoError(t, err)
	assert.Equal(t, "b\n", printed)
}

func TestAReductionPrintsAllOrNothing(t *testing.T) {
	s := newSite(t, false, "a", "b")
	printed, err := s.run(Options{Reduce: "sort | tr -d '\n'"}, "b a", "cat")
	require.NoError(t, err)
	assert.Equal(t, "ab", printed)

	printed, err = s.run(Options{Reduce: "cat"}, "a b", "grep", "a")
	require.ErrorContains(t, err, "the reducer was stopped")
	assert.Equal(t, "dsfs map: item 2 (b) failed: exit status 1\n", printed)

	printed, err = s.run(Options{Reduce: "{ cat; exit 3; } | cat"}, "a b", "cat")
	require.ErrorContains(t, err, "the reducer failed")
	assert.Equal(t, "dsfs map: in the pipeline of --reduce, a command ended with status 3\n", printed)
}
