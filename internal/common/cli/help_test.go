package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
)

func TestHelp(t *testing.T) {
	c := Command{
		Summary: "Do it", Usage: []string{"[FLAGS]"},
		Commands: []*Command{{Name: "shown", Summary: "Be seen"}, {Name: "secret", Hidden: true}},
		Setup: func(flags *pflag.FlagSet) Action {
			flags.BoolP("quiet", "q", false, strings.Repeat("say less ", 8))
			DurationVar(flags, new(time.Duration), "timeout", time.Minute, "give up after `D`")
			ChoiceVar(flags, new(string), "on-contention", []string{"wait", "fail"}, "what to do")
			return nil
		},
	}
	assert.Equal(t, `Do it.

Usage:
  prog [FLAGS]

Commands:
  shown      Be seen

Flags:
  -q, --quiet               say less say less say less say less say less say
                            less say less say less
  --timeout D               give up after D (default 1m0s)
  --on-contention wait|fail
                            what to do (default wait)
`, c.Help("prog"))
}
