package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
)

const (
	// companion is the program that has the etcd client.
	companion = "dsfs-sysplex"
	// etcd grants no lease shorter than minLease, by default.
	minLease, maxLease = 2 * time.Second, time.Hour
	// maxName keeps a system's name, percent-encoded, within a file name.
	maxName = 64

	userEnv, passwordEnv = "ETCDCTL_USER", "ETCDCTL_PASSWORD"
)

// Sysplex is the part of the command line that is about other hosts.
type Sysplex struct {
	Endpoints                             []string
	Name                                  string
	Lease                                 time.Duration
	CACert, Cert, Key                     string
	User, Password                        string
	InsecureTransport, InsecureSkipVerify bool
	// Waiting is told why joining takes a while.
	Waiting func(reason string) `cbor:"-"`
	// Memory has the lease of the last daemon, and keeps it for the next.
	Memory *handover.Memory `cbor:"-"`
}

// A Joiner makes a system a member of a sysplex.
type Joiner func(ctx context.Context, system string, c Sysplex) (Member, error)

// A Member is a daemon's place in a sysplex, as package sysplex describes it.
type Member interface {
	locks.Table
	TableID() string
	TokenPrefix() string
	Start(context.Context, *store.Store, *txn.Journal, *slog.Logger) error
	Resume(context.Context, *store.Store, *txn.Journal, *slog.Logger)
	Continue()
	OnProbe(settle func())
	Status() [][2]string
	Close()
}

func (c *Sysplex) declare(flags *pflag.FlagSet) {
	flags.StringSliceVar(&c.Endpoints, "etcd", nil, "share one lock table with other hosts, through etcd at these comma-separated `ENDPOINTS`")
	flags.StringVar(&c.Name, "sysplex", "main", "the `NAME` of the group of hosts that share BACKING")
	cli.DurationVar(flags, &c.Lease, "lease", 10*time.Second, "how long a dead host keeps its datasets, in whole seconds")
	flags.StringVar(&c.CACert, "cacert", "", "verify etcd against the CA bundle in `FILE` (or $ETCDCTL_CACERT)")
	flags.StringVar(&c.Cert, "cert", "", "show etcd the certificate in `FILE` (or $ETCDCTL_CERT)")
	flags.StringVar(&c.Key, "key", "", "the certificate's key is in `FILE` (or $ETCDCTL_KEY)")
	flags.BoolVar(&c.InsecureTransport, "insecure-transport", true, "use no TLS unless an endpoint or another flag calls for it")
	flags.BoolVar(&c.InsecureSkipVerify, "insecure-skip-tls-verify", false, "use TLS, but accept any certificate from etcd")
	flags.StringVar(&c.User, "user", "", "log in to etcd as `NAME[:PASSWORD]` (or $"+userEnv+")")
	flags.StringVar(&c.Password, "password", "", "the user's `PASSWORD` (or $"+passwordEnv+"; default: ask)")
}

func (c *Sysplex) check(flags *pflag.FlagSet, system string) error {
	if !flags.Changed("etcd") {
		own := pflag.NewFlagSet("", pflag.ContinueOnError)
		new(Sysplex).declare(own)
		var err error
		own.VisitAll(func(f *pflag.Flag) {
			if flags.Changed(f.Name) {
				err = cli.Usagef("--%s needs --etcd", f.Name)
			}
		})
		return err
	}
	for i, endpoint := range c.Endpoints {
		c.Endpoints[i] = strings.TrimSpace(endpoint)
	}
	if len(c.Endpoints) == 0 || slices.ContainsFunc(c.Endpoints, func(e string) bool { return !strings.Contains(e, ":") }) {
		return cli.Usagef("--etcd takes endpoints such as HOST:2379 or https://HOST:2379, with commas between them")
	}
	if c.Lease < minLease || c.Lease > maxLease || c.Lease%time.Second != 0 {
		return cli.Usagef("--lease takes whole seconds, from %v to %v", minLease.Seconds(), maxLease.Seconds())
	}
	for _, name := range [][2]string{{"sysplex", c.Name}, {"system", system}} {
		if n := name[1]; n == "" || len(n) > maxName || ctl.Quote(n) != n {
			return cli.Usagef("--%s takes a name of 1 to %d bytes, with no spaces, backslashes or control characters", name[0], maxName)
		}
	}
	// The daemon leaves its working directory, and reads these at each connection.
	for env, file := range map[string]*string{"ETCDCTL_CACERT": &c.CACert, "ETCDCTL_CERT": &c.Cert, "ETCDCTL_KEY": &c.Key} {
		if name := cmp.Or(*file, os.Getenv(env)); name != "" {
			var err error
			*file, err = filepath.Abs(name)
			if err != nil {
				return err
			}
		}
	}
	return c.logIn()
}

// logIn settles the user and password as etcdctl does, and leaves them in the
// environment for the process that is to be the daemon.
func (c *Sysplex) logIn() error {
	c.User, c.Password = cmp.Or(c.User, os.Getenv(userEnv)), cmp.Or(c.Password, os.Getenv(passwordEnv))
	if c.Password == "" {
		c.User, c.Password, _ = strings.Cut(c.User, ":")
	}
	if c.User == "" && c.Password != "" {
		return cli.Usagef("a password needs --user")
	}
	if c.User != "" && c.Password == "" {
		if term.IsTerminal(unix.Stdin) {
			fmt.Fprint(os.Stderr, "Password: ")
			typed, _ := term.ReadPassword(unix.Stdin) // or else it is empty
			fmt.Fprintln(os.Stderr)
			c.Password = string(typed)
		}
		if c.Password == "" {
			return cli.Usagef("--user needs a password; set %s", passwordEnv)
		}
	}
	return errors.Join(os.Setenv(userEnv, c.User), os.Setenv(passwordEnv, c.Password))
}

// execCompanion replaces this program with the one that can join a sysplex. The
// password is left out of its arguments, which every user can read.
func execCompanion(flags *pflag.FlagSet, paths []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	argv := []string{filepath.Join(filepath.Dir(self), companion)}
	flags.Visit(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if f.Name != "user" && f.Name != "password" {
				argv = append(argv, "--"+f.Name+"="+value)
			}
		}
	})
	err = unix.Exec(argv[0], slices.Concat(argv, []string{"--"}, paths), os.Environ())
	return fmt.Errorf("--etcd needs %s: %w; install it beside dsfs, from the same build", argv[0], err)
}
