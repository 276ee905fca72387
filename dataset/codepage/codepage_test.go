package codepage

import (
	"bytes"
	"cmp"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func iconvName(p *Page) string {
	if p.name == "1252" || p.name == "932" {
		return "CP" + p.name
	} else if p.name[0] <= '9' {
		return "IBM" + p.name
	}
	return p.name
}

// iconv converts lines, and leaves out what it cannot convert.
func iconv(t *testing.T, from, to string, lines [][]byte, end, convertedEnd []byte) [][]byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "iconv", "-c", "-f", from, "-t", to)
	cmd.Stdin = bytes.NewReader(append(bytes.Join(lines, end), end...))
	out, err := cmd.Output()
	converted := bytes.Split(out, convertedEnd)
	require.Len(t, converted, len(lines)+1, "iconv: %v", err)
	return converted[:len(lines)]
}

func newline(t *testing.T, p *Page) []byte {
	t.Helper()
	end, err := p.Encode(nil, []byte("\n"))
	require.NoError(t, err)
	return end
}

// candidates returns every sequence of bytes that could be one character.
func candidates(p *Page) (all [][]byte) {
	for b := range 256 {
		all = append(all, []byte{byte(b)})
	}
	for c := 0x4040; c <= 0xFFFF && p.Japanese(); c++ {
		first, second := byte(c>>8), byte(c)
		if p.Shifted() {
			all = append(all, []byte{shiftOut, first, second, shiftIn})
		} else if first > 0x80 && (first < 0xA0 || first >= 0xE0) {
			all = append(all, []byte{first, second})
		}
	}
	return all
}

func TestEveryCharacterIsReadAsIconvReadsIt(t *testing.T) {
	for _, p := range pages {
		var codes, texts [][]byte
		for _, data := range candidates(p) {
			if text, bad := p.Decode(nil, data); bad < 0 && len(text) > 0 && text[0] != '\n' {
				codes, texts = append(codes, data), append(texts, text)
			}
		}
		require.Greater(t, len(codes), 200, p.name)
		for i, want := range iconv(t, iconvName(p), "UTF-8", codes, newline(t, p), []byte("\n")) {
			if !bytes.Equal(want, texts[i]) {
				t.Errorf("page %s reads %X as %+q, and iconv as %+q", p.name, codes[i], texts[i], want)
			}
		}
	}
}

// This also shows that no character of iconv's is missing from a page.
func TestEveryCharacterIsWrittenAsIconvWritesIt(t *testing.T) {
	var all [][]byte
	for r := range rune(0x2B000) { // the last kanji of any page is below this
		if utf8.ValidRune(r) && r != '\n' {
			all = append(all, []byte(string(r)))
		}
	}
	for _, p := range pages {
		texts := all[:0x2700]
		if p.Japanese() {
			texts = slices.Clip(all)
		}
		for pair := range p.tables().pairs {
			texts = append(texts, []byte(string(pair[:])))
		}
		for i, want := range iconv(t, "UTF-8", iconvName(p), texts, []byte("\n"), newline(t, p)) {
			if p.EBCDIC() && string(want) == "\x3f" && texts[i][0] != 0x1A {
				want = nil // iconv puts the substitute character for some that it lacks
			}
			e := encoder{tables: p.tables(), shifts: p.Shifted()}
			e.add(texts[i])
			got := e.end()
			// iconv also writes an overline and a macron for each other, and x/text has no
			// C1 controls in Latin-9.
			r, _ := utf8.DecodeRune(texts[i])
			if len(got) == 0 && (r == '‾' || r == '¯' || p.name == "iso-8859-15" && unicode.IsControl(r)) {
				continue
			}
			// In 930 and 939, iconv reads these from one code and writes them as another.
			if back, _ := p.Decode(nil, got); (p.name == "930" || p.name == "939") && (r == '\\' || r == '~') && bytes.Equal(back, texts[i]) {
				continue
			}
			if !bytes.Equal(want, got) {
				t.Errorf("page %s writes %+q as %X, and iconv as %X", p.name, texts[i], got, want)
			}
		}
	}
}

func TestShiftsAndAccents(t *testing.T) {
	for _, c := range []struct{ page, text, data, back string }{
		{"939", "A東京B", "\xc1\x0e\x45\x57\x45\x75\x0f\xc2", ""},
		{"939", "東", "\x0e\x45\x57\x0f", ""},
		{"932", "A東ｱ", "A\x93\x8c\xb1", ""},
		{"037", "ZOE\u0308", "\xe9\xd6\x73", "ZOË"},
		{"932", "か\u3099\ufa10", "\x82\xaa\xfa\x9c", "が\ufa10"},
		{"1399", "か\u309a", "\x0e\xec\xb5\x0f", ""},
	} {
		p := Lookup(c.page)
		data, err := p.Encode([]byte("x"), []byte(c.text))
		require.NoError(t, err)
		assert.Equal(t, "x"+c.data, string(data), c.text)
		text, bad := p.Decode([]byte("x"), []byte(c.data))
		assert.Equal(t, -1, bad)
		assert.Equal(t, "x"+cmp.Or(c.back, c.text), string(text))
	}
	_, err := Lookup("037").Encode(nil, []byte("e\u0301 z\u030c"))
	require.EqualError(t, err, "code page 037 lacks the character U+017E 'ž'")
	_, err = Lookup("939").Encode(nil, []byte("\x0e"))
	require.Error(t, err, "a shift byte is no character")
}

func TestHalfACharacterIsRefused(t *testing.T) {
	for _, c := range []struct {
		page, data string
		bad        int
	}{
		{"939", "\xc1\x0e\x45", 2}, {"939", "\x0e\x45\x57\x45\x0f", 3}, {"939", "\x0e\x45\x57", -1},
		{"932", "A\x93", 1}, {"932", "\x93 ", 0}, {"1252", strings.Repeat("a", 9) + "\x81", 9},
	} {
		_, bad := Lookup(c.page).Decode(nil, []byte(c.data))
		assert.Equal(t, c.bad, bad, "%X", c.data)
	}
	text, bad := Lookup("930").DecodeDouble(nil, []byte("\x45\x57\x45\x75\x45"))
	assert.Equal(t, "東京", string(text))
	assert.Equal(t, 4, bad)
}
