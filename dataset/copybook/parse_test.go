package copybook

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"dsfs/dataset/record"
)

func mustParse(t *testing.T, source string, page record.CodePage) *Copybook {
	t.Helper()
	c, err := Parse([]byte(source), page)
	require.NoError(t, err, source)
	return c
}

// layout gives each field as NAME@OFFSET+LENGTH, and then the record's length.
func layout(c *Copybook) string {
	var text strings.Builder
	for _, f := range c.Fields() {
		fmt.Fprintf(&text, "%s@%d+%d ", f.Name, f.Offset, f.Length)
	}
	return fmt.Sprint(text.String(), "=", c.Length())
}

const account = `01 ACCOUNT.
   05 NAME PIC X(8) VALUE 'A. B''S *> '.
      88 NOBODY VALUES ARE SPACES, 'A' THRU 'C', X'00'.
   05 FILLER PIC XX.
   05 BALANCE PICTURE IS S9(4)V99
      USAGE IS COMP-3 VALUE -1.5.
`

// eachLine formats each line of account with its number and its text.
func eachLine(format string) string {
	var text strings.Builder
	for i, line := range strings.Split(account, "\n") {
		fmt.Fprintf(&text, format, 100*(i+1), line)
	}
	return text.String()
}

func TestEveryWayToSaveACopybook(t *testing.T) {
	numbered := eachLine("%06d %-65sACCT%04[1]d\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(numbered)
	require.NoError(t, err)
	for name, source := range map[string]string{
		"free":                          account,
		"lower case":                    strings.ToLower(account),
		"one line":                      strings.ReplaceAll(account, "\n", " "),
		"no level 01":                   strings.TrimPrefix(account, "01 ACCOUNT."),
		"fixed":                         eachLine("       %[2]s\n"),
		"numbered":                      numbered,
		"tagged":                        eachLine("CHG-1A %[2]s\n"),
		"past column 72":                eachLine("%06d %90s\n"),
		"tabs":                          eachLine("\t\t\t\t\t\t\t\t\t%[2]s\t\n"),
		"numbers and tabs":              eachLine("%06d\t%s\n"),
		"Windows":                       "\ufeff" + strings.ReplaceAll(numbered, "\n", "\r\n\r\n") + "\x1a",
		"old Mac":                       strings.ReplaceAll(numbered, "\n", "\r"),
		"UTF-16":                        utf16,
		"from a web page":               strings.ReplaceAll(numbered, " ", "\u00a0"),
		"comments":                      "      >>SOURCE FORMAT FREE\n* 05 A PIC X.\n      * it's caf\xe9\n      /\n EJECT\n" + eachLine("%[2]s *> 05 B PIC X.\n"),
		"fixed comments":                "000010* 05 A PIC X.\n000020D 05 B PIC X.\n000030 SKIP1\n" + numbered,
		"free, with an entry starred":   "*          05 A PIC X.\n*>         05 B PIC X.\n*NOTE: 2 fields follow.\n* Last 4 digits.\n*Step: 1 is complete\n" + account,
		"tagged, with an entry starred": "*CHG1 *    05 A PIC X.\n" + numbered,
		"continued": "       01 ACCOUNT. 05 NA\n      -    ME PIC X(8) VALUE 'A. \n      * note\n      -    'B'.\n" +
			"       05 PIC XX. 05 BALANCE COMP-3 PIC S9(4)V99.",
	} {
		assert.Equal(t, "NAME@0+8 BALANCE@10+4 =14", strings.ToUpper(layout(mustParse(t, source, ""))), name)
	}
	japanese := "000100 01 顧客.\n000200   05 氏名 PIC N(4)." + strings.Repeat(" ", 46) + "KOKYAKU1\n"
	assert.Equal(t, "氏名@0+8 =8", layout(mustParse(t, japanese, "930")))
}

var layouts = map[string]string{
	"01 R. 05 A PIC X. 05 T OCCURS 2 INDEXED BY I J. 10 B PIC 99. 10 C PIC X OCCURS 2 TIMES. 05 D PIC A.": "A@0+1 B(1)@1+2 C(1,1)@3+1 C(1,2)@4+1 B(2)@5+2 C(2,1)@7+1 C(2,2)@8+1 D@9+1 =10",
	"01 R. 05 A PIC XX. 05 FILLER REDEFINES A. 10 B PIC X(3). 05 C REDEFINES A PIC 9. 05 D PIC X.":        "A@0+2 B@0+3 C@0+1 D@3+1 =4",
	"01 H. 05 KIND PIC X. 05 DAY PIC 99. 01 D. 05 KIND PIC X. 05 SUM PIC 9(5).":                           "H.KIND@0+1 DAY@1+2 D.KIND@0+1 SUM@1+5 =6",
	"01 R. 05 A. 10 G. 15 X PIC X. 05 B. 10 G. 15 X PIC X. 05 C. 10 X PIC X. 10 X PIC X.":                 "A.G.X@0+1 B.G.X@1+1 C.X@2+1 C.X#2@3+1 =4",
	"01 R COMP-3. 05 A PIC S9(4). 05 B PIC 9(5). 05 C PIC SVPP99.":                                        "A@0+3 B@3+3 C@6+2 =8",
	"01 R SIGN LEADING SEPARATE. 05 A PIC S99. 05 B PIC 99. 05 C PIC S99 TRAILING.":                       "A@0+3 B@3+2 C@5+2 =7",
	"05 A PIC 99 COMP. 05 B PIC S9(5) COMP-5. 05 C PIC 9(10) BINARY. 05 D PIC 9(20) COMP-4.":              "A@0+2 B@2+4 C@6+8 D@14+9 =23",
	"05 A COMP-1. 05 B USAGE COMP-2. 05 C PIC $$,$$9.99CR. 05 D PIC 99/99 JUST RIGHT.":                    "A@0+4 B@4+8 C@12+11 D@23+5 =28",
	"01 R. 05 N PIC 9. 05 T PIC X OCCURS 0 TO 2 DEPENDING ON N OF R. 05 FILLER PIC X OCCURS 1000000.":     "N@0+1 T(1)@1+1 T(2)@2+1 =1000003",
	"01 :TAG:-LINE PIC X(80).": ":TAG:-LINE@0+80 =80",
}

func TestLayouts(t *testing.T) {
	for source, want := range layouts {
		assert.Equal(t, want, layout(mustParse(t, source, "037")), source)
	}
	assert.Equal(t, "A@0+1 =1", layout(mustParse(t, "01 A PIC 99 COMP.", "")), "GnuCOBOL has one-byte numbers")
}

var refusals = map[string]string{
	"000100 01 R.\n*CHG1      05 A PIC X.":               "line 2: this entry has a * before column 7",
	"000100 01 R.\n*          05 A PIC X.":               "line 2: this entry has a * before column 7",
	"       01 R.\n/*A1*/     05 G.":                     "line 2: this entry has a * before column 7",
	"01 R.\n05 A PIC S9(4) COMP SYNC.":                   "line 2: SYNC is not supported",
	"000100 01 R.\n000200 05 A POINTER.":                 `line 2: the usage "POINTER" is not supported`,
	"01 R.\n05 A PIC X.\n66 B RENAMES A.":                "line 3: level 66 is not supported",
	"       01 R.\n       COPY OTHER.":                   "line 2: COPY is not supported",
	"FD INPUT-FILE.":                                     "line 1: expected a level number",
	"01 R.\n05 A PIC X\n05 B PIC X.":                     "line 3: expected a period to end the entry of A",
	"01 R.\n05 A PIC X.\n88 C VALUE 1\n05 B PIC X.":      "line 4: expected a value or a period in the entry of C",
	"01 R.\n05 A PIC X":                                  "line 2: expected a period",
	"01 R.\n05 A PIC X VALUE 'B.":                        "line 2: a literal has no closing quote",
	"01 R.\n05 A PIC X(0).":                              "needs a number above 0",
	"01 R.\n05 A PIC +9.9E+99.":                          "has the symbol 'E'",
	"01 R.\n05 A PIC 9(39).":                             "more than 38 digits",
	"01 R.\n05 A PIC 9V9V9.":                             "in the wrong place",
	"01 R.\n05 A PIC SX.":                                "mixes the symbols",
	"01 R.\n05 A PIC X COMP-3.":                          "line 2: A has a usage that does not go with its picture",
	"01 R.\n05 A PIC N(2).":                              "line 2: A has double-byte characters",
	"01 R.\n05 A.":                                       "line 2: A has neither a picture",
	"01 R.\n05 A PIC X.\n10 B PIC X.":                    "line 3: B is inside A",
	"05 A PIC X.\n05 B PIC X.\n05 C REDEFINES A PIC X.":  "line 3: C redefines A, which is not the item before it",
	"01 R.\n05 A PIC X OCCURS 1 TO 5 DEPENDING ON N.":    "line 2: A depends on N, which is not an item before it",
	"05 N PIC X.\n05 A PIC X OCCURS 5 DEPENDING ON N.":   "not a whole number",
	"05 A OCCURS 9999.\n10 B PIC X OCCURS 999.":          "limit of 100000 fields",
	"05 A OCCURS 9999999.\n10 B PIC X(999) OCCURS 9999.": "limit of 16 MiB",
	"01 FILLER PIC X.":                                   "only FILLER",
	"      * nothing\n":                                  "describes no data",
	"\xf0\xf1\x40\xd9\x4b":                               "not UTF-8",
}

func TestRefusalsGiveTheLineAndTheCause(t *testing.T) {
	for source, want := range refusals {
		_, err := Parse([]byte(source), "037")
		assert.ErrorContains(t, err, want, source)
	}
}

func TestACopybookOfAnyLengthIsStored(t *testing.T) {
	var long strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&long, "05 FIELD-%x PIC X(%d).\n", i*2654435761, i%40+1)
	}
	for source, isShelved := range map[string]bool{strings.Repeat("* a comment\n", 10_000) + account: false, long.String(): true} {
		c := mustParse(t, source, "")
		value, shelved := c.Stored()
		require.LessOrEqual(t, len(value), record.MaxCopybook)
		require.Equal(t, isShelved, shelved != nil)
		back, err := Load(record.Format{Copybook: value}, func(digest string) ([]byte, error) {
			assert.Equal(t, Digest(shelved), digest)
			return shelved, nil
		})
		require.NoError(t, err)
		assert.Equal(t, layout(c), layout(back))
	}
	for _, value := range []string{"", "nonsense", digestPrefix + Digest(nil), digestPrefix + "../format"} {
		_, err := Load(record.Format{Copybook: value}, func(string) ([]byte, error) { return nil, fs.ErrNotExist })
		require.ErrorContains(t, err, "dsfs alloc --copybook")
	}
}

// FuzzParse checks that any source is refused with a line that it has, or else has
// a layout that survives being stored and that makes sound rows of any data.
func FuzzParse(f *testing.F) {
	data := []byte("\x01\x2c\xf1\xd2 \"12,\n\x0e\x45\x57\x0f=")
	f.Add(eachLine("%06d %-65sACCT%04[1]d\n"), data, uint8(0))
	for _, sources := range []map[string]string{layouts, refusals} {
		for source := range sources {
			f.Add(source, data, uint8(len(source)))
		}
	}
	f.Fuzz(func(t *testing.T, source string, data []byte, which uint8) {
		format := record.Format{
			CodePage: []record.CodePage{"", "037", "930", "932"}[which%4],
			RecFM:    []record.RecFM{record.FB, record.VB, record.Text}[which%3],
		}
		c, err := Parse([]byte(source), format.CodePage)
		if refusal, ok := errors.AsType[*Error](err); ok {
			require.Positive(t, refusal.Line)
			require.LessOrEqual(t, refusal.Line, len(source))
		}
		if err != nil || c.Length() > 10_000 {
			return
		}
		require.Equal(t, layout(c), layout(mustParse(t, c.text, format.CodePage)))
		for _, field := range c.Fields() {
			require.LessOrEqual(t, field.Offset+field.Length, c.Length())
		}
		requireSoundRows(t, c, format, data)
	})
}
