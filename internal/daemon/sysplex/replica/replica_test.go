package replica_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"dsfs/enq"
	"dsfs/internal/daemon/sysplex/replica"
)

var (
	names   = []string{".", "a", "a/b", "a/c", "a/b/\xff", "d", "e"}
	systems = []string{"x", "y", "z"}
)

// A history makes random ops, about the requests that its replica has.
type history struct {
	*rand.Rand
	table *replica.Replica
	made  int
}

func (h *history) claims() (claims []enq.Claim) {
	for range 1 + h.IntN(2) {
		resource := enq.Resource{Scope: enq.Systems, QName: enq.DatasetQName, RName: names[h.IntN(len(names))]}
		claims = append(claims, enq.Claim{Resource: resource, Mode: enq.Mode(h.IntN(2))})
	}
	return claims
}

func (h *history) token() enq.Token {
	saved := h.table.Save()
	if i := h.IntN(len(saved) + 1); i < len(saved) {
		return saved[i].Token
	}
	return "overtaking"
}

func (h *history) next() replica.Op {
	owner := enq.Owner{System: systems[h.IntN(len(systems))]}
	switch n := h.IntN(100); {
	case n < 36:
		h.made++
		return replica.NewOp(replica.Submit, enq.Request{Token: enq.Token(fmt.Sprint("t", h.made)), Owner: owner, Claims: h.claims()})
	case n < 62:
		r := enq.Request{Token: h.token()}
		for range h.IntN(4) {
			r.Inside, r.Pins = append(r.Inside, h.token()), append(r.Pins, enq.Pin{Hold: h.token(), Certain: true})
		}
		return replica.NewOp(replica.Relate, r)
	case n < 68:
		return replica.NewOp(replica.Rebind, enq.Request{Token: h.token(), Claims: h.claims()})
	case n < 76:
		return replica.NewOp(replica.Withdraw, enq.Request{Token: h.token()})
	case n < 98:
		return replica.NewOp(replica.Release, enq.Request{Token: h.token()})
	default:
		return replica.NewOp(replica.Purge, enq.Request{Owner: owner})
	}
}

func transmit[T replica.Op | []replica.Request](t *testing.T, sent T) (received T) {
	t.Helper()
	data, err := json.Marshal(sent)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &received))
	return received
}

// state leaves out the times of grants, which each host takes from its own clock.
func state(r *replica.Replica) string {
	saved := r.Save()
	for i := range saved {
		saved[i].Since = time.Time{}
	}
	return fmt.Sprint(saved)
}

func TestReplicasAgreeThoughTheyMissOps(t *testing.T) {
	grantsByRestore := 0
	for seed := range uint64(200) {
		h := history{Rand: rand.New(rand.NewPCG(seed, 0)), table: replica.New(&enq.Manager{})}
		manager := &enq.Manager{}
		follower, behind := replica.New(manager), 0
		for step := range 150 {
			op := h.next()
			h.table.Apply(op)
			if behind == 0 && h.IntN(6) == 0 {
				behind = 1 + h.IntN(12)
			}
			if h.IntN(40) == 0 { // it starts afresh
				manager = &enq.Manager{}
				follower, behind = replica.New(manager), 1
			}
			if behind == 0 {
				follower.Apply(transmit(t, op))
			} else {
				behind--
				if behind > 0 {
					continue
				}
				grantsByRestore += restore(t, follower, transmit(t, h.table.Save()))
			}
			require.Equal(t, state(h.table), state(follower), "seed %d, step %d", seed, step)

			local := enq.Claim{Resource: enq.Resource{QName: "LOCAL", RName: "r"}, Mode: enq.Exclusive}
			_, err := manager.Submit(enq.Request{Claims: []enq.Claim{local}})
			require.NoError(t, err)
		}
	}
	require.Greater(t, grantsByRestore, 100, "the histories are too tame")
}

// restore checks what becomes of the waiters, and returns how many are granted.
func restore(t *testing.T, r *replica.Replica, saved []replica.Request) (granted int) {
	t.Helper()
	var waiters []*replica.Entry
	for _, s := range r.Save() {
		if !s.Held {
			waiters = append(waiters, r.Find(s.Token))
		}
	}
	r.Restore(saved)
	for _, e := range waiters {
		if !slices.ContainsFunc(saved, func(s replica.Request) bool { return s.Token == e.Token() }) {
			require.True(t, e.Withdrawn(), "%s was granted on its way out", e.Token())
			continue
		}
		require.Same(t, e, r.Find(e.Token()))
		if e.Held() {
			granted++
		}
	}
	return granted
}

func TestEmptyingGrantsNothing(t *testing.T) {
	for seed := range uint64(50) {
		manager := &enq.Manager{}
		h := history{Rand: rand.New(rand.NewPCG(seed, 1)), table: replica.New(manager)}
		for range 60 {
			h.table.Apply(h.next())
		}
		require.Zero(t, restore(t, h.table, nil))
		require.Empty(t, manager.Snapshot().Rows)
	}
}

func TestWithdrawalComesTooLateForAHold(t *testing.T) {
	r := replica.New(&enq.Manager{})
	claims := []enq.Claim{{Resource: enq.Resource{Scope: enq.Systems, QName: "Q", RName: "r"}, Mode: enq.Exclusive}}
	for _, token := range []enq.Token{"a", "b", "c"} {
		r.Apply(replica.NewOp(replica.Submit, enq.Request{Token: token, Claims: claims}))
	}
	b, c := r.Find("b"), r.Find("c")
	r.Apply(replica.NewOp(replica.Release, enq.Request{Token: "a"}))
	r.Apply(replica.NewOp(replica.Withdraw, enq.Request{Token: "b"}))
	r.Apply(replica.NewOp(replica.Withdraw, enq.Request{Token: "c"}))
	require.True(t, b.Held())
	require.False(t, b.Withdrawn())
	require.True(t, c.Withdrawn())
}
