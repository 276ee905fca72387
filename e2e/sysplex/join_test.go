package sysplex_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

// mount runs dsfs mount, in the background, on the shell's directory.
func (p *plex) mount(sh rig.Shell, flags ...string) rig.Result {
	return sh.In("/").Run(append([]string{"dsfs", "mount", p.backing, sh.Dir()}, flags...)...)
}

func (p *plex) flag() string { return "--etcd=" + strings.Join(p.Endpoints(), ",") }

func TestUnreachableEtcd(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	p.Members[0].Kill()
	p.mount(rig.NewShell(t), p.flag()).Exits(1, "cannot reach etcd at "+p.Endpoints()[0], "connection refused")
	assert.NoDirExists(t, filepath.Join(p.backing, ".dsfs"))
}

func TestJoiningIsRefused(t *testing.T) {
	t.Parallel()
	p, other, sh := newPlex(t, etcdtest.Options{}), newPlex(t, etcdtest.Options{}), rig.NewShell(t)
	a := p.join("a", longLease)
	holder := a.Hold(rig.OLD, "f")
	p.mount(sh).Exits(1, "join with --etcd")
	p.mount(sh, p.flag(), "--sysplex", "west").Exits(1, `belongs to sysplex "main"`)
	p.mount(sh, other.flag()).Exits(1, "in another etcd")
	p.mount(sh, p.flag(), "--system", "a").Exits(1, `system "a" is already a member`)
	other.mount(sh, p.flag()).Exits(1, "serves another backing directory")
	holder.Release()
	assert.Zero(t, a.Count("leases_lost"))

	a.Unmount()
	p.mount(sh).Exits(1, "remove .dsfs/sysplex")
	require.NoError(t, os.Remove(filepath.Join(p.backing, ".dsfs/sysplex")))
	rig.Options{Backing: p.backing}.Mount(t).Write("f", "alone")
}

func TestWrongUsage(t *testing.T) {
	t.Parallel()
	p, sh := newPlex(t, etcdtest.Options{}), rig.NewShell(t)
	p.mount(sh, "--lease", "5").Exits(2, "--lease needs --etcd")
	p.mount(sh, "--etcd", "").Exits(2, "--etcd takes endpoints")
	for flag, want := range map[string]string{
		"--lease=1": "whole seconds", "--lease=2.5": "whole seconds", "--sysplex=a b": "no spaces", "--system=a\nb": "no spaces",
		"--user=root": "needs a password", "--password=x": "needs --user",
	} {
		p.mount(sh, p.flag(), flag).Exits(2, want)
	}
	p.mount(sh, p.flag(), "--cacert", "absent").Exits(1, "--cacert", "no such file")

	alone := filepath.Join(rig.TempDir(t), "dsfs")
	sh.Run("cp", rig.Binary("dsfs"), alone).OK()
	sh.Run(alone, "mount", p.flag(), p.backing).Exits(1, "dsfs-sysplex", "install it beside dsfs")
	assert.NotContains(t, sh.Run("go", "version", "-m", alone).OK(), "etcd")
}

func TestTLSAndPassword(t *testing.T) {
	t.Parallel()
	certificates := etcdtest.NewCertificates(t)
	p, sh := newPlex(t, etcdtest.Options{TLS: certificates}), rig.NewShell(t)
	ctx, etcd := p.Context(), p.Client
	must := func(_ any, err error) { require.NoError(t, err) }
	for user, role := range map[string]string{"root": "root", "dsfs": "dsfs"} {
		must(etcd.UserAdd(ctx, user, "secret"))
		must(etcd.RoleAdd(ctx, role))
		must(etcd.UserGrantRole(ctx, user, role))
	}
	must(etcd.RoleGrantPermission(ctx, "dsfs", "/dsfs/", clientv3.GetPrefixRangeEnd("/dsfs/"), clientv3.PermissionType(clientv3.PermReadWrite)))
	must(etcd.AuthEnable(ctx))

	sh = sh.Env("ETCDCTL_CERT="+certificates.Cert, "ETCDCTL_KEY="+certificates.Key)
	trust := "--cacert=" + certificates.Cert
	p.mount(sh, p.flag(), "--user", "dsfs:secret").Exits(1, "cannot reach etcd", "unknown authority")
	p.mount(sh, p.flag(), trust, "--user", "dsfs:wrong").Exits(1, "invalid user ID or password")
	p.mount(sh, p.flag(), trust).Exits(1, "etcd at ")
	p.mount(sh, p.flag(), trust, "--user", "dsfs", "--password", "secret").OK()
	arguments := sh.In("/").Sh(`cd "$1"; echo works >f; cat f; cat /proc/$(sed -n 's/^pid: //p' .ctl/status)/cmdline .ctl/log`, sh.Dir())
	sh.In("/").Run("dsfs", "unmount", sh.Dir()).OK()
	assert.Regexp(t, "(?s)^works\n.*dsfs-sysplex.*--cacert.*mounted", arguments.OK())
	assert.NotContains(t, arguments.Stdout, "secret")
}
