package copybook

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset/record"
)

func row(t *testing.T, r *Rows, data string) string {
	t.Helper()
	line, err := r.AppendLine(nil, []byte(data), r.counted+1)
	require.NoError(t, err)
	return strings.TrimSuffix(string(line), "\n")
}

// requireSoundRows checks that the standard library reads a row for each field.
func requireSoundRows(t *testing.T, c *Copybook, f record.Format, data []byte) {
	t.Helper()
	var object map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(row(t, c.JSON(f), string(data))), &object))
	require.Len(t, object, len(c.Fields()))
	r := c.CSV(f)
	rows, err := csv.NewReader(strings.NewReader(string(r.Header()) + row(t, r, string(data)))).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 2)
}

func TestValues(t *testing.T) {
	for _, c := range []struct {
		page         record.CodePage
		clauses      string
		data, inJSON string
	}{
		{"037", "PIC S99V99", "\xf1\xf2\xf3\xd0", "-12.30"},
		{"273", "PIC S99 SIGN LEADING", "\xc1\xf2", "12"},
		{"037", "PIC S99 TRAILING SEPARATE", "\xf1\xf2\x60", "-12"},
		{"037", "PIC S9V9", "\xf0\xd0", "0.0"},
		{"037", "PIC 99", "\xf1\xd2", "null"},
		{"037", "PIC S99", "\x40\x40", "null"},
		{"037", "PIC 9V9 BLANK WHEN ZERO", "\x40\x40", "0.0"},
		{"", "PIC S99", "1r", "-12"},
		{"", "PIC S99", "1R", "-19"},
		{"", "PIC S99", "1{", "10"},
		{"", "PIC S99 LEADING SEPARATE", " 12", "null"},
		{"", "PIC 99PP", "12", "1200"},
		{"", "PIC 99PPV", "00", "0"},
		{"", "PIC PP99", "12", "0.0012"},
		{"", "PIC S9(36)V99", strings.Repeat("9", 37) + "y", "-" + strings.Repeat("9", 36) + ".99"},

		{"037", "PIC S9V99 COMP-3", "\x00\x5d", "-0.05"},
		{"037", "PIC SVPP999 COMP-3", "\x12\x3c", "0.00123"},
		{"037", "PIC 999PP COMP", "\x00\x7b", "12300"},
		{"037", "PIC 99 COMP-3", "\x01\x2f", "12"},
		{"037", "PIC 99 COMP-3", "\x01\x2d", "null"},
		{"037", "PIC S999 COMP-3", "\x1a\x3c", "null"},
		{"037", "PIC S999 COMP-3", "\x00\x00", "null"},

		{"037", "PIC S9V9 COMP", "\xff\xfe", "-0.2"},
		{"037", "PIC 9(4) COMP-5", "\xff\xfe", "65534"},
		{"", "PIC S9(4) COMP-5", "\xfe\xff", "-2"},
		{"037", "PIC S9(18) COMP", "\x80\x00\x00\x00\x00\x00\x00\x00", "-9223372036854775808"},
		{"037", "PIC S9(20) COMP", "\xff\x00\x00\x00\x00\x00\x00\x00\x00", "-18446744073709551616"},

		{"037", "COMP-1", "\xc2\x76\xa0\x00", "-118.625"},
		{"037", "COMP-1", "\x40\x19\x99\x9a", "0.1"},
		{"037", "COMP-2", "\x41\x32\x43\xf6\xa8\x88\x5a\x30", "3.141592653589793"},
		{"037", "COMP-2", "\x80\x00\x00\x00\x00\x00\x00\x00", "0"},
		{"", "COMP-1", "\xcd\xcc\xcc\x3d", "0.1"},
		{"", "COMP-1", "\xff\xff\xff\xff", "null"},

		{"", "PIC -ZZ,ZZ9.99", "- 1,234.50", "-1234.50"},
		{"", "PIC $$,$$9.99CR", "    $5.00CR", "-5.00"},
		{"", "PIC **,**9.99BDB", "*****5.00   ", "5.00"},
		{"", "PIC ---9", "  -5", "-5"},
		{"", "PIC ZZZ.ZZ", "      ", "0.00"},
		{"", "PIC Z.ZZ9,99-", "1.234,50-", "-1234.50"},
		{"", "PIC ZZ9,99", " 12,50", "12.50"},
		{"", "PIC Z,ZZ9", "1,250", "1250"},
		{"", "PIC S9(3).99", "-30.50", "-30.50"},
		{"", "PIC ZZ9.99", "1 2.50", "null"},
		{"", "PIC ZZ9.99", "      ", "null"},
		{"", "PIC 99/99", "12/31", `"12/31"`},

		{"037", "PIC X(6)", "\x40\xc1\x7f\x00\x40\x00", `" A\""`},
		{"037", "PIC X(3)", "\x01\x25\x15", `"\u0001\u000a\u0085"`},
		{"", "PIC X(2)", "\x00\x00", `""`},
		{"", "PIC X(2)", "a\xc3", "null"},
		{"930", "PIC X(7)", "\xc1\x0e\x45\x57\x40\x40\x0f", `"A東"`},
		{"939", "PIC G(3) DISPLAY-1", "\x45\x57\x45\x75\x40\x40", `"東京"`},
		{"932", "PIC N(2)", "\x93\x8c\x81\x40", `"東"`},
		{"932", "PIC X(2)", "A\x93", "null"},
	} {
		book := mustParse(t, "01 A "+c.clauses+".", c.page)
		assert.Equal(t, len(c.data), book.Length(), c.clauses)
		assert.Equal(t, `{"A":`+c.inJSON+`}`, row(t, book.JSON(record.Format{RecFM: record.F}), c.data), c.clauses)
	}
}

func TestCSVKeepsTextAsText(t *testing.T) {
	r := mustParse(t, "01 A PIC X(20).", "").CSV(record.Format{})
	for text, want := range map[string]string{
		"=1+1": "'=1+1", "@SUM(A1)": "'@SUM(A1)", "-2+3": "'-2+3", "+A": "'+A", " =A1": "' =A1", "＝A1": "'＝A1", "ＡB": "ＡB", //nolint:gocritic // the blank is meant
		"\tA": "\"'\tA\"", `=A("x",1)`: `"'=A(""x"",1)"`, "a;=1": `"a;=1"`,
		"-12.30": "-12.30", "+5": "+5", "-": "-", "007": "007", "A=1": "A=1", "two\nlines": "\"two\nlines\"", "": `""`,
	} {
		assert.Equal(t, want, row(t, r, text))
	}
}

func TestQuotesAreNeededForTheSameBytesAtAnyPlace(t *testing.T) {
	for length := 1; length <= 17; length++ {
		for at := range length {
			for b := range 256 {
				text := bytes.Repeat([]byte("-"), length)
				text[at] = byte(b)
				if want := b <= '\r' || b == ',' || b == '"' || b == ';'; needsQuotes(text) != want {
					t.Fatalf("needsQuotes(%q) is not %v", text, want)
				}
			}
		}
	}
}

func TestTablesThatDependOnACounter(t *testing.T) {
	book := mustParse(t, `01 R. 05 N PIC 9. 05 T OCCURS 0 TO 2 DEPENDING ON N.
		10 M PIC 9. 10 C PIC X OCCURS 0 TO 2 DEPENDING ON M. 05 LAST PIC X.`, "")
	fixed, variable := book.CSV(record.Format{RecFM: record.FB}), book.CSV(record.Format{RecFM: record.VB})
	assert.Equal(t, `N,M(1),"C(1,1)","C(1,2)",M(2),"C(2,1)","C(2,2)",LAST`+"\n", string(fixed.Header()))
	for data, want := range map[string]string{"21a-2bcZ": "2,1,a,,2,b,c,Z", "11a-2bcZ": "1,1,a,,,,,Z", "31a-2bcZ": "3,,,,,,,Z"} {
		assert.Equal(t, want, row(t, fixed, data))
	}
	for data, want := range map[string]string{"21a2bcZ": "2,1,a,,2,b,c,Z", "0Z": "0,,,,,,,Z", "?1aZ": ",,,,,,,", "21a": "2,1,a,,,,,"} {
		assert.Equal(t, want, row(t, variable, data))
	}
	assert.EqualValues(t, 1, fixed.Faults().Invalid)
}

func TestMixedRecordsAreReadToTheEndAndCountedOnce(t *testing.T) {
	book := mustParse(t, "01 R. 05 NAME PIC XXX. 05 SUM REDEFINES NAME PIC 999. 05 NOTE PIC XX.", "")
	const copies = 100_000 // enough to read again after a seek
	data := []byte(strings.Repeat("012\r\nANNok and more\n", copies) + "\x1a")
	rows := book.CSV(record.Format{})
	d, err := record.NewDecoderWith(bytes.NewReader(data), int64(len(data)), record.Format{}, rows)
	require.NoError(t, err)
	want := "NAME,SUM,NOTE\n" + strings.Repeat("012,12,\nANN,,ok\n", copies)
	size, err := d.Size()
	require.NoError(t, err)
	assert.EqualValues(t, len(want), size)
	text, err := io.ReadAll(io.NewSectionReader(d, 0, math.MaxInt64))
	require.NoError(t, err)
	assert.Zero(t, strings.Compare(want, string(text)))
	assert.Equal(t, Faults{Invalid: copies, Field: "SUM", Record: 2, Long: copies}, rows.Faults())
}

func TestBinaryItem(t *testing.T) {
	for source, want := range map[string]string{"01 A PIC S9.": "", "05 A PIC X. 05 PIC 9 COMP.": "FILLER", "01 A PIC N.": "A"} {
		assert.Equal(t, want, mustParse(t, source, "930").BinaryItem())
	}
}
