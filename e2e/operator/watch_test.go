package operator_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// A terminal is an interactive bash, under a tmux server of its own.
type terminal struct {
	t      *testing.T
	sh     rig.Shell
	socket string
}

func newTerminal(t *testing.T, m *rig.Mount) terminal {
	t.Helper()
	term := terminal{t, m.In("/"), filepath.Join(rig.TempDir(t), "tmux")}
	term.tmux("new-session", "-d", "-x", "80", "-y", "12", "PS1='ready> ' exec bash --norc")
	term.await(`ready>`)
	return term
}

func (term terminal) tmux(args ...string) string {
	return term.sh.Run(append([]string{"tmux", "-f", "/dev/null", "-S", term.socket}, args...)...).OK()
}

func (term terminal) send(keys ...string) { term.tmux(append([]string{"send-keys"}, keys...)...) }

func (term terminal) await(pattern string) {
	term.t.Helper()
	screen, want := "", regexp.MustCompile(pattern)
	defer func() {
		if !want.MatchString(screen) {
			term.t.Log("the screen:\n" + screen)
		}
	}()
	rig.Eventually(term.t, pattern, func() bool {
		screen = term.tmux("capture-pane", "-p")
		return want.MatchString(screen)
	})
}

// watch starts the live view, from a script that says whether it left the
// terminal's modes as they were.
func (term terminal) watch() {
	term.send(`clear; m=$(stty -g); dsfs locks -w --interval 0.1; echo status $? $([ $m = $(stty -g) ] && echo same)`, "Enter")
	term.await(`q quits`)
}

func (term terminal) awaitRestored(pattern string) {
	term.t.Helper()
	term.await(pattern)
	assert.Equal(term.t, "0 1 1\n", term.tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"))
}

func TestWatchFollowsTheTableAndFits(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	term := newTerminal(t, m)
	term.watch()
	term.await(`0 waiters, 0 holds`)

	name := strings.Repeat("帳", 80)
	holder := m.Hold(rig.OLD, name)
	first := m.Queue("cat", name)
	for range 19 {
		m.Queue("cat", name)
	}
	view := `^\S+  20 waiters, 1 hold .*\nTIME .*\n\S+ +WAIT .* %d .*\n(\S+ +WAIT .*\n){%d}\S+ +OWN .*\n... and %d more\n$`
	term.await(fmt.Sprintf(view, first.PID, 7, 12))
	term.tmux("resize-window", "-x", "60", "-y", "7")
	term.await(fmt.Sprintf(view, first.PID, 2, 17))

	holder.Release()
	term.await(`0 waiters, 0 holds.*\nTIME .*\n+$`)
}

func TestWatchRestoresTheTerminal(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	term := newTerminal(t, m)
	for _, key := range []string{"q", "C-c"} {
		term.watch()
		term.send(key)
		term.awaitRestored(`status 0 same`)
	}

	term.watch()
	term.sh.Sh(`kill $(cat /proc/$1/task/$1/children)`, strings.TrimSpace(term.tmux("display", "-p", "#{pane_pid}"))).OK()
	term.awaitRestored(`status 0 same`)

	term.watch()
	term.send("C-z")
	term.awaitRestored(`Stopped`)
	term.send("fg", "Enter")
	term.await(`q quits`)
	term.send("q")
	term.awaitRestored(`ready> *\n*$`)

	term.watch()
	m.KillDaemon()
	term.awaitRestored(`(?s)dsfs locks: .*status 1 same`)
}

func TestWatchIntoAPipe(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	lines := m.Start("dsfs", "locks", "--watch", "--json", "--interval", "50ms")
	lines.AwaitOutput("[]\n")
	m.Hold(rig.OLD, "f")
	lines.AwaitOutput(`"rname":"f"`)

	// It ends when its reader does.
	text := m.Run("sh", "-c", "dsfs locks --watch --interval 50ms | head -n 5").OK()
	assert.Regexp(t, `^TOKEN .*\n.* OWN .*\n\nTOKEN .*\n.* OWN .*\n$`, text)
}
