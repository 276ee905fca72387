package copybook

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/text/width"
)

// A form says which columns of a line are COBOL.
type form int

const (
	// All of them are.
	free form = iota
	// The first six have a sequence number, and the seventh an indicator.
	wide
	// As well as that, those after the 72nd are ignored.
	fixed
)

const indicatorColumn, lastColumn, tabWidth = 7, 72, 8

// readSource returns the items of a copybook, and its text without comments and
// values. No copybook says what form it has. So this takes the first form in which
// it is COBOL, starting with the one that ignores least. If there is none, the error
// is from the form that got furthest.
func readSource(source []byte) (items []*item, text string, _ error) {
	if len(source) > MaxSource {
		return nil, "", fmt.Errorf("it is over the limit of %d MiB for a copybook", MaxSource>>20)
	}
	source, _, err := transform.Bytes(textunicode.BOMOverride(transform.Nop), source)
	if err != nil {
		return nil, "", err
	}
	lineEnds := strings.NewReplacer("\r\n", "\n", "\r", "\n")
	lines := strings.Split(lineEnds.Replace(strings.TrimSuffix(string(source), "\x1a")), "\n")
	furthest := &Error{}
	for _, f := range []form{free, wide, fixed} {
		p := &parser{tokens: f.tokens(lines)}
		err := p.entries()
		if err == nil && len(p.items) == 0 && f == free {
			return nil, "", errors.New("it describes no data: it has only comments and blank lines")
		} else if err == nil && len(p.items) > 0 {
			return p.items, p.text.String(), nil
		}
		if err != nil && cmp.Or(err.Line-furthest.Line, err.column-furthest.column) > 0 {
			furthest = err
		}
	}
	return nil, "", furthest
}

// A token is a word, a literal or a period. A fault ends the tokens, and its text is the cause.
type token struct {
	kind         tokenKind
	text         string
	line, column int
}

type tokenKind int

const (
	word tokenKind = iota
	literal
	period
	end
	fault
)

func (t token) errorf(format string, args ...any) *Error {
	if t.kind == fault {
		return &Error{Line: t.line, column: t.column, Cause: t.text}
	}
	return &Error{Line: t.line, column: t.column, Cause: fmt.Sprintf(format, args...)}
}

// String is for a message.
func (t token) String() string {
	switch {
	case t.kind == end:
		return "the end of the file"
	case !utf8.ValidString(t.text):
		return "bytes that are not UTF-8 (convert the copybook with iconv)"
	}
	return fmt.Sprintf("%.40q", t.text)
}

// A sourceLine is the COBOL of a line, and of the lines that continue it.
type sourceLine struct {
	number int
	// skipped is how many columns come before the code.
	skipped int
	code    []byte
}

// tokens ends with one of kind end or fault.
func (f form) tokens(lines []string) []token {
	var tokens []token
	var current sourceLine
	for i, line := range lines {
		indicator, code := f.split(line)
		switch indicator {
		case '*':
		case '-':
			current.continueWith(code)
		case ' ':
			tokens = current.appendTokens(tokens)
			current = sourceLine{number: i + 1, code: []byte(code)}
			if f != free {
				current.skipped = indicatorColumn
			}
		case '!':
			return append(current.appendTokens(tokens), token{fault, "this entry has a * before column 7, which may start a comment or a change tag; " +
				"blank columns 1 to 6 to keep the entry, or put a * in column 7 to leave it out", i + 1, 0})
		default:
			return append(current.appendTokens(tokens), token{fault, "this line starts before column 8, though others have sequence numbers or text after column 72", i + 1, 0})
		}
	}
	tokens = current.appendTokens(tokens)
	return append(tokens, token{end, "", current.number, current.skipped + len(current.code) + 1})
}

// earlyEntry matches a line whose first columns have a level number, and so no sequence number.
var earlyEntry = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^ {0,3}\d\d? {1,2}\pL`) })

// starredEntry matches an entry that starts after column 7, and takes its sequence area.
var starredEntry = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)^(.{6}) +[0-4]?\d +[\pL\d:-]+(\.| +(PIC|PICTURE|OCCURS|REDEFINES|USAGE|COMP)\b)`)
})

// mayBeTagged reports whether a line that looks like a comment may be an entry, as it is to
// a compiler that ignores the first six columns. In free form it takes a tag to suggest that.
func (f form) mayBeTagged(line string) bool {
	match := starredEntry().FindStringSubmatch(line)
	if match == nil {
		return false
	}
	tag := strings.TrimSpace(match[1])
	isProse := strings.HasPrefix(tag, "*>") || strings.Contains(tag, " ")
	return tag != "" && !isProse && (f != free || strings.Trim(tag, "*/") != "")
}

// split returns a line's COBOL, and an indicator: '*' for a line to ignore, '-' for
// a continuation, ' ' for any other, '!' if that is not known, and anything else if
// it does not have the form.
func (f form) split(line string) (indicator rune, code string) {
	switch {
	case isComment(line) && f.mayBeTagged(line):
		return '!', ""
	case isComment(line):
		return '*', ""
	case f == free:
		return ' ', line
	case earlyEntry().MatchString(line):
		return '?', ""
	}
	line = strings.ReplaceAll(line, "\t", strings.Repeat(" ", tabWidth-min(strings.IndexByte(line+"\t", '\t'), tabWidth-1)))
	if f == fixed {
		line, _ = cutColumns(line, lastColumn)
	}
	_, line = cutColumns(line, indicatorColumn-1)
	indicator, size := utf8.DecodeRuneInString(line)
	code = line[size:]
	switch {
	case strings.ContainsRune("/Dd", indicator) || isComment(line): // D marks a line for debugging
		return '*', ""
	case unicode.IsSpace(indicator):
		return ' ', code
	}
	return indicator, code
}

// isComment is also true of a blank line, a page break and a compiler's directive.
func isComment(line string) bool {
	line = strings.TrimSpace(line)
	switch strings.ToUpper(strings.TrimSuffix(line, ".")) {
	case "EJECT", "SKIP1", "SKIP2", "SKIP3":
		return true
	}
	const directive = ">>SOURCE"
	return line == "" || line[0] == '*' || line[0] == '/' || strings.EqualFold(line[:min(len(line), len(directive))], directive)
}

// cutColumns cuts a line after n columns. A Japanese character takes two.
func cutColumns(line string, n int) (before, after string) {
	for i, r := range line {
		if n <= 0 {
			return line[:i], line[i:]
		}
		n--
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			n--
		}
	}
	return line, ""
}

// continueWith joins the next line to a word, or to a literal, whose value does not
// matter here. A literal's continuation starts with a quote that does not end it.
func (l *sourceLine) continueWith(code string) {
	code = strings.TrimSpace(code)
	if strings.HasPrefix(code, `"`) || strings.HasPrefix(code, "'") {
		code = code[1:]
	}
	for len(l.code) > 0 && l.code[len(l.code)-1] == ' ' {
		l.code = l.code[:len(l.code)-1]
	}
	l.code = append(l.code, code...)
}

func (l *sourceLine) appendTokens(tokens []token) []token {
	for rest := string(l.code); ; {
		rest = strings.TrimLeftFunc(rest, func(r rune) bool { return unicode.IsSpace(r) || r == ',' || r == ';' })
		if rest == "" || strings.HasPrefix(rest, "*>") {
			return tokens
		}
		t := token{line: l.number, column: l.skipped + len(l.code) - len(rest) + 1}
		t.kind, t.text = nextToken(rest)
		if t.kind == fault {
			return append(tokens, t)
		}
		tokens, rest = append(tokens, t), rest[len(t.text):]
	}
}

// nextToken reads the token that starts code.
func nextToken(code string) (tokenKind, string) {
	n := strings.IndexFunc(code, func(r rune) bool { return unicode.IsSpace(r) || r == '"' || r == '\'' })
	if n < 0 {
		n = len(code)
	} else if quote := code[n]; quote == '"' || quote == '\'' { // it may have a prefix, as in X'0C'
		for n++; ; n++ {
			length := strings.IndexByte(code[n:], quote)
			if length < 0 {
				return fault, "a literal has no closing quote"
			}
			n += length + 1
			if n == len(code) || code[n] != quote { // a quote that is doubled stands for itself
				return literal, code[:n]
			}
		}
	}
	text, _, _ := strings.Cut(code[:n], "*>")
	if text == "." {
		return period, text
	} else if strings.ContainsAny(text[len(text)-1:], ".,;") {
		text = text[:len(text)-1]
	}
	return word, text
}
