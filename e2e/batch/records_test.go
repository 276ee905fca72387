package batch

import (
	"encoding/binary"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// cobolRecords is how many records testdata/records.cob writes to each file.
const cobolRecords = 3000

func compile(t *testing.T, name string) string {
	t.Helper()
	sh := rig.NewShell(t)
	sh.Run("cobc", "-x", "-o", name, rig.Source("e2e/batch/testdata/"+name+".cob")).OK()
	return filepath.Join(sh.Dir(), name)
}

// asZOS makes each of GnuCOBOL's descriptor words count itself.
func asZOS(records string) string {
	data := []byte(records)
	for rest := data; len(rest) > 0; {
		length := binary.BigEndian.Uint16(rest) + 4
		binary.BigEndian.PutUint16(rest, length)
		rest = rest[length:]
	}
	return string(data)
}

func numbers(t *testing.T, text string) (all []int, sum int) {
	t.Helper()
	for _, word := range strings.Fields(text) {
		n, err := strconv.Atoi(word)
		require.NoError(t, err)
		all, sum = append(all, n), sum+n
	}
	return all, sum
}

func TestFilesThatGnuCOBOLWrote(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	write, count := compile(t, "records"), compile(t, "count")
	m.Run("dsfs", "run", "--dd", "FIXED:new=fixed", "--dd", "VARYING:new=gnucobol", "--", write).OK()
	m.Write("zos", asZOS(m.Read("gnucobol")))
	m.Sh(`dsfs alloc fixed --recfm fb --lrecl 77
		dsfs alloc gnucobol --recfm vb --lrecl 300 --rdw gnucobol
		dsfs alloc zos --recfm vb --lrecl 304`).OK()

	t.Run("split and rejoin", func(t *testing.T) {
		m := m.For(t)
		for _, name := range []string{"fixed", "gnucobol", "zos"} {
			assert.EqualValues(t, cobolRecords, *ls(t, m, name)[0].Records)
			m.Sh(`dsfs map -j 3 --split 40000 --out "$1.out" "$1" -- cat; cmp "$1" "$1.out"`, name).OK()
		}
	})
	t.Run("pieces are whole records", func(t *testing.T) {
		m := m.For(t)
		sizes := func(name string) []int {
			all, _ := numbers(t, m.Run("dsfs", "map", "--split", "40000", name, "--", "wc", "-c").OK())
			require.Greater(t, len(all), 5)
			return all
		}
		for _, size := range sizes("fixed") {
			assert.Zero(t, size%77)
		}
		assert.Equal(t, sizes("gnucobol"), sizes("zos"))
		_, total := numbers(t, m.Env("DD_VARYING=/dev/stdin").Run("dsfs", "map", "--split", "40000", "gnucobol", "--", count).OK())
		assert.Equal(t, cobolRecords, total)
	})
	t.Run("damage is refused", func(t *testing.T) {
		m := m.For(t)
		m.Write("bad", m.Read("fixed")[:77*2000+5])
		m.Write("out", "old")
		m.Sh("dsfs alloc bad --recfm f --lrecl 77").OK()
		m.Run("dsfs", "map", "--split", "50000", "--out", "out", "bad", "--", "cat").Exits(1, "bad", "offset 154000:")
		assert.Equal(t, "old", m.Read("out"))
	})
	t.Run("OPEN OUTPUT extends under mod", func(t *testing.T) {
		m := m.For(t)
		m.Run("dsfs", "run", "--dd", "FIXED:mod=fixed", "--dd", "VARYING:mod=gnucobol", "--", write).OK()
		for _, e := range ls(t, m, "fixed", "gnucobol") {
			assert.EqualValues(t, 2*cobolRecords, *e.Records)
		}
	})
}

func TestAttributesSurvive(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`dsfs alloc f --recfm V --lrecl 80 --rdw gnucobol; printf '\0\2\0\0ab' >f
		dsfs map --in-place --split 1K f -- tr a-z A-Z
		mv f g`).OK()
	m.Run(job("rm g; exit 1", "--dd", "G:old,keep,restore=g")...).Exits(1)
	m.Unmount()
	m.Remount()
	assert.Equal(t, "\x00\x02\x00\x00AB", m.Read("g"))
	assert.Equal(t, "v80gnucobol", m.Sh("for key in recfm lrecl rdw; do getfattr --only-values -n user.dsfs.$key g; done").OK())
}

func TestAFormatBelongsToItsName(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	elsewhere := rig.NewShell(t).Dir() + "/new"
	for script, want := range map[string]string{
		"sed -i s/O/N/ f":                         "fb",
		"chmod 444 $1; rsync -pI $1 f":            "fb",
		"cp $1 g; mv g f":                         "fb",
		"mv $1 f":                                 "fb",
		"dsfs alloc g --recfm u; mv g f":          "u",
		"rm f; cp $1 f":                           "text",
		"cp $1 g; mv -n g f || :; mv f h; mv g f": "text",
	} {
		m.Sh(`rm -f f $1; printf ABCD >$1; printf OOOO >f; dsfs alloc f --copybook <(echo 01 A PIC XX.); `+script, elsewhere).OK()
		e := ls(t, m, "f")[0]
		assert.EqualValues(t, want, e.RecFM, script)
		assert.Equal(t, want == "fb", e.HasCopybook, script)
	}
}
