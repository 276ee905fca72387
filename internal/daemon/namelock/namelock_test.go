package namelock

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func paths(all ...string) func() []string { return func() []string { return all } }

// ask starts a goroutine that takes a lock, and returns once it has that or waits.
func ask(table *Table, access Access, paths func() []string) *atomic.Pointer[Lock] {
	var lock atomic.Pointer[Lock]
	go func() { lock.Store(table.Lock(access, paths)) }()
	synctest.Wait()
	return &lock
}

func TestOnlyAChangeAtOrAboveAPathExcludes(t *testing.T) {
	type claim struct {
		access Access
		path   string
	}
	for _, c := range []struct {
		a, b     claim
		excludes bool
	}{
		{claim{Use, "d/f"}, claim{Use, "d/f"}, false},
		{claim{Change, "d/f"}, claim{Use, "d/f"}, true},
		{claim{Change, "d/f"}, claim{Change, "d/f"}, true},
		{claim{Change, "d"}, claim{Use, "d/e/f"}, true},
		{claim{Change, "d"}, claim{Change, "d/f"}, true},
		{claim{Change, "d/f"}, claim{Use, "d"}, false},
		{claim{Change, "d/f"}, claim{Use, "."}, false},
		{claim{Change, "d/f"}, claim{Change, "d/g"}, false},
		{claim{Change, "d"}, claim{Use, "dd/f"}, false},
	} {
		for _, order := range [][2]claim{{c.a, c.b}, {c.b, c.a}} {
			synctest.Test(t, func(t *testing.T) {
				var table Table
				first := table.Lock(order[0].access, paths(order[0].path))
				second := ask(&table, order[1].access, paths(order[1].path))
				assert.Equal(t, c.excludes, second.Load() == nil, order)
				first.Unlock()
				synctest.Wait()
				second.Load().Unlock()
				assert.Empty(t, table.locks)
			})
		}
	}
}

func TestChangeBehindAStuckUseSoonLetsOthersPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table Table
		stuck := table.Lock(Use, paths("d/slow"))
		rename := ask(&table, Change, paths("d", "e"))
		reader := ask(&table, Use, paths("d/healthy"))
		assert.Nil(t, reader.Load(), "a waiting change goes first")
		assert.Nil(t, table.TryUse(paths("d/healthy")))
		time.Sleep(priority)
		synctest.Wait()
		reader.Load().Unlock()
		assert.Nil(t, rename.Load())
		stuck.Unlock()
		synctest.Wait()
		rename.Load().Unlock()
		assert.Empty(t, table.locks)
	})
}

func TestWaiterLocksThePathAsItIsAfterTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table Table
		path := "d/f"
		rename := table.Lock(Change, paths("d", "e"))
		reader := ask(&table, Use, func() []string { return []string{path} })
		path = "e/f"
		rename.Unlock()
		synctest.Wait()
		remover := ask(&table, Change, paths("e/f"))
		assert.Nil(t, remover.Load())
		reader.Load().Unlock()
		synctest.Wait()
		assert.NotNil(t, remover.Load())
	})
}
