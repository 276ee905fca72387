package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseMoment(t *testing.T) {
	now := time.Date(2030, 1, 10, 8, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"90": "2030-01-10 07:58:30", "12h": "2030-01-09 20:00:00", "7d": "2030-01-03 08:00:00",
		"7:30": "2030-01-10 07:30:00", "22:00:05": "2030-01-09 22:00:05", "2030-01-02": "2030-01-02 00:00:00",
		"2030-01-02 03:04": "2030-01-02 03:04:00", "2030-01-02T03:04:05.5Z": "2030-01-02 04:04:05",
	} {
		got, err := ParseMoment(text, now)
		require.NoError(t, err, text)
		assert.Equal(t, want, got.In(now.Location()).Format(time.DateTime), text)
	}
	for _, text := range []string{"", "d", "-1h", "01/02/2030", "25:00"} {
		_, err := ParseMoment(text, now)
		require.ErrorContains(t, err, "give a duration", text)
	}
}
