package mounthelper

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/daemon"
)

func parse(line string) (*Call, error) {
	mount, _ := daemon.Command(nil).Flags()
	return Parse(strings.Fields(line), mount)
}

func TestCommand(t *testing.T) {
	for line, want := range map[string]string{
		`b m`: `dsfs mount -- b m`,
		`b m -n -t fuse.dsfs -o ro,,user=me -o X-a`:        `dsfs mount -o ro -- b m`,
		`b m -o exempt="{a,b}",exempt=c=d,allow-other`:     `dsfs mount --exempt={a,b} --exempt=c=d --allow-other -- b m`,
		`b m -o strictatime,nosymfollow,context="a:b,c"`:   `dsfs mount -o strictatime,nosymfollow,context="a:b,c" -- b m`,
		`b m -s -o soft,nodev`:                             `dsfs mount -o nodev -- b m`,
		`b m -o ro,user_id=0,allow_other,remount,relatime`: `/bin/mount -i -o remount,ro,relatime -- b m`,
	} {
		call, err := parse(line)
		require.NoError(t, err, line)
		// Root's defaults come first, so that the options given override them.
		assert.Equal(t, want, strings.NewReplacer("-o suid,dev ", "", "suid,dev,", "").Replace(strings.Join(call.Command(), " ")))
	}
}

func TestRefusals(t *testing.T) {
	for line, cause := range map[string]string{
		`b`: "usage", `b m -x`: "usage", `b m -N 1`: "nsenter", `b m -o exempt="a`: "not closed",
		`b m -o ro=1`: "unknown option", `b m -s -o nonblock=never`: "choose one of",
	} {
		_, err := parse(line)
		assert.ErrorContains(t, err, cause, line)
	}
}

func TestEveryFlagOfMountIsAnOption(t *testing.T) {
	mount, _ := daemon.Command(nil).Flags()
	mount.VisitAll(func(f *pflag.Flag) {
		option := strings.ReplaceAll(f.Name, "-", "_")
		if option == "user" {
			option = "etcd_user"
		}
		call, err := parse("b m -o " + option + "=" + f.DefValue)
		require.NoError(t, err)
		assert.Contains(t, call.Command(), "--"+f.Name+"="+f.DefValue)
	})
}
