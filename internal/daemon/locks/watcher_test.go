package locks

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"dsfs/enq"
)

func TestTheLastQueueDoesNotKeepThePauseOfACrowd(t *testing.T) {
	const crowd, pause = 64, 64 * time.Hour
	w := watcher{queues: map[enq.Resource]*watchedQueue{}, peak: crowd}
	named := func(i int) enq.Resource { return enq.Resource{RName: fmt.Sprint(i)} }
	for i := range crowd {
		q := &watchedQueue{due: time.Now().Add(pause), timer: time.NewTimer(pause)}
		w.queues[named(i)] = q
	}
	for i := 1; i < crowd; i++ {
		delete(w.queues, named(i))
		w.cutPauses()
	}
	assert.WithinDuration(t, time.Now().Add(pause/crowd), w.queues[named(0)].due, time.Minute)
}
