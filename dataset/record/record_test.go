package record

import (
	"bytes"
	"encoding/binary"
	"encoding/csv"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// split returns the pieces of data, read through a window of the given size.
func split(data []byte, f Format, size int64, window int) ([][]byte, error) {
	s, err := NewSplitter(bytes.NewReader(data), int64(len(data)), f)
	if err != nil {
		return nil, err
	}
	s.in.buf = make([]byte, 0, window)
	var pieces [][]byte
	for {
		r, err := s.Next(size)
		if err == io.EOF {
			return pieces, nil
		} else if err != nil {
			return nil, err
		}
		pieces = append(pieces, data[r.Offset:r.End()])
	}
}

func withRDW(f Format, data []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(data)+f.counted())<<16), data...)
}

func drawCSVRow(t *rapid.T, separator string) []byte {
	field := rapid.OneOf(
		rapid.StringMatching(`([a-c][a-c" ]{0,4})?`),
		rapid.StringMatching(`"([a,;\t\n]|""|\r\n){0,6}"`),
	)
	fields := rapid.SliceOfN(field, 2, 4).Draw(t, "fields")
	return []byte(strings.Join(fields, separator) + rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "eol"))
}

// drawRecords returns a format, and records that have it.
func drawRecords(t *rapid.T) (Format, [][]byte) {
	f := rapid.SampledFrom([]Format{{}, {RecFM: CSV}, {RecFM: FB, LRecL: 7}, {RecFM: V}, {RecFM: VB, RDW: GnuCOBOL}}).Draw(t, "format")
	separator := rapid.SampledFrom([]string{",", ";", "\t"}).Draw(t, "separator")
	records := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) []byte {
		switch {
		case f.Fixed():
			return rapid.SliceOfN(rapid.Byte(), f.LRecL, f.LRecL).Draw(t, "data")
		case f.Variable():
			return withRDW(f, rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "data"))
		case f.RecFM == CSV:
			return drawCSVRow(t, separator)
		}
		return []byte(rapid.StringMatching(`[a"\r\x00]{0,20}\n`).Draw(t, "line"))
	}), 0, 40).Draw(t, "records")
	if last := len(records) - 1; last >= 0 && !f.Fixed() && !f.Variable() {
		if len(records[last]) > 1 && rapid.Bool().Draw(t, "no final newline") {
			records[last] = records[last][:len(records[last])-1]
		}
		if rapid.Bool().Draw(t, "byte-order mark") {
			records[0] = append([]byte(byteOrderMark), records[0]...)
		}
	}
	return f, records
}

func TestPiecesAreTheFewestWholeRecords(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, records := drawRecords(t)
		size := rapid.IntRange(0, 400).Draw(t, "size")
		var want [][]byte
		for _, record := range records {
			if len(want) == 0 || len(want[len(want)-1]) >= size {
				want = append(want, nil)
			}
			want[len(want)-1] = append(want[len(want)-1], record...)
		}
		got, err := split(slices.Concat(records...), f, int64(size), rapid.IntRange(4, 64).Draw(t, "window"))
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestCountAndHeaderEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, records := drawRecords(t)
		in := bytes.NewReader(slices.Concat(records...))
		count, err := Count(in, in.Size(), f)
		require.NoError(t, err)
		require.EqualValues(t, len(records), count)

		n := rapid.IntRange(0, 50).Draw(t, "n")
		end, err := Syntax{Format: f}.HeaderEnd(in, in.Size(), int64(n))
		require.NoError(t, err)
		require.EqualValues(t, len(slices.Concat(records[:min(n, len(records))]...)), end)
	})
}

func TestCSVRows(t *testing.T) {
	for name, rows := range map[string][]string{
		"inches":                   {"size,name\n", "5\",nail\n", "6,\"a\nb\"\n"},
		"a semicolon among commas": {"a,b\n", "wink ;\"),x\n", "1,\"2\n3\"\n"},
		"a comma among tabs":       {"a\tb\n", "so,\"he said\tx\n", "1\t\"2\n3\"\n"},
		"a title above the header": {"Report\n", "a;\"b\nc\"\n"},
		"a quote after the mark":   {byteOrderMark + "\"a\nb\",c\r\n", "d,e"},
	} {
		pieces, err := split([]byte(strings.Join(rows, "")), Format{RecFM: CSV}, 1, windowSize)
		require.NoError(t, err, name)
		assert.Equal(t, strings.Join(rows, "¦"), string(bytes.Join(pieces, []byte("¦"))), name)
	}
}

func TestEmptyLinesAreNotCSVRows(t *testing.T) {
	in := strings.NewReader(byteOrderMark + "\r\n\nname\n\nann\n\n")
	end, err := Syntax{Format: Format{RecFM: CSV}}.HeaderEnd(in, in.Size(), 1)
	require.NoError(t, err)
	assert.EqualValues(t, len(byteOrderMark+"\r\n\nname\n"), end)
	count, err := Count(in, in.Size(), Format{RecFM: CSV})
	require.NoError(t, err)
	assert.EqualValues(t, 2, count)
}

func TestErrorsGiveThePosition(t *testing.T) {
	for _, c := range []struct {
		format     Format
		data, want string
	}{
		{Format{RecFM: F, LRecL: 4}, "aaaabb", "offset 4: the last record has only 2 of its 4 bytes"},
		{Format{RecFM: V}, "\x00\x05\x00\x00a\x00\x09\x00\x00b", "offset 5: the last record has only 5 of its 9 bytes"},
		{Format{RecFM: V}, "\x00\x05\x00\x00a\x00\x09", "offset 5: the file ends inside a descriptor word"},
		{Format{RecFM: V}, "\x00\x05\x00\x00a\x00\x03\x00\x00", "offset 5: bad descriptor word 00030000"},
		{Format{RecFM: V}, "\x00\x05\x01\x00a", "offset 0: bad descriptor word 00050100"},
		{Format{RecFM: V, LRecL: 5}, "\x00\x06\x00\x00ab", "over the lrecl, 5"},
		{Format{RecFM: V, RDW: GnuCOBOL}, "\x00\x05\x00\x00a", "--rdw zos"},
		{Format{RecFM: CSV}, "a,b\nc,\"d\ne\n", "line 2, offset 6: a quoted field is not closed before the end"},
		{Format{RecFM: CSV}, "\xff\xfea\x00", "UTF-16"},
		{Format{RecFM: U}, "a", "no records"},
	} {
		_, err := split([]byte(c.data), c.format, 1<<20, windowSize)
		require.ErrorContains(t, err, c.want)
		_, err = Count(strings.NewReader(c.data), int64(len(c.data)), c.format)
		require.ErrorContains(t, err, c.want)
	}
}

// endless repeats a pattern after a prefix, and counts the bytes read.
type endless struct {
	prefix, pattern string
	read            int
}

func (e *endless) ReadAt(p []byte, off int64) (int, error) {
	copy(p, strings.Repeat(e.pattern, len(p)/len(e.pattern)+2)[off%int64(len(e.pattern)):])
	copy(p, e.prefix[min(off, int64(len(e.prefix))):])
	e.read += len(p)
	return len(p), nil
}

func TestAnOpenQuoteIsRefusedAtTheLimit(t *testing.T) {
	in := &endless{prefix: "a\n\"", pattern: "some text\n"}
	_, err := Count(in, 1<<40, Format{RecFM: CSV})
	require.ErrorContains(t, err, "line 2, offset 2: a quoted field is not closed before the limit of 64 MiB")
	assert.Less(t, in.read, 2*MaxQuoted)
}

func TestLinesAndFixedRecordsAreCutWithoutReadingThem(t *testing.T) {
	for _, f := range []Format{{}, {RecFM: F, LRecL: 8}} {
		in := &endless{pattern: "1234567\n"}
		s, err := NewSplitter(in, 1<<40, f)
		require.NoError(t, err)
		r, err := s.Next(1<<30 - 3)
		require.NoError(t, err)
		assert.Equal(t, Range{Length: 1 << 30}, r)
		assert.LessOrEqual(t, in.read, windowSize)
	}
}

func TestAnInputThatShrinksIsAnError(t *testing.T) {
	for _, f := range []Format{{}, {RecFM: CSV}, {RecFM: V}} {
		_, err := Count(strings.NewReader("\x00\x05\x00\x00\n"), 100, f)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	}
}

func TestAttributes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	file, err := os.Create(path)
	require.NoError(t, err)
	defer file.Close()
	for _, want := range []Format{{}, {RecFM: VB, LRecL: 84, RDW: GnuCOBOL}, {RecFM: FB, LRecL: 80}, {RecFM: Text}} {
		require.NoError(t, Label(path, want))
		got, err := FormatOfFile(file)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	require.NoError(t, unix.Setxattr(path, attrRecFM, []byte("FB"), 0))
	_, err = FormatOf(path)
	require.ErrorContains(t, err, "fixed records need an lrecl")
}

// FuzzSplit checks that any bytes, in any format, either are refused by both
// Count and Next or are cut into pieces that hold the same records.
func FuzzSplit(f *testing.F) {
	formats := []Format{{}, {RecFM: CSV}, {RecFM: F, LRecL: 3}, {RecFM: V}, {RecFM: V, RDW: GnuCOBOL, LRecL: 300}}
	for i, seed := range []string{"a\n\nb", "a,\"b\n\"\"\"\r\nc", "abcdef", "\x00\x05\x00\x00a\x00\x04\x00\x00", "\x00\x01\x00\x00a"} {
		f.Add([]byte(seed), uint8(i), uint8(2), uint8(0))
	}
	f.Fuzz(func(t *testing.T, data []byte, which, size, window uint8) {
		format := formats[int(which)%len(formats)]
		want, countErr := Count(bytes.NewReader(data), int64(len(data)), format)
		pieces, err := split(data, format, int64(size), int(window)+rdwSize)
		require.Equal(t, countErr, err)
		if err != nil {
			return
		}
		if format.RecFM != "" {
			data = data[:DataSize(bytes.NewReader(data), int64(len(data)), format)]
		}
		require.Equal(t, string(data), string(slices.Concat(pieces...)))
		if format.RecFM == CSV {
			return // a piece alone has no first row to give the separator
		}
		for _, piece := range pieces {
			count, err := Count(bytes.NewReader(piece), int64(len(piece)), format)
			require.NoError(t, err)
			want -= count
		}
		require.Zero(t, want)
	})
}

// FuzzCSV checks the cuts against encoding/csv, on whatever that accepts.
func FuzzCSV(f *testing.F) {
	f.Add("\"x\ny\",\"\"\"\"\r\n\n;,z", uint8(1))
	parse := func(data []byte) ([][]string, error) {
		r := csv.NewReader(bytes.NewReader(data))
		r.FieldsPerRecord = -1
		return r.ReadAll()
	}
	f.Fuzz(func(t *testing.T, body string, size uint8) {
		data := []byte("a,b\n" + body)
		want, err := parse(data)
		if err != nil {
			return
		}
		pieces, err := split(data, Format{RecFM: CSV}, int64(size), 8)
		require.NoError(t, err)
		var got [][]string
		for _, piece := range pieces {
			rows, err := parse(piece)
			require.NoError(t, err)
			got = append(got, rows...)
		}
		require.Equal(t, want, got)
	})
}
