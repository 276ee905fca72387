package takeover_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

func TestHoldsAndEveryKindOfWaiterKeepTheirOrder(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		first := m.StartSh(`{ echo 1; echo held >&2; read -r; echo 2; } >f`)
		first.AwaitOutput("held")
		appender := m.QueueSh(`echo 3 >>f`)
		reader := m.Queue("cat", "f")
		mover := m.Queue("mv", "f", "g") // which waits on its way back from ESTALE
		before := m.Locks()

		m.BothWays()
		after := m.AwaitWaiters("f", 3)
		for _, row := range after {
			assert.True(t, slices.ContainsFunc(before, func(old ctl.Lock) bool { return old.Token == row.Token && old.PID == row.PID }), row)
		}
		first.Proceed()
		for _, p := range []*rig.Process{first, appender, mover} {
			p.Wait().OK()
		}
		assert.Equal(t, "1\n2\n3\n", reader.Wait().OK())
		assert.Equal(t, "1\n2\n3\n", m.Read("g"))
	})
}

func TestAWaiterCanStillBeKilledOrTimeOut(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "")
	holder := m.Hold(rig.OLD, "f")
	killed, patient := m.Queue("cat", "f"), m.Queue("cat", "f")
	killed.Signal(unix.SIGSTOP) // the kernel interrupts a request only once
	killed.Signal(unix.SIGCONT)
	m.BothWays()
	killed.Kill()
	m.AwaitWaiters("f", 1)
	m.Run("dsfs", "set", "--wait-timeout", "10ms").OK()
	assert.NotZero(t, patient.Wait().Status)
	holder.Release()
}

func TestAWaiterOpensTheNameThatItAskedFor(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	rotator := m.StartSh(`exec 9>log; echo held; read -r; mv log old; echo moved; read -r`)
	rotator.AwaitOutput("held")
	writer := m.QueueSh(`echo new >>log`)
	m.Crash()
	rotator.Proceed()
	rotator.AwaitOutput("moved")
	m.Crash()
	rotator.Proceed()
	writer.Wait().OK()
	assert.Equal(t, []string{"new\n", ""}, []string{m.Read("log"), m.Read("old")})
}

func TestWhatCannotBeOpenedAgainStaysOpen(t *testing.T) {
	t.Parallel()
	const script = `
import mmap, os, sys
os.makedirs("d/e"); os.chdir("d/e")
gone = os.open("gone", os.O_RDWR | os.O_CREAT); os.write(gone, b"gone"); os.unlink("gone")
closed = os.open("closed", os.O_WRONLY | os.O_CREAT, 0o444)
with open("mapped", "w+b") as f:
    f.truncate(4); pages = mmap.mmap(f.fileno(), 0)
for n in range(2000): os.symlink("x", f"{n:040}")
listing = os.scandir("."); seen = [next(listing).name]
print("ready", flush=True); sys.stdin.readline()
os.write(closed, b"closed"); os.close(closed); pages[:] = b"page"; pages.close()
seen += [e.name for e in listing]
print(os.pread(gone, 9, 0), open("closed").read(), open("mapped").read(), len(seen), len(set(seen)))`
	for name, options := range map[string]rig.Options{"root": {InPlace: true}, "off": {Flags: []string{"--passthrough", "off"}}, "user": {UID: rig.Nobody}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := options.Mount(t)
			p := m.Start("python3", "-ISc", script)
			p.AwaitOutput("ready")
			m.BothWays()
			reader := m.Queue("cat", "d/e/mapped")
			p.Proceed()
			assert.Equal(t, "ready\nb'gone' closed page 2002 2002\n", p.Wait().OK())
			assert.Equal(t, "page", reader.Wait().OK())
		})
	}
}

func TestSettingsAndRulesGoOn(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--exempt", "*.log", "--exempt", "*.db")
	m.Sh(`dsfs set --on-contention fail && dsfs rule remove exempt '*.db' && dsfs rule add process '*.x'`).OK()
	rules := m.Read(".ctl/rules")
	m.BothWays()
	assert.Equal(t, rules, m.Read(".ctl/rules"))
	status := m.Status()
	assert.Equal(t, []string{"fail", "2", "1"}, []string{status["on_contention"], status["takeovers"], status["upgrades"]})
}

func TestDamagedRulesAndBoundsDoNotStopATakeover(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("cannot be read")
	m.Sh(`dsfs rule add whole '*.csv' && dsfs set --keep-time 3d`).OK()
	rules := m.Read(".ctl/rules")
	m.Sh(`echo nonsense | tee "$1"/.dsfs/rules "$1"/.dsfs/keep`, m.Backing).OK()
	m.BothWays()
	assert.Equal(t, rules, m.Read(".ctl/rules"))
	assert.Equal(t, "36500d", m.Status()["keep_time"])
}
