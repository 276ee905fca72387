package copybook

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"
)

// A syntax is a way to write a row.
type syntax struct {
	header []byte
	// before has what comes before each field, and end what comes after the last.
	before     []string
	null, end  string
	appendText func(text, value []byte) []byte
}

func csvSyntax(fields []Field) syntax {
	s := syntax{before: make([]string, len(fields)), end: "\n", appendText: appendCSV}
	for i, field := range fields {
		if i > 0 {
			s.before[i] = ","
		}
		s.header = appendCSV(append(s.header, s.before[i]...), []byte(field.Name))
	}
	s.header = append(s.header, s.end...)
	if len(fields) == 1 { // readers skip an empty line
		s.null = `""`
		s.appendText = func(text, value []byte) []byte {
			if len(value) == 0 {
				return append(text, `""`...)
			}
			return appendCSV(text, value)
		}
	}
	return s
}

// everyByte times a byte is eight of it.
const everyByte = 0x0101010101010101

// needsQuotes reports whether text has a comma, a quote, or a control character up
// to the carriage return. It also takes a semicolon, at which some spreadsheets would
// start a cell that could be a formula. It looks at eight bytes at a time.
func needsQuotes(text []byte) bool {
	var found uint64
	if len(text) < 8 {
		word := uint64(everyByte * ' ')
		for _, b := range text {
			word = word<<8 | uint64(b)
		}
		found = specialBytes(word)
	} else {
		found = specialBytes(binary.LittleEndian.Uint64(text[len(text)-8:]))
		for ; len(text) > 8; text = text[8:] {
			found |= specialBytes(binary.LittleEndian.Uint64(text))
		}
	}
	return found&(everyByte*0x80) != 0
}

// specialBytes sets the top bit of some byte if, and only if, one of them needs quotes.
// Subtracting borrows from that bit just where a byte is less than what is taken away.
func specialBytes(word uint64) uint64 {
	comma, quote, semicolon := word^everyByte*',', word^everyByte*'"', word^everyByte*';'
	return ((comma - everyByte) | (quote - everyByte) | (semicolon - everyByte) | (word - everyByte*('\r'+1))) &^ word
}

func appendCSV(text, value []byte) []byte {
	quoted := needsQuotes(value)
	if !quoted && (len(value) == 0 || !mayStartFormula[value[0]]) {
		return append(text, value...)
	}
	if quoted {
		text = append(text, '"')
		value = bytes.ReplaceAll(value, []byte(`"`), []byte(`""`))
	}
	if isFormula(value) {
		text = append(text, '\'')
	}
	text = append(text, value...)
	if quoted {
		text = append(text, '"')
	}
	return text
}

var mayStartFormula = [256]bool{' ': true, '=': true, '@': true, '+': true, '-': true, 0xEF: true}

var signedNumber = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[-+][\d.,]*$`) })

// isFormula reports whether a spreadsheet could run a cell's text. Some ignore its
// leading blanks, and Japanese ones take the full-width signs too.
func isFormula(value []byte) bool {
	for len(value) > 0 && value[0] == ' ' {
		value = value[1:]
	}
	if len(value) == 0 {
		return false
	}
	switch value[0] {
	case '=', '@', '\t', '\r':
		return true
	case '+', '-':
		return !signedNumber().Match(value)
	case "＝"[0]:
		first, _ := utf8.DecodeRune(value)
		return strings.ContainsRune("＝＠＋－", first)
	}
	return false
}

func jsonSyntax(fields []Field) syntax {
	s := syntax{null: "null", end: "}\n", appendText: appendJSON}
	opener := "{"
	for _, field := range fields {
		s.before = append(s.before, string(appendJSON([]byte(opener), []byte(field.Name)))+":")
		opener = ","
	}
	return s
}

// appendJSON also escapes the characters that some readers take for the end of a line.
func appendJSON(text, value []byte) []byte {
	const hex = "0123456789abcdef"
	text = append(text, '"')
	for i := 0; i < len(value); i++ {
		switch b := value[i]; {
		case b == '"' || b == '\\':
			text = append(text, '\\', b)
		case b < ' ':
			text = append(text, '\\', 'u', '0', '0', hex[b>>4], hex[b&0xF])
		case b == 0xC2 && value[i+1] == 0x85:
			text = append(text, `\u0085`...)
			i++
		default:
			text = append(text, b)
		}
	}
	return append(text, '"')
}
