package copybook

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// A parser reads the entries of a copybook, each from its level number to its period.
type parser struct {
	// tokens always has its last, which is an end or a fault.
	tokens []token
	items  []*item
	// text has the tokens that were taken while mute was not set, with an entry on each line.
	text strings.Builder
	mute bool
}

func (p *parser) peek() token { return p.tokens[0] }

func (p *parser) take() token {
	t := p.peek()
	if t.kind == end || t.kind == fault {
		return t
	}
	p.tokens = p.tokens[1:]
	if !p.mute && t.kind == period {
		p.text.WriteString(".\n")
	} else if !p.mute {
		p.text.WriteString(" " + t.text)
	}
	return t
}

// keyword returns the next word in upper case.
func (p *parser) keyword() string { return strings.ToUpper(p.peek().text) }

// accept takes the next token if it is one of some keywords.
func (p *parser) accept(keywords ...string) bool {
	found := slices.Contains(keywords, p.keyword())
	if found {
		p.take()
	}
	return found
}

func (p *parser) entries() *Error {
	const condition = "88"
	for p.peek().kind != end {
		var err *Error
		p.mute = p.peek().kind == period || p.peek().text == condition
		switch {
		case p.peek().kind == period:
			p.take()
		case p.accept(condition):
			err = p.condition()
		default:
			err = p.entry()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) entry() *Error {
	const deepest = 49
	first := p.take()
	level, err := strconv.ParseUint(first.text, 10, 8)
	switch {
	case strings.EqualFold(first.text, "COPY"):
		return first.errorf("COPY is not supported; put the text of that copybook in its place")
	case err != nil || len(first.text) > 2:
		return first.errorf("expected a level number, and found %v; a copybook has only the entries that describe data", first)
	case level == 66 || level == 77 || level == 78:
		return first.errorf("level %d is not supported; it takes no room in a record, so remove the entry", level)
	case level < 1 || level > deepest:
		return first.errorf("there is no level %d; levels go from 01 to %d", level, deepest)
	}
	it := &item{line: first.line, level: int(level), most: 1}
	if !p.accept("FILLER") && p.atName() {
		it.name = p.take().text
	}
	for p.peek().kind != period {
		if err := p.clause(it); err != nil {
			return err
		}
	}
	p.take()
	p.items = append(p.items, it)
	return nil
}

var numberPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[-+]?[.,]?\d[-+\d.,Ee]*$`) })

func (p *parser) atName() bool {
	keyword := p.keyword()
	_, isUsage := usages[keyword]
	return p.peek().kind == word && isSpeltAsName(p.peek().text) && strings.Trim(keyword, "0123456789") != "" &&
		!isUsage && !slices.Contains(clauseWords, keyword)
}

func (p *parser) name() (string, *Error) {
	if !p.atName() {
		return "", p.peek().errorf("expected a name, and found %v", p.peek())
	}
	return p.take().text, nil
}

// clauseWords start a clause, as the keys of usages do.
var clauseWords = strings.Fields(`PIC PICTURE USAGE REDEFINES OCCURS SIGN LEADING TRAILING VALUE VALUES BLANK JUST JUSTIFIED
	GLOBAL EXTERNAL IS ASCENDING DESCENDING INDEXED DEPENDING SYNC SYNCHRONIZED SYNCHRONISED RENAMES`)

func (p *parser) clause(it *item) (err *Error) {
	first, keyword := p.peek(), p.keyword()
	_, isUsage := usages[keyword]
	switch {
	case p.accept("PIC", "PICTURE"):
		return p.picture(it)
	case isUsage || p.accept("USAGE"):
		return p.usage(it)
	case p.accept("REDEFINES"):
		it.redefines = "FILLER"
		if !p.accept(it.redefines) {
			it.redefines, err = p.name()
		}
	case p.accept("OCCURS"):
		return p.occurs(it)
	case p.accept("SIGN") || keyword == "LEADING" || keyword == "TRAILING":
		return p.sign(it)
	case keyword == "VALUE" || keyword == "VALUES":
		return p.value()
	case p.accept("BLANK"):
		p.accept("WHEN")
		it.blankWhenZero = true
		if !p.accept("ZERO", "ZEROS", "ZEROES") {
			err = p.peek().errorf("expected ZERO, and found %v", p.peek())
		}
	case p.accept("JUST", "JUSTIFIED"):
		p.accept("RIGHT")
	case p.accept("ASCENDING", "DESCENDING", "INDEXED"):
		p.accept("KEY", "BY")
		p.accept("IS")
		for p.atName() {
			p.take()
		}
	case p.accept("IS", "GLOBAL", "EXTERNAL"):
	case strings.HasPrefix(keyword, "SYNC"):
		err = first.errorf("%s is not supported, since compilers align differently; write its slack bytes as FILLER", keyword)
	case first.kind == end || numberPattern().MatchString(keyword):
		err = first.errorf("expected a period to end the entry of %v, and found %v", it, first)
	default:
		err = first.errorf("expected a clause or a period in the entry of %v, and found %v", it, first)
	}
	return err
}

func (p *parser) picture(it *item) *Error {
	p.accept("IS")
	t := p.take()
	if t.kind != word {
		return t.errorf("expected a picture, and found %v", t)
	} else if it.picture != nil {
		return t.errorf("%v has two pictures; a period may be missing", it)
	}
	var err error
	it.picture, err = parsePicture(t.text)
	if err != nil {
		return t.errorf("the picture %v %v", t, err)
	}
	return nil
}

func (p *parser) usage(it *item) *Error {
	p.accept("IS")
	u, t := usages[p.keyword()], p.take()
	if u == noUsage {
		return t.errorf("the usage %v is not supported; to pass over the field, give it PIC X of its length", t)
	} else if it.usage != noUsage {
		return t.errorf("%v has two usages", it)
	}
	it.usage = u
	return nil
}

func (p *parser) sign(it *item) *Error {
	p.accept("IS")
	it.sign = &sign{leading: p.keyword() == "LEADING"}
	if !p.accept("LEADING", "TRAILING") {
		return p.peek().errorf("expected LEADING or TRAILING, and found %v", p.peek())
	}
	it.sign.separate = p.accept("SEPARATE")
	p.accept("CHARACTER")
	return nil
}

func (p *parser) occurs(it *item) (err *Error) {
	first := p.peek()
	it.table = true
	it.most, err = p.count()
	ranged := p.accept("TO")
	if err == nil && ranged {
		it.least = it.most
		it.most, err = p.count()
	}
	p.accept("TIMES")
	if err == nil && p.accept("DEPENDING") {
		p.accept("ON")
		it.dependsOn, err = p.qualifiedName()
	}
	switch {
	case err != nil:
		return err
	case it.most < max(it.least, 1):
		return first.errorf("%v must occur at least once at most, and its least must not be over its most", it)
	case ranged && it.dependsOn == nil:
		return first.errorf("the OCCURS of %v has TO, and so needs DEPENDING ON", it)
	}
	return nil
}

func (p *parser) count() (int, *Error) {
	t := p.take()
	n, err := strconv.ParseUint(t.text, 10, 32)
	if err != nil || n > maxLength {
		return 0, t.errorf("expected a number up to %d after OCCURS, and found %v", maxLength, t)
	}
	return int(n), nil
}

// qualifiedName reads A OF B OF C.
func (p *parser) qualifiedName() (names []string, _ *Error) {
	for more := true; more; more = p.accept("OF", "IN") {
		name, err := p.name()
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}

var constants = strings.Fields(`ZERO ZEROS ZEROES SPACE SPACES HIGH-VALUE HIGH-VALUES LOW-VALUE LOW-VALUES QUOTE QUOTES NULL NULLS`)

func (p *parser) acceptValue() bool {
	p.accept("ALL")
	if t := p.peek(); t.kind == literal || t.kind == word && numberPattern().MatchString(t.text) {
		p.take()
		return true
	}
	return p.accept(constants...)
}

// value passes over a VALUE clause.
func (p *parser) value() *Error {
	p.mute = true
	defer func() { p.mute = false }()
	p.take()
	p.accept("IS", "ARE")
	for more := true; more; more = p.accept("&") {
		if !p.acceptValue() {
			return p.peek().errorf("expected a value, and found %v", p.peek())
		}
	}
	return nil
}

// condition passes over an entry of level 88. It checks each word, or a missing
// period would hide the next item.
func (p *parser) condition() *Error {
	name, err := p.name()
	if err != nil {
		return err
	}
	for p.peek().kind != period {
		if !p.acceptValue() && !p.accept("VALUE", "VALUES", "IS", "ARE", "THRU", "THROUGH", "WHEN", "SET", "TO", "FALSE") {
			return p.peek().errorf("expected a value or a period in the entry of %s, and found %v", name, p.peek())
		}
	}
	return nil
}

// isSpeltAsName is no regular expression, since every command would take milliseconds to compile that.
func isSpeltAsName(text string) bool {
	const longest = 128
	for i, r := range text {
		anywhere := unicode.In(r, unicode.L, unicode.N) || strings.ContainsRune("_:#@$", r)
		later := unicode.IsMark(r) || strings.ContainsRune("－−‐・-", r)
		if !anywhere && (i == 0 || !later) {
			return false
		}
	}
	return text != "" && utf8.RuneCountInString(text) <= longest
}
