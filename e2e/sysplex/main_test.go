// Package sysplex_test runs several daemons over one directory, as if they were
// on several hosts, with a real etcd.
package sysplex_test

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

func TestMain(m *testing.M) {
	etcdtest.Init()
	rig.Main(m, "dsfs-sysplex")
}

const (
	// shortLease is for a host that is to fail, and longLease for one that must not.
	shortLease, longLease = 3 * time.Second, 20 * time.Second

	eio = "Input/output error"
)

// A plex is an etcd and a backing directory.
type plex struct {
	*etcdtest.Cluster
	tb      testing.TB
	backing string
}

func newPlex(tb testing.TB, o etcdtest.Options) *plex {
	tb.Helper()
	return &plex{Cluster: o.Start(tb), tb: tb, backing: rig.TempDir(tb)}
}

// term returns a number that grows with each of etcd's elections.
func (p *plex) term() uint64 {
	p.tb.Helper()
	status, err := p.Client.Status(p.Context(), p.Leader().Endpoint)
	require.NoError(p.tb, err)
	return status.RaftTerm
}

// threeMembers is the etcd that the docs recommend.
var threeMembers = etcdtest.Options{Size: 3}

// A host is a mount, and its network to etcd.
type host struct {
	*rig.Mount
	*etcdtest.Link
	plex *plex
	tb   testing.TB
}

func (p *plex) join(system string, lease time.Duration) *host {
	p.tb.Helper()
	return p.joinWith(system, lease, rig.Options{})
}

func (p *plex) joinWith(system string, lease time.Duration, o rig.Options) *host {
	p.tb.Helper()
	link := p.Link()
	o.Backing = cmp.Or(o.Backing, p.backing)
	o.Flags = slices.Concat(o.Flags, []string{"--etcd", strings.Join(link.Endpoints, ","), "--system", system, "--lease", lease.String()})
	h := &host{o.Mount(p.tb), link, p, p.tb}
	h.AllowLog("completing the dispositions")
	if lease < longLease {
		h.AllowLog("lease lost", "cannot rejoin")
	}
	return h
}

// trio returns hosts a, b and c, of which a has the given lease.
func (p *plex) trio(lease time.Duration) (a, b, c *host) {
	p.tb.Helper()
	return p.join("a", lease), p.join("b", longLease), p.join("c", longLease)
}

func (h *host) awaitStatus(key, prefix string) {
	h.tb.Helper()
	rig.Eventually(h.tb, key+": "+prefix, func() bool { return strings.HasPrefix(h.Status()[key], prefix) })
}

func (h *host) awaitRejoin() {
	h.tb.Helper()
	rig.Eventually(h.tb, "a new lease", func() bool { return h.Count("leases_lost") > 0 })
	h.awaitStatus("lease", "held")
}
