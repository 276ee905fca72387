package catalog

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset/record"
)

func TestARecfmReplacesAFormatAndOtherFlagsAmendIt(t *testing.T) {
	m := newStandIn(t)
	m.write("f", "data")
	for _, c := range []struct{ given, want record.Format }{
		{record.Format{CodePage: "037"}, record.Format{RecFM: record.Text, CodePage: "037"}},
		{record.Format{RecFM: record.VB, LRecL: 100}, record.Format{RecFM: record.VB, LRecL: 100, RDW: record.ZOS}},
		{record.Format{RDW: record.GnuCOBOL}, record.Format{RecFM: record.VB, LRecL: 100, RDW: record.GnuCOBOL}},
		{record.Format{RecFM: record.F, LRecL: 4}, record.Format{RecFM: record.F, LRecL: 4}},
		{record.Format{}, record.Format{RecFM: record.F, LRecL: 4}},
	} {
		require.NoError(t, m.alloc("f", Definition{Format: c.given}))
		assert.Equal(t, c.want, m.format("f"))
	}
	require.ErrorContains(t, m.alloc("f", Definition{Limit: 1}), "it is a file")
	require.ErrorContains(t, m.alloc(".", Definition{}), "--gdg")
	require.ErrorContains(t, m.alloc("missing/f", Definition{}), "directory does not exist")
	for want, f := range map[string]record.Format{
		"need an lrecl": {RecFM: record.FB}, "needs recfm f": {LRecL: 80}, "needs recfm v": {RecFM: record.F, LRecL: 1, RDW: record.ZOS},
	} {
		err := m.alloc("new", Definition{Format: f})
		require.ErrorContains(t, err, want)
		require.ErrorAs(t, err, new(InvalidError))
		assert.NoFileExists(t, m.Path("new"))
	}
}

func TestACopybookGivesTheRecordLength(t *testing.T) {
	m := newStandIn(t)
	book := source("01 R. 05 A PIC X(3). 05 B PIC 99 COMP.")
	flags := func(def Definition) string {
		require.NoError(t, m.alloc("f", def))
		return fmt.Sprint(m.format("f").Flags(), " ", m.format("f").Copybook != "")
	}
	assert.Equal(t, "--recfm fb --lrecl 4 true", flags(Definition{Copybook: book}))
	require.ErrorContains(t, m.alloc("f", Definition{Format: record.Format{CodePage: "037"}}), "the copybook describes 5; if the copybook is right, give --lrecl 5")
	assert.Equal(t, "--recfm fb --lrecl 5 --codepage 037 true", flags(Definition{Format: record.Format{CodePage: "037", LRecL: 5}}))
	assert.Equal(t, "--recfm vb true", flags(Definition{Format: m.parse("vb"), Copybook: book}))
	assert.Equal(t, "--recfm text --codepage 037 false", flags(Definition{Format: m.parse("text,,037")}))
	assert.Equal(t, "--recfm fb --lrecl 5 --codepage 037 true", flags(Definition{Copybook: book}), "lines cannot have a binary field")

	for format, want := range map[string]string{
		"fb,5": "where B has 2 bytes and not 1", "fb,9": "FILLER PIC X(5)", "text": "B is not text", "u": "a copybook needs records",
	} {
		require.ErrorContains(t, m.alloc("new", Definition{Format: m.parse(format), Copybook: book}), want)
	}
	require.NoError(t, m.alloc("padded", Definition{Format: m.parse("fb,9"), Copybook: source(string(book.source) + " 05 FILLER PIC X(5).")}))
	require.ErrorContains(t, m.alloc("new", Definition{Copybook: source("01 A.")}), "copybook r.cpy: line 1")
	assert.NoFileExists(t, m.Path("new"))
	_, err := ReadCopybook(m.Path("missing"))
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestMisfit(t *testing.T) {
	m := newStandIn(t)
	for want, c := range map[string]struct{ content, format string }{
		"only 1 of its 2 bytes": {"abc", "f,2"},
		"--recfm text":          {strings.Repeat("ab\r\n", 4), "f,2"},
		"--bdw":                 {"\x00\x09\x00\x00\x00\x05\x00\x00x", "vb"},
		"spanned":               {"\x00\x09\x00\x00\x00\x05\x01\x00x", "vb,bdw"},
	} {
		m.dataset("f", c.content, c.format)
		require.ErrorContains(t, Misfit(m.Mount, m.Path("f")), want)
	}
	require.NoError(t, m.alloc("f", Definition{Format: m.parse("text"), Copybook: source("01 A PIC XX.")}))
	m.write("f", "abcdef")
	require.ErrorContains(t, Misfit(m.Mount, m.Path("f")), "give --recfm fb")
	m.write("f", "ab\r\ncd\r\n")
	require.NoError(t, Misfit(m.Mount, m.Path("f")))
}
