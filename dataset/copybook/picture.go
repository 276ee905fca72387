package copybook

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A picture is what a PICTURE clause says.
type picture struct {
	text string
	// kind is Text, Double, Edited or, for any other number, Zoned.
	kind Type
	// length is how many characters it has, without a separate sign.
	length int
	// A number is its digits, times 10 to the power of -scale.
	digits, scale int
	signed        bool
	// mask is set if it is Edited.
	mask *mask
}

// A run is a symbol of a picture, and how often it repeats. CR and DB are 'C'
// and 'D', and every currency sign is '$'.
type run struct {
	symbol byte
	count  int
}

// maxNumeric is the most symbols that the picture of a number may have.
const maxNumeric = 128

// parsePicture returns an error that can follow the picture in a sentence.
func parsePicture(text string) (*picture, error) {
	runs, err := parseRuns(text)
	if err != nil {
		return nil, err
	}
	p, symbols := &picture{text: text}, ""
	for _, r := range runs {
		p.length += r.count
		symbols += strings.Repeat(string(r.symbol), min(r.count, maxNumeric+1))
	}
	only := func(set string) bool { return strings.Trim(symbols, set) == "" }
	switch {
	case strings.ContainsAny(symbols, "NG") && only("NGB"):
		p.kind = Double
	case only("XA9B0/") && !only("9"), strings.ContainsAny(symbols, "0/") && only("9Z0/B"): // as for dates
		p.kind = Text
	case strings.ContainsAny(symbols, "XANG0/"):
		return nil, errors.New("mixes the symbols of text and of numbers")
	case len(symbols) > maxNumeric:
		return nil, fmt.Errorf("has more than %d digits", maxDigits)
	default:
		return p, p.readNumber(symbols)
	}
	return p, nil
}

func parseRuns(text string) (runs []run, _ error) {
	const longest = 255
	if len(text) > longest {
		return nil, fmt.Errorf("is longer than %d characters", longest)
	} else if strings.ContainsAny(text[len(text)-1:], ".,") {
		return nil, errors.New("ends with a period or a comma of its own; remove that")
	}
	total := 0
	for rest := strings.ToUpper(text); rest != ""; {
		symbol, size := utf8.DecodeRuneInString(rest)
		switch {
		case strings.HasPrefix(rest, "CR") || strings.HasPrefix(rest, "DB"):
			size = 2
		case strings.ContainsRune(`\¥£€`, symbol):
			symbol = '$'
		case !strings.ContainsRune("XA9SVPZ*+-$,.B0/NG", symbol):
			return nil, fmt.Errorf("has the symbol %q, which is not supported", symbol)
		}
		r := run{byte(symbol), 1}
		rest = rest[size:]
		if inside, repeats := strings.CutPrefix(rest, "("); repeats {
			digits, after, closed := strings.Cut(inside, ")")
			count, err := strconv.ParseUint(digits, 10, 30)
			if !closed || err != nil || count == 0 {
				return nil, errors.New("needs a number above 0 between its parentheses")
			}
			r.count, rest = int(count), after
		}
		runs, total = append(runs, r), total+r.count
		if total > maxLength {
			return nil, fmt.Errorf("is over the limit of %d MiB for a record", maxLength>>20)
		}
	}
	return runs, nil
}

// readNumber is for the symbols of a number, each written out.
func (p *picture) readNumber(symbols string) error {
	symbols, p.signed = strings.CutPrefix(symbols, "S")
	p.kind = Zoned
	if strings.Trim(symbols, "9VP") != "" {
		p.kind = Edited
		var err error
		p.mask, symbols, err = newMask(symbols, p.signed)
		if err != nil {
			return err
		}
	}
	p.digits = strings.Count(symbols, "9")
	p.length = p.digits
	if p.mask != nil {
		p.length = len(p.mask.positions)
	}
	// Each P is a zero that is not stored, between the digits and the point.
	whole, fraction, _ := strings.Cut(symbols, "V")
	if strings.HasPrefix(whole, "P") && fraction == "" && whole == symbols {
		whole, fraction = "", whole
	}
	wholeDigits, fractionDigits := strings.TrimRight(whole, "P"), strings.TrimLeft(fraction, "P")
	p.scale = len(fraction) - (len(whole) - len(wholeDigits))
	switch {
	case strings.Trim(wholeDigits+fractionDigits, "9") != "" || strings.Contains(symbols, "P") && whole != "" && fraction != "":
		return errors.New("has an S, a P or a point in the wrong place")
	case p.digits == 0:
		return errors.New("has no digits")
	case p.digits > maxDigits:
		return fmt.Errorf("has more than %d digits", maxDigits)
	}
	return nil
}
