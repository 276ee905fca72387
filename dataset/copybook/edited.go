package copybook

import (
	"errors"
	"strings"
	"unicode/utf8"
)

// A mask says what each byte of an edited number, such as -ZZ,ZZ9.99, may be.
type mask struct {
	// positions has '9' for a digit, 'Z' for one that may be suppressed, 's' for a sign
	// or a currency sign, and otherwise the character that the picture inserts.
	positions []byte
	point     byte
	signed    bool
	// overpunched is set for a picture such as S999.99, which some compilers take.
	overpunched bool
}

// newMask also returns the picture of the number's value, in 9, V and P.
func newMask(symbols string, overpunched bool) (m *mask, value string, _ error) {
	m = &mask{point: pointOf(symbols), overpunched: overpunched, signed: overpunched || strings.ContainsAny(symbols, "+-CD")}
	for i, symbol := range []byte(symbols) {
		stored, means := string(symbol), ""
		switch floats := strings.IndexByte(symbols, symbol) < i; {
		case symbol == 'V' || symbol == 'P' || symbol == 'S':
			stored, means = "", stored
		case symbol == m.point:
			means = "V"
		case symbol == '9' && !overpunched:
			means = "9"
		case symbol == '9' || symbol == 'Z' || symbol == '*' || floats && strings.IndexByte("+-$", symbol) >= 0:
			stored, means = "Z", "9"
		case symbol == '+' || symbol == '-' || symbol == '$':
			stored = "s"
		case symbol == 'C':
			stored = "CR"
		case symbol == 'D':
			stored = "DB"
		case symbol == 'B':
			stored = " "
		}
		m.positions, value = append(m.positions, stored...), value+means
	}
	if _, after, _ := strings.Cut(string(m.positions), "9"); strings.Contains(after, "Z") {
		return nil, "", errors.New("suppresses a zero after a digit that is always shown")
	}
	return m, value, nil
}

// pointOf returns ',' if a picture makes sense only under DECIMAL-POINT IS COMMA,
// which is in the program and not in its copybook.
func pointOf(symbols string) byte {
	comma := strings.LastIndexByte(symbols, ',')
	switch dots := strings.Count(symbols, "."); {
	case dots > 1:
	case comma < 0 || strings.ContainsAny(symbols[comma:], ".V"):
		return '.'
	case dots == 0 && (strings.Count(symbols, ",") > 1 || digitsAtStart(symbols[comma+1:]) == 3):
		return '.'
	}
	return ','
}

func digitsAtStart(symbols string) int {
	if symbols == "" {
		return 0
	}
	return len(symbols) - len(strings.TrimLeft(symbols, "9Z*"+symbols[:1]))
}

// edited reads a number back from the way that it is shown.
func (d *decoder) edited(m *mask, data []byte) bool {
	d.digits, d.negative = d.digits[:0], false
	started := false
	for i, position := range m.positions {
		char, isDigit := d.ascii[data[i]], position == '9' || position == 'Z'
		if digit, negative, ok := d.overpunch(data[i]); ok && m.overpunched && i == len(data)-1 {
			char, d.negative = digit, d.negative || negative
		}
		switch {
		case isDigit && char >= '0' && char <= '9':
			d.digits, started = append(d.digits, char), true
		case position == 'Z' && !started && isFill(char):
			d.digits = append(d.digits, '0')
		case isDigit:
			return false
		case char == position && position != 's':
			d.negative = d.negative || char == 'C' || char == 'D'
		case isFill(char) && (position == 's' || !started):
		case char != ' ' || position < 'B': // CR and DB are blank unless the number is negative
			return false
		}
		d.negative = d.negative || char == '-'
	}
	return m.signed || !d.negative
}

// isFill reports whether a character may stand before a number's first digit. Any
// that is not ASCII is taken for a currency sign.
func isFill(char byte) bool { return char == utf8.RuneSelf || strings.IndexByte(` *+-$\`, char) >= 0 }
