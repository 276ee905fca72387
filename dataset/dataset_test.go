package dataset

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestCheckName(t *testing.T) {
	for _, name := range []string{".", "a", "a/.ctl", "..a", "\xff\n"} {
		require.NoError(t, CheckName(name), name)
	}
	for _, name := range []string{"", "/a", "../a", "a/", "a//b", "a\x00", ".dsfs", ".ctl/locks"} {
		require.ErrorIs(t, CheckName(name), unix.EINVAL, name)
	}
}

func TestADDSaysWhatIsWrongWithIt(t *testing.T) {
	require.NoError(t, DD{"IN#1", "f", Mod, Delete, Restore}.Check())
	for dd, want := range map[DD]string{
		{"A B", "f", OLD, Keep, Keep}:                   "a name is",
		{strings.Repeat("A", 65), "f", OLD, Keep, Keep}: "a name is",
		{"A", "f", "older", Keep, Keep}:                 "DD A: the status",
		{"A", "f", OLD, Restore, Keep}:                  "the normal disposition",
		{"A", "f", OLD, Keep, "pass"}:                   "the abnormal disposition",
	} {
		require.ErrorContains(t, dd.Check(), want)
	}
}

func TestOnlyAKeptSHRDatasetIsShared(t *testing.T) {
	assert.False(t, DD{Status: SHR, Normal: Keep, Abnormal: Keep}.Exclusive())
	assert.True(t, DD{Status: SHR, Normal: Keep, Abnormal: Restore}.Exclusive())
	assert.True(t, DD{Status: Mod, Normal: Keep, Abnormal: Keep}.Exclusive())
}

func TestParseDeviceDD(t *testing.T) {
	dd, isDevice, err := ParseDeviceDD("Sysin:INSTREAM")
	require.NoError(t, err)
	assert.True(t, isDevice)
	assert.Equal(t, DeviceDD{"Sysin", InStream}, dd)

	_, isDevice, _ = ParseDeviceDD("A:old=x:dummy")
	assert.False(t, isDevice)
	for text, want := range map[string]string{"A:dummy=f": "write it as A:dummy", ":sysout": "a name is"} {
		_, _, err := ParseDeviceDD(text)
		require.ErrorContains(t, err, want)
	}
}

func group(t *testing.T, limit string, numbers ...int) *Group {
	t.Helper()
	entries := []string{"notes", "G0009V00.failed", "G9V00", "G0000V00"}
	for _, n := range numbers {
		entries = append(entries, generationName("", n))
	}
	g, err := NewGroup("g", limit, entries)
	require.NoError(t, err)
	return g
}

// resolved returns the names of some relative generations, with "-" for one that has none.
func resolved(resolve func(int) (string, error), relatives ...int) string {
	var names []string
	for _, relative := range relatives {
		name, err := resolve(relative)
		if err != nil {
			name = "-"
		}
		names = append(names, strings.TrimPrefix(name, "g/"))
	}
	return strings.Join(names, " ")
}

func TestRelativeGenerations(t *testing.T) {
	g := group(t, "2", 9999, 3, 7)
	assert.Equal(t, "- G0007V00 G9999V00 G10000V00 -", resolved(g.Resolve, -2, -1, 0, 1, 10_000))
	assert.Equal(t, []string{"g/G0003V00"}, g.PastLimit())

	g.LeaveOut("other/G0007V00")
	g.LeaveOut("g/G9999V00")
	assert.Equal(t, "G0007V00 G10000V00", resolved(g.Resolve, 0, 1), "one that is being created")

	_, err := NewGroup("g", "0", nil)
	require.ErrorContains(t, err, "dsfs alloc --gdg")
	assert.True(t, IsGeneration("G0001V00"))
}

func TestRewindReusesOnlyTheJobsOwnNumber(t *testing.T) {
	was, now := *group(t, "9", 1), group(t, "9", 1, 2)
	assert.Equal(t, "G0001V00 G0002V00", resolved(now.Rewind(was, 1, func(string) bool { return true }).Resolve, 0, 1))
	assert.Equal(t, "G0001V00 G0003V00", resolved(now.Rewind(was, 1, func(string) bool { return false }).Resolve, 0, 1))
}

func TestAFixedGroup(t *testing.T) {
	f, now := Fixed{Group: *group(t, "9", 1)}.With(1, "g/G0002V00"), group(t, "9", 1, 2)
	assert.Equal(t, "G0001V00 G0002V00", resolved(f.Adding(now, nil).Resolve, 0, 1))

	second := f.Adding(now, []int{2})
	assert.Equal(t, "G0001V00 G0002V00 G0003V00", resolved(second.Resolve, 0, 1, 2))
	assert.Empty(t, second.Missed(now, 2))

	again := f.Adding(now, []int{1})
	assert.Equal(t, "G0003V00", resolved(again.Resolve, 1))
	assert.Equal(t, "g/G0002V00", again.Missed(now, 1), "(+1) from (0), twice in one job")

	now = group(t, "9", 1, 2, 3)
	assert.Equal(t, "g/G0003V00", f.Adding(now, []int{2}).Missed(now, 2), "another job has added one")
}
