package fusedev

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestParseFlags(t *testing.T) {
	f, err := ParseFlags([]string{"suid,noatime,lazytime", `context="u:r:t:s0:c1,c2",strictatime,nosymfollow`, "fscontext=u:r:t"})
	require.NoError(t, err)
	assert.EqualValues(t, unix.MS_NODEV|unix.MS_LAZYTIME|unix.MS_STRICTATIME|unix.MS_NOSYMFOLLOW, f.bits)
	assert.Equal(t, []string{`context="u:r:t:s0:c1,c2"`, `fscontext="u:r:t"`}, f.labels)
	assert.Equal(t, []string{"nodev", "nosymfollow"}, f.helperOptions())

	for _, bad := range []string{"soft", "ro=1", "context", "context=", `context="a`} {
		_, err := ParseFlags([]string{bad})
		assert.Error(t, err, bad)
	}
}
