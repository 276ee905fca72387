package rules

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// File is the name of the stored rules in the store's private directory.
const File = "rules"

const header = "# The rules of this directory. Change them with 'dsfs rule'.\n"

// format returns the text of the rules file: a kind and a quoted glob on each line.
func format(s *Set) []byte {
	text := []byte(header)
	for _, r := range s.Rules() {
		text = fmt.Appendf(text, "%s %s\n", r.Kind, strconv.QuoteToGraphic(r.Glob))
	}
	return text
}

// parseFile also takes what an editor may have made of the file. It insists on
// the quotes, since a glob that has been cut short is still a glob.
func parseFile(text string) (*Set, error) {
	if text == "" { // it always has its header
		return nil, errors.New("it is empty")
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	var all []Rule
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		end := max(strings.IndexFunc(line, unicode.IsSpace), 0)
		glob, err := strconv.Unquote(strings.TrimSpace(line[end:]))
		if err != nil {
			return nil, fmt.Errorf(`line %d is not a kind and a glob in double quotes, such as exempt "*.log"`, i+1)
		}
		r, err := Parse(line[:end], glob)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		all = append(all, r)
	}
	return NewSet(all...), nil
}
