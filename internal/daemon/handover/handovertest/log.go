package handovertest

import (
	"io"
	"log/slog"
	"sync"
	"testing"
)

// Log returns a logger that writes to the test's output until the test ends. The goroutines
// of a daemon that only plays dead may log after that, which the testing package forbids.
func Log(tb testing.TB) *slog.Logger {
	tb.Helper()
	out := &output{to: tb.Output()}
	tb.Cleanup(func() {
		out.mu.Lock()
		defer out.mu.Unlock()
		out.to = io.Discard
	})
	return slog.New(slog.NewTextHandler(out, nil))
}

type output struct {
	mu sync.Mutex
	to io.Writer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.to.Write(p)
}
