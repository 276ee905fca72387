package record

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type cutter interface{ Next(int64) (Range, error) }

func cutAll(c cutter, data string, size int64) (pieces []string, err error) {
	for {
		r, err := c.Next(size)
		if err == io.EOF {
			return pieces, nil
		} else if err != nil {
			return nil, err
		}
		pieces = append(pieces, data[r.Offset:r.End()])
	}
}

func cutRows(data string, escape Escape) ([]string, error) {
	s, err := Syntax{Format{RecFM: CSV}, escape}.NewSplitter(strings.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	return cutAll(s, data, 1)
}

func TestQuotingThatNeedsNoFlag(t *testing.T) {
	for name, rows := range map[string][]string{
		"paths that end in a backslash": {"dir,n\n", `"C:\a\",1` + "\n", `"D:\",""` + "\n", `"E:\"` + "\n"},
		"a space before the quote":      {"a, b\n", "1, \"x\ny\" ,2\n", "3, 4\n"},
		"spaces as separators":          {"\"a\" \"b\"\n", "\"x\ny\" 5 \"z\n\"\n", "\"c\" 1\n"},
		"colons as separators":          {"a:b:c\n", "1:\"x\ny\":2\n", "3:4:5\n"},
		"a title with a comma":          {"Report, 2026\n", "\"a\";\"b\nc\";d\n", "e\n"},
		"a formula":                     {"a,b\n", "=\"0\n1\",2\n", "3,4\n"},
		"a stray quote":                 {"a,b\n", "say \",x\n", "1,\"\"\",\n2\"\n"},
	} {
		got, err := cutRows(strings.Join(rows, ""), "")
		require.NoError(t, err, name)
		assert.Equal(t, rows, got, name)
	}
}

func TestOtherQuotingIsRefusedAndTheAdvisedFlagReadsIt(t *testing.T) {
	for _, c := range []struct {
		escape Escape
		offset string
		rows   []string
	}{
		{Backslash, "offset 12:", []string{"a,b\n", `1,"say \"hi\"` + "\nthen\"\n", "2,x\n"}},
		{Backslash, "offset 10:", []string{"a,b\n", `1,"12\"` + "\nwide\"\n", "2,x\n"}},
		{Backslash, "offset 6:", []string{"a,b\n", `1,"x\""` + "\n", "2,x\n"}},
		{Backslash, "offset 10:", []string{"a,b\n", `1, "x\"y` + "\nz\"\n", "2,x\n"}},
		{Doubled, "offset 8:", []string{"a,b\n", `"C:\",1` + "\n", "x,5\"\n"}},
		{Unescaped, "offset 11:", []string{"a,b\n", "1,\"say \"hi\" and\ngo\"\n", "2,x\n"}},
	} {
		data := strings.Join(c.rows, "")
		_, err := cutRows(data, "")
		require.ErrorContains(t, err, c.offset, data)
		require.ErrorContains(t, err, "--csv-escape "+string(c.escape), data)
		got, err := cutRows(data, c.escape)
		require.NoError(t, err, data)
		assert.Equal(t, c.rows, got)
	}
}

func TestABackslashEscapesALineEndOutsideQuotes(t *testing.T) {
	rows := []string{"a,b\\\nc\n", "d,\\\"e\\\r\nf\r\n", "g,h\\\\\n", "i"}
	got, err := cutRows(strings.Join(rows, ""), Backslash)
	require.NoError(t, err)
	assert.Equal(t, rows, got)
}

func TestBackslashedRowsAreNeverCutInSilence(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		field := rapid.StringMatching(`a{1,2}|"([a,\n]|\\"|\\\\){0,5}"`)
		rows := []string{"a,b\n"}
		for range rapid.IntRange(1, 5).Draw(t, "rows") {
			rows = append(rows, field.Draw(t, "first")+","+field.Draw(t, "second")+"\n")
		}
		got, err := cutRows(strings.Join(rows, ""), Backslash)
		require.NoError(t, err)
		require.Equal(t, rows, got)
		got, err = cutRows(strings.Join(rows, ""), "")
		if err != nil {
			require.ErrorContains(t, err, "--csv-escape")
		} else {
			require.Equal(t, rows, got)
		}
	})
}

// trickle is a Stream that reads no more than it is asked to.
type trickle struct {
	*bytes.Reader
	size int64
}

func (s *trickle) Fill(n int64) (int64, bool, error) {
	s.size = max(s.size, min(n, s.Size()))
	return s.size, n > s.Size(), nil
}

func TestAStreamIsCutWhereAFileWouldBe(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, records := drawRecords(t)
		data := slices.Concat(records...)
		switch rapid.IntRange(0, 3).Draw(t, "kind") {
		case 0:
			data = data[:rapid.IntRange(0, len(data)).Draw(t, "cut short")]
		case 1:
			f, data = Format{RecFM: CSV}, []byte(rapid.StringMatching(`[a,; \\"\n]{0,30}`).Draw(t, "noise"))
		}
		x, size := Syntax{Format: f}, rapid.Int64Range(1, 300).Draw(t, "size")
		var want []string
		file, wantErr := x.NewSplitter(bytes.NewReader(data), int64(len(data)))
		if wantErr == nil {
			want, wantErr = cutAll(file, string(data), size)
		}
		got, err := cutAll(x.NewStreamSplitter(&trickle{Reader: bytes.NewReader(data)}), string(data), size)
		require.Equal(t, wantErr == nil, err == nil, "%v, %v", wantErr, err)
		require.Equal(t, want, got)
	})
}

func TestAStreamIsReadLittleBeyondTheCut(t *testing.T) {
	in := &trickle{Reader: bytes.NewReader(bytes.Repeat([]byte("a,\"b\"\n"), 1<<20))}
	r, err := Syntax{Format: Format{RecFM: CSV}}.NewStreamSplitter(in).Next(1000)
	require.NoError(t, err)
	assert.EqualValues(t, 1002, r.Length)
	assert.Less(t, in.size, int64(1100))
}
