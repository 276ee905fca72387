package mounthelper

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"dsfs/internal/fusedev"
)

// notOurs are the options that mount(8) or systemd has already acted on, and
// one that dsfs always has.
var notOurs = strings.Fields("defaults auto noauto user nouser users owner group _netdev comment remount default_permissions")

// splitOptions cuts a list at its commas, except within double quotes, which it removes.
func splitOptions(list string) ([]string, error) {
	parts := strings.Split(list, `"`)
	if len(parts)%2 == 0 {
		return nil, errors.New("a double quote in the options is not closed")
	}
	options := []string{""}
	for i, part := range parts {
		pieces := []string{part}
		if i%2 == 0 {
			pieces = strings.Split(part, ",")
		}
		options[len(options)-1] += pieces[0]
		options = append(options, pieces[1:]...)
	}
	return slices.DeleteFunc(options, func(option string) bool { return option == "" }), nil
}

// take sorts one option, and checks it against the flags of 'dsfs mount'.
func (c *Call) take(option string, mount *pflag.FlagSet) error {
	name, value, hasValue := strings.Cut(option, "=")
	flag := mount.Lookup(strings.ReplaceAll(name, "_", "-"))
	if name == "etcd_user" || name == "etcd-user" { // mount(8) has taken "user"
		flag = mount.Lookup("user")
	}
	_, notGeneral := fusedev.ParseFlags([]string{option})
	switch {
	case option == "nofail":
		c.noFail = true
	case slices.Contains(notOurs, name) || strings.HasPrefix(strings.ToLower(name), "x-"):
	case notGeneral == nil:
		c.general = append(c.general, option)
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
