//go:build guest

package guest_test

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// slowly is the patience for what waits on a server that is starting.
const slowly = 3 * time.Minute

// etcdAddress is where the guest's own etcd listens.
const etcdAddress = "127.0.0.1:2379"

var serversStarted sync.Once

// startServers starts NFS and etcd, and makes the networks of hosts 1 and 2.
func startServers(t *testing.T) {
	t.Helper()
	serversStarted.Do(func() {
		rig.NewShell(t).Within(slowly).Sh(`
			mkdir -p /srv/export /srv/squashed
			cat >/etc/exports <<-END
				/srv/export   *(rw,insecure,no_subtree_check,no_root_squash)
				/srv/squashed *(rw,insecure,no_subtree_check)
			END
			printf '[nfsd]\ngrace-time=10\nlease-time=10\n' >/etc/nfs.conf
			systemctl start nfs-server rpc-statd etcd
			for n in 1 2; do
				ip netns add host$n
				ip link add server$n type veth peer name eth0 netns host$n
				ip address add 10.0.$n.1/24 dev server$n
				ip link set server$n up
				ip -n host$n address add 10.0.$n.2/24 dev eth0
				ip -n host$n link set eth0 up
			done`).OK()
	})
}

// A share is a new directory on the NFS server.
type share struct {
	t *testing.T
	// dir is the server's own path to it.
	dir, version string
}

func newShare(t *testing.T, export, version string) share {
	t.Helper()
	startServers(t)
	dir, err := os.MkdirTemp(export, "")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(dir, 0o777))
	return share{t, dir, version}
}

func eachVersion(t *testing.T, test func(*testing.T, share)) {
	t.Helper()
	for _, version := range []string{"4.2", "3"} {
		t.Run("v"+version, func(t *testing.T) { test(t, newShare(t, "/srv/export", version)) })
	}
}

// mountOn mounts the share as host "1" or "2" would, with caches of its own. To
// NFSv4, a client is a network namespace and a host name.
func (s share) mountOn(host string) string {
	s.t.Helper()
	dir, sh := rig.TempDir(s.t), rig.NewShell(s.t).Within(slowly)
	if s.version == "3" {
		sh.Run("mount", "-o", "vers=3,nosharecache,timeo=20", "127.0.0.1:"+s.dir, dir).OK()
	} else {
		sh.Run("nsenter", "--net=/run/netns/host"+host, "unshare", "--uts", "sh", "-ec",
			`hostname host$1; mount -o vers=4.2,timeo=20 10.0.$1.1:$2 $3`, "sh", host, s.dir, dir).OK()
	}
	s.t.Cleanup(func() { require.NoError(s.t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// serve mounts dsfs on one host alone.
func (s share) serve(flags ...string) *rig.Mount {
	s.t.Helper()
	return rig.Options{Backing: s.mountOn("1"), Flags: flags}.Mount(s.t)
}

// join mounts dsfs on a host of the share's sysplex.
func (s share) join(host string) *rig.Mount {
	s.t.Helper()
	flags := []string{"--etcd", etcdAddress, "--sysplex", filepath.Base(s.dir), "--system", "host" + host, "--lease", "60"}
	m := rig.Options{Backing: s.mountOn(host), Flags: flags, Deadline: 3 * slowly}.Mount(s.t)
	return m
}

// endLease spares a test the wait for the lease of a host that is dead.
func endLease(t *testing.T, s share, host string) {
	t.Helper()
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{etcdAddress}})
	require.NoError(t, err)
	defer etcd.Close()
	ctx, cancel := context.WithTimeout(t.Context(), slowly)
	defer cancel()
	member, err := etcd.Get(ctx, "/dsfs/"+filepath.Base(s.dir)+"/table/members/host"+host)
	require.NoError(t, err)
	require.Len(t, member.Kvs, 1)
	_, err = etcd.Revoke(ctx, clientv3.LeaseID(member.Kvs[0].Lease))
	require.NoError(t, err)
}
