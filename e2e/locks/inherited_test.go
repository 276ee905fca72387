package locks_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// As when cron appends a program's output to the log that its threads write.
func TestThreadsExcludeEachOtherOnTheirInheritedOutput(t *testing.T) {
	m := rig.New(t)
	p := m.StartSh(`exec >>f; "$@"; :`, python(`import threading
first = os.open("f", os.O_WRONLY|os.O_APPEND)
threading.Thread(target=lambda: os.write(os.open("f", os.O_WRONLY|os.O_APPEND), b"second\n")).start()
input()
os.write(first, b"first\n")
os.close(first)`)...)
	m.AwaitWaiters("f", 1)
	p.Proceed()
	p.Wait().OK()
	assert.Equal(t, "first\nsecond\n", m.Read("f"))
}
