package view

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset/copybook"
	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/vfile"
)

var cards = record.Format{RecFM: record.FB, LRecL: 4}

// described returns the format that a copybook gives, and shelves that if it is long.
func (f *fixture) described(source string) record.Format {
	f.t.Helper()
	book, err := copybook.Parse([]byte(source), "")
	require.NoError(f.t, err)
	value, shelved := book.Stored()
	if shelved != nil {
		require.NoError(f.t, f.shelve(string(shelved)))
	}
	return record.Format{RecFM: record.FB, LRecL: book.Length(), Copybook: value}
}

func (f *fixture) shelve(text string) error {
	file, err := Copybooks(f.Options).Open(f, []string{ctl.CopybookNew}, os.O_WRONLY)
	require.NoError(f.t, err)
	defer file.Close()
	return file.Write(f, jsonl.Line(text))
}

func TestEachViewHasItsTrueSize(t *testing.T) {
	f := newFixture(t)
	f.put("d", "AB12C xy", f.described("01 R. 05 A PIC XX. 05 N PIC 9V9."))
	for dir, want := range map[string]string{
		ctl.TextDir: "AB12\nC xy\n", ctl.CSVDir: "A,N\nAB,1.2\nC,\n", ctl.JSONDir: `{"A":"AB","N":1.2}` + "\n" + `{"A":"C","N":null}` + "\n",
	} {
		assert.Equal(t, len(want), f.size(f.tree(dir), "d"))
		got, err := f.read(f.tree(dir), "d")
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	assert.Equal(t, 2, strings.Count(f.logged(), "fields=1 first=N record=2"), "measuring logs nothing")
	require.ErrorIs(t, f.write(f.tree(ctl.CSVDir), "d", os.O_APPEND), syscall.EROFS)
}

func TestARememberedSizeFollowsContentAndFormat(t *testing.T) {
	f := newFixture(t)
	text := f.tree(ctl.TextDir)
	// A small dataset is not waited for, so it can change within one tick of the clock.
	for _, records := range []int{1, slowToMeasure / 4} {
		f.put("d", strings.Repeat("A   ", records), cards)
		assert.Equal(t, 2*records, f.size(text, "d"))
		assert.Equal(t, 2*records, f.size(text, "d"))
		require.NoError(t, os.WriteFile(f.path("d"), []byte(strings.Repeat("AB  ", records)), 0))
		assert.Equal(t, 3*records, f.size(text, "d"))
		require.NoError(t, record.Label(f.path("d"), record.Format{RecFM: record.F, LRecL: 2}))
		assert.Equal(t, 4*records, f.size(text, "d"))
	}
	assert.Len(t, text.(*textTree).sizes.known, 1)
}

func TestAViewThatFailsIsLongerThanWhatCanBeRead(t *testing.T) {
	f := newFixture(t)
	f.put("short", "A   B", cards)
	f.put("binary", "A   \n   ", cards)
	f.put("raw", "A", record.Format{RecFM: record.U})
	for name, want := range map[string]error{"short": syscall.EBADMSG, "binary": syscall.EILSEQ, "raw": syscall.EINVAL} {
		got, err := f.read(f.tree(ctl.TextDir), name)
		require.ErrorIs(t, err, want)
		assert.Equal(t, len(got)+1, f.size(f.tree(ctl.TextDir), name))
		assert.Contains(t, f.logged(), "dataset="+name)
	}
}

func TestAListingHasOnlyWhatCanBeOpened(t *testing.T) {
	f := newFixture(t)
	f.put("described", "", f.described("01 A PIC X."))
	f.put("plain", "", cards)
	for name, target := range map[string]string{"near": "described", "far": "/mnt/described", "out": "../x", "root": "/etc"} {
		require.NoError(t, os.Symlink(target, f.path(name)))
	}
	for dir, want := range map[string]string{ctl.TextDir: "described far near plain ", ctl.CSVDir: "described far near "} {
		infos, err := f.tree(dir).List(f.Caller(), nil)
		require.NoError(t, err)
		names := ""
		for _, info := range infos {
			names += info.Name + " "
		}
		assert.Equal(t, want, names)
	}
	info, err := f.tree(ctl.CSVDir).Stat(f.Caller(), []string{"far"})
	require.NoError(t, err)
	assert.Equal(t, "described", info.Target)
}

func TestAWriteOfTextIsAllOrNothing(t *testing.T) {
	const old = "OLD ONE "
	for _, c := range []struct {
		flags  int
		pieces []string
		want   string
		err    error
	}{
		{os.O_TRUNC, []string{"\ufeffA\r", "\nB"}, "A   B   ", nil},
		{os.O_TRUNC, nil, "", nil},
		{os.O_APPEND, []string{"A\n"}, old + "A   ", nil},
		{os.O_TRUNC, []string{"A\n", "TOO LONG"}, old, syscall.EMSGSIZE},
		{os.O_APPEND, []string{"A\n", "\xc3"}, old, syscall.EILSEQ},
		{0, []string{"A\n"}, old, syscall.ESPIPE},
	} {
		f := newFixture(t)
		f.put("d", old, cards)
		require.ErrorIs(t, f.write(f.tree(ctl.TextDir), "d", c.flags, c.pieces...), c.err, c.pieces)
		assert.Equal(t, c.want, f.stored("d"))
		format, err := record.FormatOf(f.path("d"))
		require.NoError(t, err)
		assert.Equal(t, cards, format)
	}
}

func TestAnAppendTakesThePlaceOfAnEndMark(t *testing.T) {
	f := newFixture(t)
	text := f.tree(ctl.TextDir)
	f.put("d", "A\x1a", record.Format{})
	require.ErrorIs(t, f.write(text, "d", os.O_APPEND, "B\n", "\xff\n"), syscall.EILSEQ)
	assert.Equal(t, "A\x1a", f.stored("d"))
	require.NoError(t, f.write(text, "d", os.O_APPEND, "B\n"))
	assert.Equal(t, "A\nB\n", f.stored("d"))
}

func TestBinaryFieldsAreNotRewrittenAsText(t *testing.T) {
	f := newFixture(t)
	text := f.tree(ctl.TextDir)
	f.put("described", "AB*<", f.described("01 R. 05 A PIC XX. 05 N PIC S999 COMP-3."))
	require.ErrorContains(t, f.write(text, "described", os.O_APPEND, "A\n"), "its field N is not text")

	f.put("bare", "\x01\rAB", cards)
	require.ErrorIs(t, f.write(text, "bare", os.O_TRUNC, "A\n"), syscall.EILSEQ)
	file, err := text.Open(f, []string{"bare"}, os.O_RDWR)
	require.NoError(t, err, "the refused open has let go")
	n, err := file.Read(f, make([]byte, 9), 0)
	require.NoError(t, err)
	assert.Equal(t, 5, n)
	require.ErrorContains(t, file.(vfile.Editor).Truncate(f, 0), "first empty it under its own name")
	file.Close()
	assert.Equal(t, "\x01\rAB", f.stored("bare"))

	require.NoError(t, os.Truncate(f.path("bare"), 0))
	require.NoError(t, f.write(text, "bare", os.O_TRUNC, "A\n"))
}

func TestAReaderOfFieldsKeepsOutAWriter(t *testing.T) {
	f := newFixture(t)
	f.put("d", "A", f.described("01 A PIC X."))
	reader, err := f.tree(ctl.JSONDir).Open(f, []string{"d"}, os.O_RDONLY)
	require.NoError(t, err)
	require.ErrorIs(t, f.write(f.tree(ctl.TextDir), "d", os.O_APPEND), syscall.EINTR)
	reader.Close()
	require.NoError(t, f.write(f.tree(ctl.TextDir), "d", os.O_APPEND))
}

func TestALongCopybookIsOnTheShelf(t *testing.T) {
	f := newFixture(t)
	var source strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&source, "05 F%X PIC X.\n", i*2654435761)
	}
	format := f.described(source.String())
	f.put("d", "", format)
	header, err := f.read(f.tree(ctl.CSVDir), "d")
	require.NoError(t, err)
	assert.Equal(t, 999, strings.Count(header, ","))

	shelf, digest := Copybooks(f.Options), strings.TrimPrefix(format.Copybook, "sha256:")
	text, err := f.read(shelf, digest)
	require.NoError(t, err)
	assert.Equal(t, digest, copybook.Digest([]byte(text)))
	_, err = shelf.Stat(f.Caller(), []string{"format"})
	require.ErrorIs(t, err, syscall.ENOENT)
	require.ErrorIs(t, f.shelve("not COBOL"), syscall.EINVAL)

	// Giving it again mends a copy that is damaged.
	require.NoError(t, os.WriteFile(f.path(".dsfs/copybooks/"+digest), []byte("05 A PIC X."), 0))
	_, err = f.read(f.tree(ctl.CSVDir), "d")
	require.ErrorContains(t, err, "give it again")
	f.described(source.String())
	_, err = f.read(f.tree(ctl.CSVDir), "d")
	require.NoError(t, err)
}

func TestAConcatenationLastsAsLongAsItsDefinition(t *testing.T) {
	f := newFixture(t)
	f.put("a", "1\n2", record.Format{})
	f.put("b", "\ufeff3\n\x1a", record.Format{})
	tree := Concat(f.Options)
	definition, err := tree.Open(f, []string{ctl.ConcatNew}, os.O_RDWR)
	require.NoError(t, err)
	require.ErrorIs(t, definition.Write(f, jsonl.Line([]ctl.Part{{Name: "../a"}})), syscall.EINVAL)
	definition, err = tree.Open(f, []string{ctl.ConcatNew}, os.O_RDWR)
	require.NoError(t, err)
	require.NoError(t, definition.Write(f, jsonl.Line([]ctl.Part{{Name: "a", End: '\n'}, {Name: "b", Skip: 3, Trim: 1}, {Name: "a"}})))
	answer := make([]byte, 100)
	n, err := definition.Read(f, answer, 0)
	require.NoError(t, err)
	name := string(answer[:n])

	const want = "1\n2\n3\n1\n2"
	got, err := f.read(tree, name)
	require.NoError(t, err)
	assert.Equal(t, want, got)
	info, err := tree.Stat(f.Caller(), []string{name})
	require.NoError(t, err)
	assert.EqualValues(t, len(want), info.Size)
	require.ErrorIs(t, f.write(tree, name, 0), syscall.EROFS)

	open, err := tree.Open(f, []string{name}, os.O_RDONLY)
	require.NoError(t, err)
	require.NoError(t, os.Rename(f.path("b"), f.path("a")))
	_, err = open.Read(f, answer, 0)
	require.ErrorIs(t, err, syscall.ESTALE)
	open.Close()

	definition.Close()
	_, err = tree.Stat(f.Caller(), []string{name})
	require.ErrorIs(t, err, syscall.ENOENT)
}
