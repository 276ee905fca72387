package brief_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"dsfs/internal/common/brief"
)

func TestAwaitEndsEitherWay(t *testing.T) {
	assert.True(t, brief.Await(func() bool { return true }))
	assert.False(t, brief.Await(func() bool { return false }))
}

func TestAMutexExcludesHoweverLongItIsHeld(t *testing.T) {
	var mu brief.Mutex
	var all sync.WaitGroup
	count := 0
	for range 4 {
		all.Go(func() {
			for i := range 1000 {
				mu.Lock()
				before := count
				if i%250 == 0 {
					time.Sleep(time.Millisecond)
				}
				count = before + 1
				mu.Unlock()
			}
		})
	}
	all.Wait()
	assert.Equal(t, 4000, count)
}
