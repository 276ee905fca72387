package mounthelper

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"dsfs/internal/daemon/fusedev"
)

// notOurs are the options that mount(8) or systemd has already acted on, and
// one that dsfs always has.
var notOurs = strings.Fields("defaults auto noauto user nouser users owner group _netdev comment remount default_permissions")

// take sorts one option, and checks it against the flags of 'dsfs mount'.
func (c *Call) take(option string, mount *pflag.FlagSet) error {
	name, value, hasValue := strings.Cut(option, "=")
	flag := mount.Lookup(strings.ReplaceAll(name, "_", "-"))
	if name == "etcd_user" || name == "etcd-user" { // mount(8) has taken "user"
		flag = mount.Lookup("user")
	}
	_, notGeneral := fusedev.ParseFlags([]string{fusedev.QuoteOption(option)})
	switch {
	case option == "nofail":
		c.noFail = true
	case slices.Contains(notOurs, name) || strings.HasPrefix(strings.ToLower(name), "x-"):
	case notGeneral == nil:
		c.general = append(c.general, fusedev.QuoteOption(option))
	case flag != nil && hasValue:
		c.flags = append(c.flags, "--"+flag.Name+"="+value)
		return mount.Set(flag.Name, value)
	case flag != nil && flag.NoOptDefVal != "":
		c.flags = append(c.flags, "--"+flag.Name)
	case flag != nil:
		return fmt.Errorf("option %s needs a value, as in %[1]s=VALUE", name)
	case !c.sloppy && !c.remount: // a remount brings the kernel's own options along
		return fmt.Errorf("unknown option %q; the options are those of 'dsfs mount --help', without the dashes, and mount(8)'s general ones", option)
	}
	return nil
}
