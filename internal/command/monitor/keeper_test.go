package monitor

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyALastingLackOfAKeeperIsAProblem(t *testing.T) {
	ask := func(keepers ...string) (Takeovers, []Problem) {
		reads := 0
		takeovers, problems, err := AskKeeper(func() (map[string]string, error) {
			reads++
			return map[string]string{"keeper_pid": keepers[min(reads, len(keepers))-1], "takeovers": "3", "upgrades": "1", "last_takeover": "T crash"}, nil
		})
		require.NoError(t, err)
		return takeovers, problems
	}
	takeovers, problems := ask("0", "42")
	assert.Empty(t, problems)
	assert.Equal(t, "takeovers: 3 (upgrades: 1); the last: T crash", takeovers.String())
	for keeper, remedy := range map[string]string{"0": ".ctl/log", "": "mount it again"} {
		_, problems = ask(keeper)
		require.Len(t, problems, 1)
		assert.Contains(t, problems[0].Message, remedy)
	}
}
