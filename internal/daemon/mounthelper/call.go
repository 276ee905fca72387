// Package mounthelper translates mount(8)'s call of mount.dsfs, for 'mount -t
// dsfs' or an fstab entry, into the command that does the work.
package mounthelper

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"dsfs/internal/daemon/fusedev"
)

var errUsage = errors.New("usage: mount.dsfs BACKING MOUNTPOINT [-sfnv] [-o OPTIONS]")

// A Call is what mount(8) asked for.
type Call struct {
	Backing, Mountpoint string
	// Fake asks for everything but the mount itself.
	Fake, Verbose bool

	sloppy, noFail, remount bool
	// general are the options that any filesystem has, and flags are dsfs's own.
	general, flags []string
}

// Parse reads a helper's arguments. mount is the flags of 'dsfs mount', each of
// which is also an option.
func Parse(args []string, mount *pflag.FlagSet) (*Call, error) {
	var c Call
	switches := pflag.NewFlagSet("mount.dsfs", pflag.ContinueOnError)
	switches.SetOutput(io.Discard)
	switches.BoolVarP(&c.sloppy, "sloppy", "s", false, "")
	switches.BoolVarP(&c.Fake, "fake", "f", false, "")
	switches.BoolVarP(&c.Verbose, "verbose", "v", false, "")
	switches.BoolP("no-mtab", "n", false, "")
	switches.StringP("types", "t", "", "")
	namespace := switches.StringP("namespace", "N", "", "")
	lists := switches.StringArrayP("options", "o", nil, "")
	if err := switches.Parse(args); err != nil || switches.NArg() != 2 {
		return nil, errUsage
	}
	if *namespace != "" {
		return nil, errors.New("the daemon must run in the mount's namespace; use 'nsenter --mount' in place of -N")
	}
	c.Backing, c.Mountpoint = switches.Arg(0), switches.Arg(1)
	options, err := fusedev.SplitOptions(strings.Join(*lists, ","))
	if err != nil {
		return nil, err
	}
	if os.Geteuid() == 0 {
		// These are mount(8)'s defaults, so it passes only their opposites.
		c.general = []string{"suid", "dev"}
	}
	c.remount = slices.Contains(options, "remount")
	for _, option := range options {
		if err := c.take(option, mount); err != nil {
			return nil, err
		}
	}
	return &c, nil
}

// Excused reports whether the backing directory is absent, and nofail allows that.
func (c *Call) Excused() bool {
	_, err := os.Stat(c.Backing)
	return c.noFail && os.IsNotExist(err)
}

// Command returns the command line that does the work: that of 'dsfs mount', or
// for a remount, which only the kernel takes part in, mount(8) without its helper.
func (c *Call) Command() []string {
	paths := []string{"--", c.Backing, c.Mountpoint}
	if c.remount {
		return append([]string{"/bin/mount", "-i", "-o", strings.Join(append([]string{"remount"}, c.general...), ",")}, paths...)
	}
	argv := append([]string{"dsfs", "mount"}, c.flags...)
	if len(c.general) > 0 {
		argv = append(argv, "-o", strings.Join(c.general, ","))
	}
	return append(argv, paths...)
}
