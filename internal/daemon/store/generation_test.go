package store

import (
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
)

func groupBed(t *testing.T, limit string, files ...string) *bed {
	t.Helper()
	b := newBed(t)
	require.NoError(t, os.Mkdir(b.path("g"), 0o755))
	b.setAttr("g", dataset.LimitAttr, limit)
	for _, file := range files {
		b.write("g/"+file, "")
	}
	return b
}

func (b *bed) group() *dataset.Group {
	g, err := b.Group(me, "g")
	require.NoError(b.t, err)
	return g
}

func (b *bed) resolve(relative int) string {
	name, err := b.group().Resolve(relative)
	require.NoError(b.t, err)
	return name
}

func TestRelativeNames(t *testing.T) {
	b := groupBed(t, "3", "G0001V00", "G0007V00", "G9999V00", "G10000V00", "G20000V00.failed", "G020000V00", "notes")
	for relative, want := range map[int]string{2: "G10002V00", 1: "G10001V00", 0: "G10000V00", -1: "G9999V00", -2: "G0007V00"} {
		assert.Equal(t, "g/"+want, b.resolve(relative))
	}
	for relative, want := range map[int]error{-3: unix.ENOENT, math.MinInt: unix.ENOENT, math.MaxInt: unix.EINVAL} {
		_, err := b.group().Resolve(relative)
		require.ErrorIs(t, err, want)
	}
	for _, name := range []string{".", "none", "g/notes"} {
		_, err := b.Group(me, name)
		require.ErrorContains(t, err, "not a generation data group")
	}
}

func TestRollOffPassesOverWhatIsHeldOrNew(t *testing.T) {
	b := groupBed(t, "1", "G0001V00", "G0002V00", "G0003V00", "G0004V00", "notes")
	b.OnGroup(func() ([]string, error) { return []string{"g/G0004V00"}, nil })
	require.NoError(t, b.RollOff(me, "g", func(name string, remove func() error) error {
		if name == "g/G0001V00" {
			return nil
		}
		return remove()
	}))
	assert.Equal(t, []string{"G0001V00", "G0003V00", "G0004V00", "notes"}, b.list("g"))
}
