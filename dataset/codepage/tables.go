package codepage

import (
	_ "embed" // for tables.txt
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
)

//go:embed tables.txt
var generatedTables string

// A code is a character as a page stores it. One over 0xFF has two bytes.
type code uint16

// A letter is up to three bytes of UTF-8, lowest first, with their number in the
// top byte. So one store and one addition append it. If the number is 0, the
// letter is 0 for no character, or else 1 more than an index into tables.long.
type letter uint32

const lengthShift = 24

type tables struct {
	// single has the text of each byte, and double, which is nil unless the page
	// is Japanese, that of each two.
	single [256]letter
	double *[1 << 16]letter
	long   []string
	ascii  [256]byte

	// codes has the code that each character is written as. asciiCodes repeats its
	// start, with -1 for none.
	codes      map[rune]code
	asciiCodes [utf8.RuneSelf]int16
	// pairs has the codes that stand for two characters.
	pairs map[[2]rune]code
}

func newTables(double bool) *tables {
	t := &tables{codes: map[rune]code{}, pairs: map[[2]rune]code{}}
	if double {
		t.double = new([1 << 16]letter)
	}
	for b := range t.ascii {
		t.ascii[b] = utf8.RuneSelf
	}
	for r := range t.asciiCodes {
		t.asciiCodes[r] = -1
	}
	return t
}

// add gives a code its character, which is written as the first code that it gets.
func (t *tables) add(c code, r rune) {
	t.readAs(c, string(r))
	if _, known := t.codes[r]; !known {
		t.writeAs(r, c)
	}
}

func (t *tables) readAs(c code, text string) {
	var l letter
	if len(text) <= 3 {
		var word [4]byte
		word[3] = byte(copy(word[:], text))
		l = letter(binary.LittleEndian.Uint32(word[:]))
	} else {
		t.long = append(t.long, text)
		l = letter(len(t.long))
	}
	if c > 0xFF {
		t.double[c] = l
		return
	}
	t.single[c], t.ascii[c] = l, min(text[0], utf8.RuneSelf)
}

func (t *tables) writeAs(r rune, c code) {
	t.codes[r] = c
	if r < utf8.RuneSelf {
		t.asciiCodes[r] = int16(c)
	}
}

func (t *tables) addCharmap(m *charmap.Charmap) {
	for b := range code(256) {
		if r := m.DecodeByte(byte(b)); r != utf8.RuneError {
			t.add(b, r)
		}
	}
}

// addGenerated adds the tables of tables.txt that have some names. The tests read
// every line of that file, so errors are not looked for here.
func (t *tables) addGenerated(names []string) {
	for line := range strings.Lines(generatedTables) {
		name, rest, _ := strings.Cut(line, " ")
		if !slices.Contains(names, name) {
			continue
		}
		words := strings.SplitN(strings.TrimSpace(rest), " ", 3)
		first, _ := strconv.ParseUint(words[1], 16, 16)
		text, _ := strconv.Unquote(words[2])
		switch c, runes := code(first), []rune(text); words[0] {
		case "run":
			for i, r := range runes {
				t.add(c+code(i), r)
			}
		case "pair":
			t.readAs(c, text)
			t.pairs[[2]rune(runes)] = c
		case "write":
			t.writeAs(runes[0], c)
		}
	}
}

// addShiftJIS adds the characters of Windows's page 932.
func (t *tables) addShiftJIS() {
	decoder := japanese.ShiftJIS.NewDecoder()
	add := func(c code, data ...byte) {
		var text [8]byte
		n, _, _ := decoder.Transform(text[:], data, true) // it gives RuneError for a bad code
		if r, size := utf8.DecodeRune(text[:n]); r != utf8.RuneError && size == n && r != 0x80 {
			t.add(c, r)
		}
	}
	for b := range code(256) {
		add(b, byte(b))
	}
	// x/text lacks the characters that users define, which are in the private use area.
	private := rune(0xE000)
	// Rows ED and EE repeat IBM's characters of FA to FC, which are the ones to write.
	for _, rows := range [][2]code{{0x81, 0x9F}, {0xE0, 0xEC}, {0xF0, 0xFC}, {0xED, 0xEE}} {
		for c := rows[0] << 8; c <= rows[1]<<8|0xFF; c++ {
			switch second := byte(c); {
			case second < 0x40 || second == 0x7F || second > 0xFC:
			case c >= 0xF000 && c < 0xFA00:
				t.add(c, private)
				private++
			default:
				add(c, byte(c>>8), second)
			}
		}
	}
	// Other systems have other characters for these codes, such as the wave dash of macOS.
	for r, c := range map[rune]code{
		'¢': 0x8191, '£': 0x8192, '¥': '\\', '¬': 0x81CA, '—': 0x815C, '‖': 0x8161, '‾': '~', '−': 0x817C, '〜': 0x8160,
	} {
		t.writeAs(r, c)
	}
}
