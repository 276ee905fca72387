package jobs_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestShellExample(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	script := rig.Source("examples/enqueue/in-turn.sh")
	first := held(m.Shell, script, "backup", "sh", "-c", "echo held; cat")
	second := m.Queue(script, "backup", "sh", "-c", "exit 4")
	m.Run(script, "report", "true").OK()
	m.Run(dsfs("enq --test CRON backup")...).Exits(75)
	first.Release()
	second.Wait().Exits(4)
}

func TestJavaExample(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Hold(rig.OLD, ".ctl/enq/step/TICKETS/next") // another process, so another step
	out := m.Within(2*time.Minute).Run("java", "-XX:TieredStopAtLevel=1", rig.Source("examples/enqueue/Tickets.java")).OK()
	assert.Equal(t, "issued 200 tickets\n", out)
}

func TestGoExample(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	program := rig.TempDir(t) + "/enqueue"
	m.In(rig.Source(".")).Within(2*time.Minute).Run("go", "build", "-buildvcs=false", "-o", program, "./examples/enqueue").OK()
	const rates = ".ctl/enq/system/PAYROLL/rates%2Feu"
	writer := m.Hold(rig.OLD, rates)
	m.Run(program).Exits(1, "try later")
	writer.Release()

	reader, p := m.Hold(rig.SHR, rates), m.Queue(program)
	token := m.AwaitHolders("rates/eu", 2)[1].Token
	reader.Release()
	assert.Equal(t, "shared, with token "+token+"\nexclusive\n", p.Wait().OK())
}
