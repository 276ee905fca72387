package ctl

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Escape returns s with backslashes, unprintable characters and bytes that are
// not UTF-8 written as in Go, so that it cannot forge a row or drive a terminal.
func Escape(s string) string {
	quoted := strconv.QuoteToGraphic(s)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

// Quote returns s ready for a message: as it is if plain, otherwise in quotes.
func Quote(s string) string {
	if s == "" || strings.Contains(s, " ") || Escape(s) != s {
		return strconv.QuoteToGraphic(s)
	}
	return s
}

// Text is a string that passes through JSON intact even if it is not UTF-8.
type Text string

// MarshalText percent-encodes t.
func (t Text) MarshalText() ([]byte, error) { return []byte(url.PathEscape(string(t))), nil }

// UnmarshalText undoes MarshalText.
func (t *Text) UnmarshalText(b []byte) error {
	s, err := url.PathUnescape(string(b))
	*t = Text(s)
	return err
}

// A TextMap is a map whose keys pass through JSON intact. In a plain map with keys of
// Text, encoding/json would call UnmarshalText, but never MarshalText.
type TextMap[V any] map[Text]V

// MarshalJSON percent-encodes the keys.
func (m TextMap[V]) MarshalJSON() ([]byte, error) {
	encoded := make(map[string]V, len(m))
	for key, value := range m {
		encoded[url.PathEscape(string(key))] = value
	}
	return json.Marshal(encoded)
}

// Exact returns s as Text if JSON would alter it, and otherwise nothing.
func Exact(s string) Text {
	if utf8.ValidString(s) {
		return ""
	}
	return Text(s)
}

// ShellWord returns s as one word of a bash command, with no character in it that
// could drive a terminal.
func ShellWord(s string) string {
	plain := func(r rune) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_-+./:,@%", r)
	}
	switch {
	case s != "" && strings.TrimFunc(s, plain) == "":
		return s
	case utf8.ValidString(s) && strings.TrimFunc(s, unicode.IsGraphic) == "":
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	}
	word := []byte("$'")
	for _, b := range []byte(s) {
		if b < utf8.RuneSelf && plain(rune(b)) {
			word = append(word, b)
		} else {
			word = fmt.Appendf(word, `\x%02x`, b)
		}
	}
	return string(word) + "'"
}
