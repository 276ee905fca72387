package record

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func decode(data []byte, f Format) (string, error) {
	d, err := NewDecoder(bytes.NewReader(data), int64(len(data)), f)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(io.NewSectionReader(d, 0, math.MaxInt64))
	return string(text), err
}

// encode gives text to an Encoder in pieces, and asks for the tail after each.
func encode(text string, f Format, piece int) (data []byte, err error) {
	e, err := NewEncoder(f, 0)
	if err != nil {
		return nil, err
	}
	for rest := range slices.Chunk([]byte(text), piece) {
		for len(rest) > 0 {
			data, rest, err = e.Encode(data, rest, 50)
			if err != nil {
				return nil, err
			}
		}
		_, _ = e.Tail() // it may fail in the middle of a character
	}
	tail, err := e.Tail()
	return append(data, tail...), err
}

func filter(t require.TestingT, input []byte, argv ...string) []byte {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = bytes.NewReader(input)
	out, err := cmd.Output()
	require.NoError(t, err, argv)
	return out
}

func iconvName(page CodePage) string {
	if page == "1252" || page == "932" {
		return "CP" + string(page)
	} else if page[0] <= '9' {
		return "IBM" + string(page)
	}
	return string(page)
}

// alphabet returns the characters that a line may have in a code page.
func alphabet(page CodePage) []rune {
	runes := []rune("a \t\x00é€𝄞")
	if p := page.Page(); p != nil {
		runes = []rune("      ")
		if p.Japanese() {
			runes = append(runes, []rune(strings.Repeat("東京　あ", 20))...)
		}
		for b := range 256 {
			text, _ := p.Decode(nil, []byte{byte(b)})
			runes = append(runes, bytes.Runes(text)...)
		}
	}
	return slices.DeleteFunc(runes, func(r rune) bool { return r == '\n' || r == '\r' })
}

// frame builds a dataset from its records' data, with no help from an Encoder.
func frame(f Format, records [][]byte) (data []byte) {
	for _, r := range records {
		switch {
		case f.Fixed():
			data = slices.Concat(data, r, bytes.Repeat([]byte{f.CodePage.Space()}, f.LRecL-len(r)))
		case f.BDW && f.RecFM == V:
			data = append(data, withRDW(f, withRDW(f, r))...)
		case f.Variable():
			data = append(data, withRDW(f, r)...)
		default:
			data = slices.Concat(data, r, []byte{f.CodePage.Newline()})
		}
	}
	if f.BDW && f.RecFM != V && len(data) > 0 {
		return withRDW(f, data)
	}
	return data
}

// somePages has one code page of each kind. Package codepage tests them all.
var somePages = []CodePage{UTF8, "037", "1252", "1399", "932"}

var convertible = []Format{
	{RecFM: Text}, {RecFM: F, LRecL: 80}, {RecFM: FB, LRecL: 81}, {RecFM: FBA, LRecL: 133},
	{RecFM: V, NoBDW: true}, {RecFM: VB, LRecL: 84, NoBDW: true}, {RecFM: VBA, RDW: GnuCOBOL, NoBDW: true},
	{RecFM: V, BDW: true}, {RecFM: VB, BDW: true}, {RecFM: VBA, LRecL: 137, BDW: true},
}

func drawLines(t *rapid.T, f Format) []string {
	runes := alphabet(f.CodePage)
	if f.Lines() && f.CodePage.EBCDIC() {
		runes = slices.DeleteFunc(runes, func(r rune) bool { return r == '\u0085' })
	}
	lines := rapid.SliceOfN(rapid.StringOfN(rapid.RuneFrom(runes), 0, 20, -1), 0, 12).Draw(t, "lines")
	for i := range lines {
		if f.Fixed() {
			lines[i] = strings.TrimRight(lines[i], " ")
		}
	}
	return lines
}

func ended(lines []string, end string) string {
	return strings.Join(append(slices.Clip(lines), ""), end)
}

func TestRecordsSurviveTextAndBack(t *testing.T) {
	for _, page := range somePages {
		for _, f := range convertible {
			f.CodePage = page
			rapid.Check(t, func(t *rapid.T) {
				lines := drawLines(t, f)
				var records [][]byte
				for _, line := range lines {
					data := []byte(line)
					if p := f.CodePage.Page(); p != nil {
						data, _ = p.Encode(nil, data)
					}
					records = append(records, data)
				}
				data := frame(f, records)
				text, err := decode(data, f)
				require.NoError(t, err)
				require.Equal(t, ended(lines, "\n"), text)

				// However the lines are saved, the records are the same.
				end := rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "end")
				text = rapid.SampledFrom([]string{"", byteOrderMark}).Draw(t, "start") + ended(lines, end)
				if len(lines) > 0 && lines[len(lines)-1] != "" && rapid.Bool().Draw(t, "unended") {
					text = strings.TrimSuffix(text, end)
				}
				back, err := encode(text, f, rapid.IntRange(1, 100).Draw(t, "piece"))
				require.NoError(t, err)
				require.Equal(t, string(data), string(back))
				count, err := Count(bytes.NewReader(data), int64(len(data)), f)
				require.NoError(t, err)
				require.EqualValues(t, len(lines), count)
			})
		}
	}
}

func TestTheBytesAgreeWithIconvAndDD(t *testing.T) {
	for _, page := range somePages {
		for seed, f := range convertible {
			f.CodePage = page
			name := iconvName(f.CodePage)
			random := rapid.Custom(func(t *rapid.T) []string { return drawLines(t, f) })
			var lines []string
			for i := range 40 {
				lines = append(lines, random.Example(100*seed+i)...)
			}
			for _, r := range alphabet(f.CodePage) {
				if r != '\u0085' || !f.Lines() {
					lines = append(lines, string(r)+".")
				}
			}
			text := ended(lines, "\n")
			records := bytes.Split(filter(t, []byte(text), "iconv", "-f", "UTF-8", "-t", name), []byte{f.CodePage.Newline()})
			want := frame(f, records[:len(lines)])
			data, err := encode(text, f, 4096)
			require.NoError(t, err, f)
			require.Equal(t, want, data, f)
			got, err := decode(want, f)
			require.NoError(t, err, f)
			require.Equal(t, text, got, f)
			if !f.Fixed() || page == "1399" {
				continue
			}
			// dd counts bytes and strips ASCII spaces, so it needs a code page that has both.
			via := map[CodePage]string{"037": "ISO-8859-1"}[page]
			script := fmt.Sprintf("iconv -f %s -t %s | dd conv=unblock cbs=%d | iconv -f %[2]s -t UTF-8", name, cmp.Or(via, name), f.LRecL)
			require.Equal(t, string(filter(t, data, "sh", "-c", script)), got, f)
		}
	}
}

func TestTextIsReadAtAnyOffset(t *testing.T) {
	var text strings.Builder
	for i := range 60_000 {
		fmt.Fprintf(&text, "%d é%s.\n", i, strings.Repeat("x", i%90))
	}
	for _, f := range []Format{{}, {RecFM: FB, LRecL: 100, CodePage: "037"}, {RecFM: VB, BDW: true, CodePage: "1047"}} {
		data, err := encode(text.String(), f, 1<<20)
		require.NoError(t, err)
		d, err := NewDecoder(bytes.NewReader(data), int64(len(data)), f)
		require.NoError(t, err)
		rapid.Check(t, func(t *rapid.T) {
			off := text.Len() / 1000 * rapid.IntRange(0, 1001).Draw(t, "offset")
			got, err := io.ReadAll(io.NewSectionReader(d, int64(off), 5000))
			require.NoError(t, err)
			require.Equal(t, text.String()[min(off, text.Len()):min(off+5000, text.Len())], string(got))
		})
	}
}

func TestLongRecords(t *testing.T) {
	for _, c := range []struct {
		format Format
		most   int
	}{
		{Format{}, MaxLine}, {Format{RecFM: F, LRecL: 300_000}, 300_000},
		{Format{RecFM: VB, BDW: true}, maxZOS - rdwSize}, {Format{RecFM: V, LRecL: maxVariable}, maxVariable - rdwSize},
		{Format{RecFM: V, RDW: GnuCOBOL}, maxVariable},
	} {
		text := "a\n" + strings.Repeat("x", c.most) + "\nb\n"
		data, err := encode(text, c.format, 1<<20)
		require.NoError(t, err)
		back, err := decode(data, c.format)
		require.NoError(t, err)
		assert.Zero(t, strings.Compare(text, back), c.format)
		_, err = encode("a\nx"+text[2:], c.format, 1<<20)
		require.ErrorIs(t, err, syscall.EMSGSIZE)
	}
	_, err := decode(bytes.Repeat([]byte("x"), MaxLine+5), Format{})
	require.ErrorContains(t, err, "record 1: it is over the limit of 16 MiB")
}

func TestSavedTextReadsAsCleanText(t *testing.T) {
	for data, f := range map[string]Format{
		byteOrderMark + "A\r\n\r\nB": {},
		"\xc1\x15\x15\xc2\x15":       {CodePage: "1047"},
		"\xc1\r\x25\x25\xc2":         {CodePage: "037"},
	} {
		text, err := decode([]byte(data), f)
		require.NoError(t, err)
		assert.Equal(t, "A\n\nB\n", text)
		count, err := Count(strings.NewReader(data), int64(len(data)), f)
		require.NoError(t, err)
		assert.EqualValues(t, 3, count)
	}
}

func TestARecordThatCannotBeALine(t *testing.T) {
	for _, c := range []struct {
		format     Format
		data, want string
	}{
		{Format{RecFM: F, LRecL: 2, CodePage: "037"}, "\xc1\x40\x01\x25", "record 2 cannot be a line: it has a line feed"},
		{Format{RecFM: F, LRecL: 2}, "A \r ", "record 2 cannot be a line: it ends with a carriage return"},
		{Format{RecFM: F, LRecL: 2}, "A \xc1 ", "record 2 cannot be a line: it is not UTF-8"},
		{Format{CodePage: "1252"}, "A\nb\x81", "record 2 cannot be a line: its byte 2 is 81"},
		{Format{RecFM: F, LRecL: 2}, "A b", "record 2: offset 2: the last record has only 1 of its 2 bytes"},
		{Format{RecFM: V}, "\x00\x05\x00\x00A\x00\x05\x02\x00b", "record 2: offset 5: bad descriptor word 00050200: it marks a segment of a spanned record"},
	} {
		text, err := decode([]byte(c.data), c.format)
		require.ErrorContains(t, err, c.want)
		assert.Equal(t, "A\n", text)
	}
}

func TestALineThatCannotBeARecord(t *testing.T) {
	fixed := Format{RecFM: F, LRecL: 4, CodePage: "037"}
	for _, c := range []struct {
		format     Format
		text, want string
	}{
		{fixed, "éééé\nabcde", "record 2: the line is longer than the 4 bytes"},
		{Format{RecFM: F, LRecL: 4}, "ééé\n", "record 1: the line is longer"},
		{Format{RecFM: V, LRecL: 8}, "abcd\nabcde\n", "record 2: the line is longer than the 4 bytes"},
		{Format{RecFM: F, LRecL: 5, CodePage: "930"}, "A東\nAB東\n", "record 2: the line is longer than the 5 bytes"},
		{Format{RecFM: F, LRecL: 3, CodePage: "932"}, "A東\nAB東\n", "record 2: the line is longer than the 3 bytes"},
		{fixed, "a\n€\n", "record 2: code page 037 lacks the character U+20AC"},
		{Format{CodePage: "1252"}, "\ufffd\n", "record 1: code page 1252 lacks"},
		{fixed, "\xff\xfea\x00", "record 1: the line is not UTF-8"},
		{fixed, "a\rb\r", "bare carriage returns"},
		{fixed, "a\r\r\n", "two carriage returns"},
		{Format{CodePage: "1047"}, "a\u0085b\n", "U+0085"},
	} {
		_, err := encode(c.text, c.format, 3)
		require.ErrorContains(t, err, c.want)
	}
}

func TestABadLastLineFailsBeforeTheTextEnds(t *testing.T) {
	for text, want := range map[string]error{
		"a\nabcde": syscall.EMSGSIZE, "a\n€": syscall.EILSEQ, "a\rb\r": syscall.EILSEQ, "a\xffb": syscall.EILSEQ,
		"abcd\r": nil, byteOrderMark + "abcd": nil, "abce\xcc": nil, "abce\u0301": nil,
	} {
		e, err := NewEncoder(Format{RecFM: F, LRecL: 4, CodePage: "037"}, 0)
		require.NoError(t, err)
		_, _, err = e.Encode(nil, []byte(text), 100)
		require.ErrorIs(t, err, want, "%q", text)
	}
}

func TestRecordsThatAnEditCouldCorrupt(t *testing.T) {
	for _, c := range []struct {
		page       CodePage
		data, want string
	}{
		{"037", "\xc1\x05\xc2\x40\x40\x40\x40\x40" + "\x0c\xc1\x40\x40\x40\x40\x40\x40" + "short", ""},
		{"037", "\xc1\x40\x40\x40\x40\x40\x40\x40" + "\xc1\x0d\xc2\x40\x40\x40\x40\x40", "record 2: it has the control character U+000D"},
		{"", "ABCDEF\x99\x9c", "record 1: it is not UTF-8"},
		{"939", "\x0e\x45\x57\x45\x75\x0f\x40\x40", ""},
		{"939", "\x0e\x45\x57\x0f\x0e\x45\x75\x0f", "its fields would move"},
	} {
		err := CheckRewrite(strings.NewReader(c.data), int64(len(c.data)), Format{RecFM: F, LRecL: 8, CodePage: c.page})
		if c.want == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, c.want)
		}
	}
}

func TestAFinalEndMarkIsNoRecord(t *testing.T) {
	for data, f := range map[string]Format{
		"A\r\nB\r\n\x1a": {RecFM: Text}, "A\nB\x1a": {RecFM: Text}, "A B \x1a": {RecFM: F, LRecL: 2},
		"\x00\x05\x00\x00A\x00\x05\x00\x00B\x1a": {RecFM: V},
	} {
		text, err := decode([]byte(data), f)
		require.NoError(t, err)
		assert.Equal(t, "A\nB\n", text)
		r, size := strings.NewReader(data), int64(len(data))
		count, err := Count(r, size, f)
		require.NoError(t, err)
		assert.EqualValues(t, 2, count)
		require.NoError(t, Verify(r, size, f))
	}
	for data, f := range map[string]Format{"A\x1a": {RecFM: F, LRecL: 2}, "\x00\x06\x00\x00A\x1a": {RecFM: V}} {
		text, err := decode([]byte(data), f)
		require.NoError(t, err)
		assert.Equal(t, "A\x1a\n", text, "this one is data")
	}
}

func TestLineEndsAfterFixedRecordsAreNoticed(t *testing.T) {
	notice := func(data string, f Format) error { return Notice(strings.NewReader(data), int64(len(data)), f) }
	f := Format{RecFM: FB, LRecL: 8}
	for _, end := range []string{"\r\n", "\n"} {
		lines := strings.Repeat("12345678"+end, 40)
		for _, data := range []string{lines, lines + "\x1a", lines + "12345678", lines + end} {
			require.ErrorContains(t, notice(data, f), "followed by a line end")
			require.ErrorIs(t, Verify(strings.NewReader(data), int64(len(data)), f), syscall.EBADMSG)
			_, err := NewSplitter(strings.NewReader(data), int64(len(data)), f)
			require.ErrorContains(t, err, "followed by a line end")
			require.NoError(t, notice(data, Format{RecFM: Text}))
		}
		require.NoError(t, notice(lines, Format{RecFM: FB, LRecL: 8 + len(end)}))
	}
	require.NoError(t, notice(strings.Repeat("\n", 72), f))
	require.ErrorContains(t, notice(strings.Repeat("\xc1\xc2\r\x25", 9), Format{RecFM: F, LRecL: 2, CodePage: "037"}), "hex 0D25")
}
