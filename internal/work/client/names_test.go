package client

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
)

func TestPathsAgreeWithCanonicalBeforeAndAfterListing(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll("d/sub", 0o755))
	for link, target := range map[string]string{"alias": "d/sub", "d/link": "sub", "d/dangling": "../new"} {
		require.NoError(t, os.Symlink(target, link))
	}
	var paths Paths
	for range 110 {
		for _, path := range []string{"d/link", "d/dangling", "d/absent", "alias/../link", "alias/x", "no/such/dir", "d/", "alias/.."} {
			want, err := ctl.Canonical(path)
			require.NoError(t, err)
			got, err := paths.Canonical(path)
			require.NoError(t, err)
			require.Equal(t, want, got, path)
		}
	}
}
