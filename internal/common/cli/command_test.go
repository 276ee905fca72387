package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
)

func TestMainParsesTheLineAndChoosesTheStatus(t *testing.T) {
	var got string
	var result error
	root := &Command{Name: "tool", Commands: []*Command{{Name: "run", Setup: func(flags *pflag.FlagSet) Action {
		var limit time.Duration
		var mode string
		var level uint8
		DurationVar(flags, &limit, "limit", 0, "")
		ChoiceVar(flags, &mode, "mode", []string{"auto", "off"}, "")
		EnumVar(flags, &level, "level", []string{"low", "high"}, "")
		return func(_ context.Context, args Args) error {
			got = fmt.Sprintf("%v %s %d %v %v", limit, mode, level, args.Operands, args.Command)
			return result
		}
	}}}}
	main := func(line string) int { return Main(t.Context(), root, strings.Fields(line)) }

	for line, want := range map[string]string{
		"run a --limit 1.5 -- b --mode":          "1.5s auto 0 [a] [b --mode]",
		"run --limit 2d --mode off --level high": "48h0m0s off 1 [] []",
	} {
		assert.Zero(t, main(line))
		assert.Equal(t, want, got)
	}
	for _, line := range []string{"", "walk", "run --limit -1s", "run --limit d", "run --mode on", "run --level 3", "run --frob"} {
		assert.Equal(t, StatusUsage, main(line), line)
	}
	for want, err := range map[int]error{
		StatusFailed: errors.New("plain"), StatusBusy: fmt.Errorf("held: %w", syscall.EAGAIN), 9: Exit(9, nil), 143: Interrupted(syscall.SIGTERM, nil),
	} {
		result = err
		assert.Equal(t, want, main("run"))
	}
}
