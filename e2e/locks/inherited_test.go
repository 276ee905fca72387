package locks_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

// As when cron appends a program's output to the log that its threads write.
func TestThreadsExcludeEachOtherOnTheirInheritedOutput(t *testing.T) {
	t.Parallel()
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

// A thread's hold is granted before its descriptor exists, and outlasts it.
func TestBusyThreadsStayInsideTheirInheritedHold(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	for _, redirection := range []string{`9>>f`, `>>f`} {
		m.Sh(`exec `+redirection+`; "$@"; :`, python(`import threading
def work():
    for _ in range(300):
        os.close(os.open("f", os.O_WRONLY))
for _ in range(4):
    threading.Thread(target=work).start()`)...).OK()
	}
}

func TestInheritedHoldsNest(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	for _, script := range []string{
		`exec >>f; sh -c 'exec >>f; echo inner >>f'; :`,
		`exec 9>>f; bash -c '{ sh -c "echo inner >>f"; :; } 9>>f'; :`,
		`exec 9>>f; sh -c 'exec 9<f; echo inner >>f'; :`,
		`exec 9>>f; sh -c 'exec 9>>f; sh -c "exec 9>>f; echo inner >>f"; :'; :`,
	} {
		m.Write("f", "")
		m.Sh(script).OK()
		assert.Equal(t, "inner\n", m.Read("f"), script)
	}
}

// The shell opened the inner hold, but the descriptor that it has is the outer's.
func TestProcessWaitsForAnInnerHoldThatItGaveAway(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	p := m.StartSh(`exec 9>>f 3<&0
		bash -c 'exec 8>>f; { read -r <&3; echo first >&8; } & exec 8>&-; echo second >>f'; :`)
	m.Await("a wait", func(rows []ctl.Lock) bool { return len(rows) == 3 && rows[2].State == ctl.StateWait })
	p.Proceed()
	p.Wait().OK()
	assert.Equal(t, "first\nsecond\n", m.Read("f"))
}

// A search of /proc for each of these holds would outlast the rig's patience.
func TestTableNamesTheHeirOfManyHolds(t *testing.T) {
	const holds = 5000
	m := rig.New(t)
	opener := m.Start(python(`import resource, time
resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
for i in range(int(sys.argv[1])):
    os.open(str(i), os.O_CREAT|os.O_WRONLY)
heir = os.fork()
if heir:
    print(heir)
else:
    os.closerange(0, 3)
    time.sleep(600)`, strconv.Itoa(holds))...)
	heir := strings.TrimSpace(opener.Wait().OK())
	// On a busy machine the daemon may give one search up.
	m.Await("the heir", func(rows []ctl.Lock) bool { return len(rows) == holds && strconv.Itoa(rows[0].PID) == heir })
}
