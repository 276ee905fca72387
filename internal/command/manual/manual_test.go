package manual

import (
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"

	"dsfs/internal/common/cli"
)

func TestEveryFormHasTheVisibleCommandsAndTheirFlags(t *testing.T) {
	root := &cli.Command{Name: "dsfs", Summary: "A tool", Commands: []*cli.Command{
		{Name: "internal", Hidden: true},
		{
			Name: "copy", Usage: []string{"[FLAGS] PATH"}, Summary: "Copy a file",
			Description: "Some prose.\n\n  a  table\n\n.dsfs starts this line.",
			Examples:    []cli.Example{{Comment: "Quickly", Line: "dsfs copy --speed fast f"}},
			Setup: func(flags *pflag.FlagSet) cli.Action {
				cli.ChoiceVar(flags, new(string), "speed", []string{"slow", "fast"}, "how to copy")
				flags.StringP("into", "i", "", "copy into `DIR`")
				return nil
			},
		},
	}}
	man, bash := Man(root), Bash(root)
	for _, text := range []string{man, bash, Markdown(root)} {
		assert.Contains(t, text, "dsfs copy")
		assert.Contains(t, text, "speed")
		assert.NotContains(t, text, "dsfs internal")
	}
	assert.NotContains(t, man, "\n.dsfs", "roff would take it for a request")
	assert.Contains(t, bash, "[--speed]='slow fast' [-i]='DIR' [--into]='DIR'")
	assert.Contains(t, bash, "operands='FILE'")
}
