package jobs_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/proc"
)

// noMark starts a command under hard limits that leave no room for a mark.
var noMark = []string{"prlimit", "--locks=100:100", "--rss=1000000000:1000000000"}

const (
	member = `echo $$ held; exec sleep 600`
	orphan = `setsid -f sh -c '` + member + `'`
)

// awaitCensus waits until the journal shows that the daemon knows of a process
// or, if it is not an orphan, of any.
func awaitCensus(t *testing.T, m *rig.Mount, pid int, orphaned bool) {
	t.Helper()
	rig.Eventually(t, "the job's census", func() bool {
		lists, _ := filepath.Glob(m.Backing + "/.dsfs/local/txn/*/members")
		return slices.ContainsFunc(lists, func(name string) bool {
			list, _ := os.ReadFile(name)
			return !orphaned || strings.Contains(string(list), ":"+strconv.Itoa(pid)+",")
		})
	})
}

func TestMembersThatLoseTheMarkAreKilled(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		prefix []string
		script string
		orphan bool
	}{
		"su":                  {script: `exec su nobody -s /bin/sh -c "$1"`},
		"orphan of runuser":   {script: `runuser -u nobody -- env -i sh -c "$2"; read -r`, orphan: true},
		"finite limits":       {prefix: noMark, script: `eval "$1"`},
		"orphan under limits": {prefix: noMark, script: `eval "$2"; read -r`, orphan: true},
	} {
		for _, victims := range []string{"wrapper", "wrapper and daemon"} {
			t.Run(name+"/"+victims, func(t *testing.T) {
				m := rig.New(t)
				m.Write("f", "good")
				argv := slices.Concat(c.prefix, job("--dd F:old,keep,restore=f", "echo bad >f; cd /; "+c.script), []string{"-", member, orphan})
				p := held(m.Shell, argv...)
				pid := printedPID(t, p)
				awaitCensus(t, m, pid, c.orphan)
				environ, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
				require.NoError(t, err)
				// A stranger may have all that can be copied from a member.
				stranger := held(m.In("/").Env(strings.FieldsFunc(string(environ), func(r rune) bool { return r == 0 })...),
					slices.Concat(c.prefix, []string{"sh", "-c", member})...)

				if victims == "wrapper" {
					p.Kill()
				} else {
					m.AllowLog("unfinished job")
					p.Signal(unix.SIGSTOP)
					rig.Eventually(t, "the wrapper to stop", func() bool {
						st, err := proc.ReadStat(p.PID)
						return err == nil && st.State == 'T'
					})
					m.KillDaemon()
					p.Kill()
					m.Remount()
				}
				assert.Equal(t, "good", m.Read("f"))
				assert.False(t, rig.Alive(pid))
				assert.True(t, stranger.Running())
			})
		}
	}
}

func TestOrphanIsMarkedThoughFileLocksAreLimited(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	p := m.Start(slices.Concat([]string{"prlimit", "--locks=100:100"},
		job("--old f", `setsid -f sh -c "echo \$\$ held; kill -9 $PPID; exec sleep 600"; read -r`))...)
	p.AwaitOutput("held")
	p.Wait().Exits(137)
	m.AwaitIdle()
	assert.False(t, rig.Alive(printedPID(t, p)))
}

// A shell that becomes dsfs run hands it its children, as bash does for 2> >(tee log).
func TestChildrenFromBeforeTheJobAreSpared(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`dsfs run --dd F:new=f -- sh -c 'exit 4' 2> >(cat)`).Exits(4)
	for name, end := range map[string]func(*rig.Process){
		"failure": func(p *rig.Process) { p.Proceed(); p.Wait().Exits(4, "f was deleted") },
		"kill":    func(p *rig.Process) { p.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			m := m.For(t)
			script := `setsid -f sh -c '` + member + `' >&2; read -r; exit 4`
			p := held(m.In("/"), slices.Concat([]string{"bash", "-c", `sleep 600 & echo $!; exec "$@"`, "-"}, job("--dd F:new="+m.Path("f"), script))...)
			orphaned, err := strconv.Atoi(strings.Fields(p.Stderr())[0])
			require.NoError(t, err)
			awaitCensus(t, m, orphaned, true)
			end(p)
			m.AwaitIdle()
			assert.False(t, rig.Alive(orphaned))
			assert.True(t, rig.Alive(printedPID(t, p)))
		})
	}
}
