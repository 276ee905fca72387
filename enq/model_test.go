package enq

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line can override.
	_ = flag.Set("rapid.seed", "1964")
	_ = flag.Set("rapid.checks", "400")
	os.Exit(m.Run())
}

// The model is the package comment's rules, written as plainly as can be.
type model []*modelEnqueue

type modelEnqueue struct {
	Request
	real *Enqueue
	held bool
}

func clash(a, b *modelEnqueue) bool {
	under := func(dir, name string) bool { return dir == "." || strings.HasPrefix(name, dir+"/") }
	for _, x := range a.Claims {
		for _, y := range b.Claims {
			same := x.Scope == y.Scope && x.QName == y.QName && (x.Scope != Step || a.Owner.PID == b.Owner.PID)
			nested := x.QName == DatasetQName && (under(x.RName, y.RName) || under(y.RName, x.RName))
			if same && (x.RName == y.RName || nested) && (x.Mode == Exclusive || y.Mode == Exclusive) {
				return true
			}
		}
	}
	return false
}

func within(a, b []Token) bool {
	return !slices.ContainsFunc(a, func(t Token) bool { return !slices.Contains(b, t) })
}

func (m model) blockers(e *modelEnqueue) (blockers []*modelEnqueue) {
	earlier := true
	for _, other := range m {
		switch {
		case other == e:
			earlier = false
		case !clash(e, other):
		case other.held && !slices.Contains(e.Inside, other.Token),
			!other.held && within(e.Inside, other.Inside) && (earlier || !within(other.Inside, e.Inside)):
			blockers = append(blockers, other)
		}
	}
	return blockers
}

func (m model) settle() {
	for _, e := range m {
		e.held = e.held || m.blockers(e) == nil
	}
}

func (m model) awaits(e *modelEnqueue, follow edges) (next []*modelEnqueue) {
	if !e.held {
		return slices.DeleteFunc(m.blockers(e), func(b *modelEnqueue) bool { return !b.held && !follow.queues })
	}
	for _, w := range m {
		if !w.held && slices.ContainsFunc(w.Pins, func(p Pin) bool { return p.Hold == e.Token && (p.Certain || !follow.certain) }) {
			next = append(next, w)
		}
	}
	return next
}

func (m model) inCycle(e *modelEnqueue, follow edges) bool {
	reached := m.awaits(e, follow)
	for i := 0; i < len(reached); i++ {
		for _, next := range m.awaits(reached[i], follow) {
			if !slices.Contains(reached, next) {
				reached = append(reached, next)
			}
		}
	}
	return !e.held && slices.Contains(reached, e)
}

func (m model) checkDeadlock(t *rapid.T, e *modelEnqueue) {
	cycle := e.real.Deadlock()
	require.Equal(t, m.inCycle(e, edges{}), cycle != nil, "in a cycle")
	require.Equal(t, m.inCycle(e, edges{certain: true}), cycle != nil && cycle.Certain, "in a certain cycle")
}

// checkProgress shows that putting the misplaced ahead is enough: if nothing can move,
// there is a misplaced waiter or a deadlock.
func (m model) checkProgress(t *rapid.T) {
	stuck := slices.Clone(m)
	for before := -1; before != len(stuck); {
		before = len(stuck)
		now := slices.Clone(stuck)
		stuck = slices.DeleteFunc(stuck, func(e *modelEnqueue) bool {
			return !slices.ContainsFunc(m.awaits(e, edges{queues: true}), func(next *modelEnqueue) bool { return slices.Contains(now, next) })
		})
	}
	for _, e := range m {
		onlyQueued := !e.held && len(m.awaits(e, edges{})) == 0
		require.Equal(t, onlyQueued, e.real.OnlyQueued())
		if e.real.Misplaced() {
			require.True(t, onlyQueued && m.inCycle(e, edges{queues: true}))
		}
	}
	if len(stuck) == len(m) && len(m) > 0 {
		require.True(t, slices.ContainsFunc(m, func(e *modelEnqueue) bool { return e.real.Misplaced() || m.inCycle(e, edges{}) }))
	}
}

// on returns an action that applies f to some hold or waiter, if there is one.
func (m *model) on(held bool, f func(*rapid.T, *modelEnqueue)) func(*rapid.T) {
	return func(t *rapid.T) {
		some := slices.DeleteFunc(slices.Clone(*m), func(e *modelEnqueue) bool { return e.held != held })
		if which := rapid.IntRange(0, 99).Draw(t, "which"); len(some) > 0 {
			f(t, some[which%len(some)])
		}
	}
}

func (m model) drawRelations(t *rapid.T) (r Relations) {
	for _, e := range m {
		if !e.held {
			continue
		}
		switch rapid.IntRange(0, 5).Draw(t, "relation") {
		case 3:
			r.Inside = append(r.Inside, e.Token)
		case 4, 5:
			r.Pins = append(r.Pins, Pin{e.Token, rapid.Bool().Draw(t, "certain")})
		}
	}
	return r
}

// Half of the requests are for one file, so that like waiters make a queue.
var anyClaims = rapid.OneOf(variedClaims, rapid.Map(rapid.IntRange(0, 1), func(mode int) []Claim {
	return []Claim{{Resource: Resource{System, DatasetQName, "a/b"}, Mode: Mode(mode)}}
}))

var variedClaims = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Claim {
	return Claim{Mode: Mode(rapid.IntRange(0, 1).Draw(t, "mode")), Resource: rapid.SampledFrom([]Resource{
		{System, DatasetQName, "a/b"}, {System, DatasetQName, "a/c"}, {System, DatasetQName, "a"},
		{System, DatasetQName, "ab"}, {System, DatasetQName, "a/b/c"}, {System, DatasetQName, "."},
		{System, "Q", "a"}, {System, "Q", "a/b"}, {Step, "Q", "a"}, {Systems, "Q", "a"},
	}).Draw(t, "resource")}
}), 1, 3)

func TestAgreesWithModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var manager Manager
		var m model
		remove := func(e *modelEnqueue) { m = slices.DeleteFunc(m, func(other *modelEnqueue) bool { return other == e }) }
		submit := func(t *rapid.T) {
			e := &modelEnqueue{Request: Request{
				Claims: anyClaims.Draw(t, "claims"), Relations: m.drawRelations(t),
				Owner: Owner{PID: rapid.IntRange(1, 2).Draw(t, "pid")},
			}}
			tested := manager.Test(e.Request)
			var err error
			e.real, err = manager.Submit(e.Request)
			require.NoError(t, err)
			e.Token, m = e.real.Token(), append(m, e)
			m.settle()
			require.Equal(t, e.held, tested == nil, "Test foretells the grant")
			m.checkDeadlock(t, e)
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": submit, "add another": submit,
			"release": m.on(true, func(t *rapid.T, e *modelEnqueue) {
				require.False(t, e.real.Withdraw())
				e.real.Release()
				remove(e)
			}),
			"withdraw": m.on(false, func(t *rapid.T, e *modelEnqueue) {
				require.True(t, e.real.Withdraw())
				remove(e)
			}),
			"relate": m.on(false, func(t *rapid.T, e *modelEnqueue) {
				e.Relations = m.drawRelations(t)
				e.real.Relate(e.Relations)
				m.settle()
				m.checkDeadlock(t, e)
			}),
			"put ahead": m.on(false, func(t *rapid.T, e *modelEnqueue) {
				granted := e.real.OnlyQueued()
				e.Inside = append(e.Inside, Ahead(e.Token))
				e.real.Relate(e.Relations)
				m.settle()
				require.True(t, e.held || !granted)
			}),
			"downgrade": m.on(true, func(t *rapid.T, e *modelEnqueue) {
				e.Claims = inMode(e.Claims, Shared)
				require.NoError(t, e.real.Downgrade())
			}),
			"rebind": m.on(true, func(t *rapid.T, e *modelEnqueue) {
				e.Claims = anyClaims.Draw(t, "claims")
				require.NoError(t, e.real.Rebind(e.Claims))
			}),
			"": func(t *rapid.T) {
				m.settle()
				m.checkProgress(t)
				blockedBy := map[Token][]Token{}
				for _, row := range manager.Snapshot().Rows {
					blockedBy[row.Token] = append(blockedBy[row.Token], row.BlockedBy...)
				}
				require.Len(t, blockedBy, len(m))
				for _, e := range m {
					require.Equal(t, e.held, e.real.Held(), "token %s is held", e.Token)
					require.Equal(t, e.held, len(blockedBy[e.Token]) == 0)
					for _, b := range blockedBy[e.Token] {
						require.True(t, slices.ContainsFunc(m.blockers(e), func(o *modelEnqueue) bool { return o.Token == b }))
					}
				}
			},
		})
		for _, e := range m {
			e.real.Release()
		}
		requireEmpty(t, &manager)
	})
}

func requireEmpty(t require.TestingT, m *Manager) {
	require.Empty(t, m.queues)
	require.Empty(t, m.enqueues)
	require.Empty(t, m.pinners)
}
