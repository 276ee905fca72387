// Dsfs-sysplex is 'dsfs mount' with the etcd client linked in, which would slow
// the start of every other command. 'dsfs mount --etcd' runs it.
package main

import (
	"context"
	"os"

	clientv3 "go.etcd.io/etcd/client/v3"

	"dsfs/internal/common/cli"
	"dsfs/internal/daemon"
	"dsfs/internal/daemon/sysplex"
)

func main() {
	if daemon.Summoned() {
		os.Exit(daemon.Succeed(context.Background(), join))
	}
	mount := daemon.Command(join)
	mount.Name = "dsfs mount"
	os.Exit(cli.Main(context.Background(), mount, os.Args[1:]))
}

func join(ctx context.Context, system string, c daemon.Sysplex) (daemon.Member, error) {
	return sysplex.Join(ctx, sysplex.Config{
		Name: c.Name, System: system, Lease: c.Lease, Waiting: c.Waiting, Memory: c.Memory,
		Etcd: clientv3.ConfigSpec{
			Endpoints: c.Endpoints,
			Secure: &clientv3.SecureConfig{
				Cacert: c.CACert, Cert: c.Cert, Key: c.Key,
				InsecureTransport: c.InsecureTransport, InsecureSkipVerify: c.InsecureSkipVerify,
			},
			Auth: &clientv3.AuthConfig{Username: c.User, Password: c.Password},
		},
	})
}
