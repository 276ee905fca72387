package daemon

import (
	"io"
	"log/slog"
	"sync"

	"dsfs/internal/common/stuck"
)

// maxQueuedLog is how many bytes of the log may wait to be written.
const maxQueuedLog = 1 << 20

// A logQueue writes the log in the background, so that a stuck disk or an unread
// pipe never holds up a request. It drops the lines that it has no room for.
type logQueue struct {
	out io.Writer

	mu      sync.Mutex
	queued  []byte
	dropped int
	// idle is closed when all has been written. It is nil while nothing is queued.
	idle chan struct{}
}

func (q *logQueue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queued) > maxQueuedLog {
		q.dropped++
		return len(line), nil
	}
	q.queued = append(q.queued, line...)
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.drain()
	}
	return len(line), nil
}

func (q *logQueue) drain() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.queued) > 0 {
		lines, dropped := q.queued, q.dropped
		q.queued, q.dropped = nil, 0
		q.mu.Unlock()
		_, _ = q.out.Write(lines) // there is nowhere to report a failure
		if dropped > 0 {
			slog.New(slog.NewTextHandler(q.out, nil)).Warn("the log could not keep up", "lines_dropped", dropped)
		}
		q.mu.Lock()
	}
	close(q.idle)
	q.idle = nil
}

// flush waits for what has been logged to be written, unless the log is stuck.
func (q *logQueue) flush() {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle != nil {
		stuck.Wait(idle, stuck.Patience)
	}
}
