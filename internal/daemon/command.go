package daemon

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/fusedev"
)

// Config is the command line of 'dsfs mount'.
type Config struct {
	Backing, Mountpoint string
	Foreground          bool
	AllowOther          bool
	Log, System         string
	Passthrough         string
	Settings            rules.Settings
	Exempt, Flags       []string
	Sysplex             Sysplex
}

// Command returns the mount command. If join is nil, it leaves --etcd to the
// companion program.
func Command(join Joiner) *cli.Command {
	return &cli.Command{
		Name:    "mount",
		Usage:   []string{"[FLAGS] BACKING MOUNTPOINT", "[FLAGS] DIRECTORY"},
		Summary: "Mount a directory, so that every open takes an enqueue",
		Description: `
Shows the files of BACKING at MOUNTPOINT, and returns once they are there. With
one path it mounts over the directory itself, so that its path leads through
dsfs. The files stay ordinary files; dsfs adds only a directory called .dsfs.

A keeper process replaces the daemon if that dies, and 'dsfs upgrade' replaces it
on purpose. A mount that has lost both is cleared away first. SIGTERM unmounts, fails
the waiters and stops the jobs. Without --log, a daemon in the background logs
to .ctl/log, and one in the foreground to standard error.

The rules that 'dsfs rule' has stored in BACKING apply, as well as --exempt.
'dsfs set' changes the settings for waiting without an unmount.

With --etcd, hosts that share BACKING also share one lock table.`,
		Examples: []cli.Example{
			{Comment: "Put a directory under dsfs, in place, for all users", Line: "dsfs mount --allow-other /srv/data"},
			{Comment: "Leave live logs and SQLite's files alone", Line: "dsfs mount --exempt '*.log' --exempt '*.db*' ~/store ~/data"},
			{Comment: "Give up on any open after five minutes", Line: "dsfs mount --wait-timeout 5m /srv/data"},
			{Comment: "Lock across every host that mounts this NFS share", Line: "dsfs mount --etcd e1:2379,e2:2379,e3:2379 /nfs/data /srv/data"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var c Config
			c.declare(flags)
			return func(ctx context.Context, args cli.Args) error {
				if err := c.check(args.All()); err != nil {
					return err
				}
				if err := c.Sysplex.check(flags, c.System); err != nil {
					return err
				}
				if c.Sysplex.Endpoints != nil && join == nil {
					return execCompanion(flags, args.All())
				}
				if os.Getenv(childEnv) == "" {
					return launch(c)
				}
				const socket = 3
				unix.CloseOnExec(socket)
				return cli.Exit(parent(socket).end(run(ctx, c, join, socket)), nil)
			}
		},
	}
}

func (c *Config) declare(flags *pflag.FlagSet) {
	flags.BoolVarP(&c.Foreground, "foreground", "f", false, "stay in the foreground until unmounted")
	flags.BoolVar(&c.AllowOther, "allow-other", false, "let other users in, with their usual permissions")
	flags.StringVar(&c.Log, "log", "", "append the log to `FILE`")
	flags.StringVar(&c.System, "system", "", "this host's `NAME` in the tables (default: the host name)")
	cli.ChoiceVar(flags, &c.Passthrough, "passthrough", []string{"auto", "off"}, "let the kernel read and write backing files itself, where it can")
	c.Settings.Declare(flags)
	flags.StringArrayVar(&c.Exempt, "exempt", nil, "take no enqueues for the files that match `GLOB`: a name, or a path from the mount's root; repeatable")
	flags.StringArrayVarP(&c.Flags, "options", "o", nil, "mount(8)'s general `OPTIONS`, such as ro, noexec, suid and dev")
	c.Sysplex.declare(flags)
}

func (c *Config) check(paths []string) error {
	if len(paths) < 1 || len(paths) > 2 {
		return cli.Usagef("name a directory, or a backing directory and a mount point")
	}
	c.Backing, c.Mountpoint = paths[0], paths[len(paths)-1]
	for i, glob := range c.Exempt {
		var err error
		c.Exempt[i], err = rules.CleanGlob(glob)
		if err != nil {
			return cli.Usagef("--exempt %v", err)
		}
	}
	if _, err := fusedev.ParseFlags(c.Flags); err != nil {
		return cli.Usagef("%v", err)
	}
	if c.System != "" {
		return nil
	}
	var err error
	c.System, err = os.Hostname()
	if err != nil {
		return fmt.Errorf("host name: %w; give --system", err)
	}
	return nil
}
