package sysplex_test

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"dsfs/enq"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/sysplex"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

const (
	patience = 30 * time.Second
	// shortLease is for hosts that a test makes lose it. Until then, it outlasts a stall of two seconds.
	shortLease = 4 * time.Second
)

func TestMain(m *testing.M) {
	etcdtest.Init()
	os.Exit(m.Run())
}

// slow marks a test that waits for a lease or an election, or moves much data.
func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the slow tests")
	}
}

// A backing is a directory whose journal a test controls.
type backing struct {
	directory  string
	unfinished func() []string
	recover    func(system string) error
}

func (b backing) ID() string { return cmp.Or(b.directory, "shared") }

func (b backing) Unfinished() ([]string, error) {
	if b.unfinished == nil {
		return nil, nil
	}
	return b.unfinished(), nil
}

func (b backing) Recover(system string, _ func() error) error {
	if b.recover == nil {
		return nil
	}
	return b.recover(system)
}

// A host is a member with its own link to etcd.
type host struct {
	*sysplex.Member
	*etcdtest.Link
	t    *testing.T
	made atomic.Int64
}

type options struct {
	lease time.Duration
	backing
	dial   []grpc.DialOption
	memory *handover.Memory
	// succeeds is set if memory is that of a dead daemon.
	succeeds bool
}

func (o options) try(t *testing.T, etcd *etcdtest.Cluster, system string) (*host, error) {
	t.Helper()
	h := &host{t: t, Link: etcd.Link()}
	var err error
	h.Member, err = sysplex.Join(t.Context(), sysplex.WithDialOptions(o.dial, sysplex.Config{
		Etcd: clientv3.ConfigSpec{Endpoints: h.Endpoints}, Name: "test", System: system,
		Lease: cmp.Or(o.lease, 2*patience), Memory: o.memory,
	}))
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() {
		h.Mend()
		h.Close()
	})
	log := handovertest.Log(t).With("on", system)
	if o.succeeds {
		sysplex.ResumeOn(h.Member, t.Context(), o.backing, log)
		return h, nil
	}
	err = sysplex.StartOn(h.Member, t.Context(), o.backing, log)
	if err != nil {
		h.Close()
	}
	return h, err
}

func (o options) join(t *testing.T, etcd *etcdtest.Cluster, system string) *host {
	t.Helper()
	h, err := o.try(t, etcd, system)
	require.NoError(t, err)
	return h
}

func join(t *testing.T, etcd *etcdtest.Cluster, system string) *host {
	t.Helper()
	return options{}.join(t, etcd, system)
}

func claims(mode enq.Mode, names ...string) (all []enq.Claim) {
	for _, name := range names {
		all = append(all, enq.Claim{Resource: enq.Resource{Scope: enq.Systems, QName: enq.DatasetQName, RName: name}, Mode: mode})
	}
	return all
}

func old(names ...string) []enq.Claim { return claims(enq.Exclusive, names...) }
func shr(names ...string) []enq.Claim { return claims(enq.Shared, names...) }

func (h *host) try(claims []enq.Claim) (*enq.Enqueue, locks.Lease, error) {
	return h.Submit(enq.Request{Claims: claims, Token: enq.Token(fmt.Sprint(h.TokenPrefix(), h.made.Add(1)))})
}

func (h *host) hold(claims []enq.Claim) *enq.Enqueue  { return h.submit(claims, true) }
func (h *host) queue(claims []enq.Claim) *enq.Enqueue { return h.submit(claims, false) }

func (h *host) submit(claims []enq.Claim, held bool) *enq.Enqueue {
	h.t.Helper()
	e, _, err := h.try(claims)
	require.NoError(h.t, err)
	require.Equal(h.t, held, e.Held(), h.table())
	return e
}

func (h *host) status(key string) string {
	lines := h.Status()
	return lines[slices.IndexFunc(lines, func(line [2]string) bool { return line[0] == key })][1]
}

func (h *host) awaitStatus(key, prefix string) {
	h.t.Helper()
	eventually(h.t, key+": "+prefix, func() bool { return strings.HasPrefix(h.status(key), prefix) })
}

// table is what every host should agree on.
func (h *host) table() string {
	var b strings.Builder
	for _, row := range h.Manager().Snapshot().Rows {
		fmt.Fprintln(&b, row.Token, row.Owner.System, row.Claim, row.Held, row.Pins)
	}
	return b.String()
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	require.Eventually(t, done, patience, 5*time.Millisecond, what)
}

// granted waits until e no longer does.
func granted(t *testing.T, e *enq.Enqueue) bool {
	t.Helper()
	select {
	case <-e.Done():
	case <-time.After(patience):
		t.Fatalf("%s still waits", e.Token())
	}
	return e.Held()
}

func awaitAgreement(t *testing.T, hosts ...*host) {
	t.Helper()
	for _, h := range hosts[1:] {
		eventually(t, "the tables to agree", func() bool { return h.table() == hosts[0].table() })
	}
}
