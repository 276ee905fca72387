package batch

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// withGroup mounts a dsfs that has a group g, with a generation for each of contents.
func withGroup(t *testing.T, limit int, contents ...string) *rig.Mount {
	t.Helper()
	m := rig.New(t)
	m.Run("dsfs", "alloc", "g", "--gdg", "--limit", fmt.Sprint(limit)).OK()
	for _, text := range contents {
		add(m, text)
	}
	return m
}

func add(m *rig.Mount, text string) {
	m.Run(job("printf "+text+` >"$DD_OUT"`, "--dd", "OUT:new=g(+1)")...).OK()
}

func generation(m *rig.Mount, relative int) string {
	return m.Run(job(`cat "$DD_IN"`, "--dd", fmt.Sprintf("IN:shr=g(%d)", relative))...).OK()
}

func TestGenerationsRollInAndOff(t *testing.T) {
	t.Parallel()
	m := withGroup(t, 2, "a", "b", "c")
	assert.Equal(t, []string{"G0002V00", "G0003V00"}, list(t, m.Path("g")))
	assert.Equal(t, "c", generation(m, 0))
	assert.Equal(t, "b", generation(m, -1))

	m.Run(job(`printf d >"$DD_A"; printf e >"$DD_B"`, "--dd", "B:new=g(+2)", "--dd", "A:mod=g(+1)")...).OK()
	assert.Equal(t, "de", m.Sh("cat g/*").OK())
}

func TestOnlyANormalEndRollsIn(t *testing.T) {
	t.Parallel()
	m := withGroup(t, 1, "a")
	m.AllowLog("unfinished job")
	m.Run(job("exit 1", "--dd", "OUT:new=g(+1)")...).Exits(1)
	m.Run(job("exit 1", "--dd", "OUT:new,keep,keep=g(+1)")...).Exits(1)
	m.Run(job(":", "--dd", "OUT:new,delete=g(+1)")...).OK()

	p := m.HoldJob("--dd", "OUT:new=g(+1)")
	assert.Equal(t, "a", generation(m, 0), "while the job runs")
	m.KillDaemon()
	p.Wait()
	m.Remount()
	assert.Equal(t, []string{"G0001V00", "G0002V00.failed"}, list(t, m.Path("g")))
	assert.Equal(t, "a", generation(m, 0))
}

func TestRollOffSparesAHeldGeneration(t *testing.T) {
	t.Parallel()
	for name, hold := range map[string]func(*rig.Mount) *rig.Process{
		"open":  func(m *rig.Mount) *rig.Process { return m.Hold(rig.SHR, "g/G0001V00") },
		"DD":    func(m *rig.Mount) *rig.Process { return m.HoldJob("--dd", "IN:shr=g(0)") },
		"--shr": func(m *rig.Mount) *rig.Process { return m.HoldJob("--shr", "g(0)") },
		"--old": func(m *rig.Mount) *rig.Process { return m.HoldJob("--old", "g(0)") },
	} {
		t.Run(name, func(t *testing.T) {
			m := withGroup(t, 1, "a")
			holder := hold(m)
			add(m, "b")
			add(m, "c")
			assert.Equal(t, []string{"G0001V00", "G0003V00"}, list(t, m.Path("g")))
			m.Run(job(":", "--dd", "IN:shr=g(-1)")...).Exits(125, "does not exist")
			holder.Release()
			add(m, "d")
			assert.Equal(t, []string{"G0004V00"}, list(t, m.Path("g")))
		})
	}
}

func TestJobsThatAddGenerationsTakeTurns(t *testing.T) {
	t.Parallel()
	const jobs = 12
	m := withGroup(t, 3, "1")
	first := m.HoldJob("--dd", "OUT:new=g(+1)")
	var queued []*rig.Process
	for range jobs {
		queued = append(queued, m.Queue(job(`echo $(($(cat "$DD_IN") + 1)) >"$DD_OUT"; echo "$DD_OUT"`,
			"--dd", "IN:shr=g(0)", "--dd", "OUT:new=g(+1)")...))
	}
	first.Kill()
	for i, p := range queued {
		assert.Equal(t, m.Path(fmt.Sprintf("g/G%04dV00\n", i+2)), p.Wait().OK())
	}
	assert.Equal(t, fmt.Sprintln(jobs+1), generation(m, 0), "each job read what the last one wrote")
	assert.Len(t, list(t, m.Path("g")), 3)
}

func TestGenerationsAreFixedAtTheGrant(t *testing.T) {
	t.Parallel()
	m := withGroup(t, 5, "a")
	m.Write("gate", "")
	gate := m.HoldJob("--old", "gate")
	waiter := m.Queue(job(`cat "$DD_IN"`, "--shr", "gate", "--dd", "IN:shr=g(0)")...)
	add(m, "b")

	// What (0) has come to mean is busy, so the job waits again, holding nothing.
	writer := m.Hold(rig.OLD, "g/G0002V00")
	gate.Release()
	m.AwaitWaiters("g/G0002V00", 1)
	m.AwaitHolders("gate", 0)
	writer.Release()
	assert.Equal(t, "b", waiter.Wait().OK())
}

func TestStepsKeepTheirJobsGenerations(t *testing.T) {
	t.Parallel()
	m := withGroup(t, 1, "a")
	reader := m.Start(job(`echo held; read -r _ || :; dsfs run --dd 'IN:shr=g(0)' -- sh -c 'cat "$DD_IN"'`, "--shr", "g(0)")...)
	reader.AwaitOutput("held")
	add(m, "b")
	reader.Release()
	assert.Equal(t, "held\na", reader.Stdout())

	out := m.Run(job(`dsfs run --dd 'OUT:new=g(+1)' -- sh -c 'printf c >"$DD_OUT"'
		dsfs run --dd 'A:shr=g(0)' --dd 'B:shr=g(+1)' -- sh -c 'cat "$DD_A" "$DD_B"'`, "--shr", "g(0)", "--old", "g(+1)")...).OK()
	assert.Equal(t, "bc", out)
	assert.Equal(t, []string{"G0003V00"}, list(t, m.Path("g")))

	m.Run(job(`dsfs run --dd 'OUT:new=g(+1)' -- true`, "--old", ".")...).OK()
	assert.Equal(t, []string{"G0004V00"}, list(t, m.Path("g")), "inside a hold on a directory")
}

func TestAJobsFirstUseOfAGroupFixesItsGenerations(t *testing.T) {
	t.Parallel()
	m := withGroup(t, 9, "a")
	const functions = `
		add() { dsfs run --dd "O:$1" $3 -- sh -c "printf $2"' >$DD_O'; }
		show() { dsfs run --dd "I:shr=g($1)" -- sh -c 'cat $DD_I; echo'; }
		`
	assert.Equal(t, "a\nbB\nc\ncbBa\nd\n", m.Run(job(functions+`
		add 'new=g(+1)' b; add 'mod=g(+1)' B; add 'new=g(+2)' c '--shr g(0)'
		show 0; show +1; show +2; show '*'
		add 'new=g(+1)' d; show +1`)...).OK())
	assert.Equal(t, []string{"G0001V00", "G0002V00", "G0003V00", "G0004V00"}, list(t, m.Path("g")))

	// A generation that is made from (0) must not pass over a newer one.
	m.Run(job(functions+`add 'new=g(+1)' e '--shr g(0)'; add 'new=g(+1)' f '--shr g(0)'`)...).Exits(125, "g/G0005V00 has rolled in", "create (+2)")
	slow := m.Start(job(functions + `show 0; read -r _; add 'new=g(+1)' h '--shr g(0)'`)...)
	slow.AwaitOutput("e")
	add(m, "g")
	slow.Proceed()
	slow.Wait().Exits(125, "g/G0006V00 has rolled in", "take turns")
	assert.Equal(t, "g", generation(m, 0))
}

func TestARestartMakesNoGenerationFromAStaleOne(t *testing.T) {
	t.Parallel()
	n := night{withGroup(t, 9, "a"), `step A 'cat $DD_I >$DD_O; printf + >>$DD_O' --dd 'I:shr=g(0)' --dd 'O:new=g(+1)'`, nil}
	n.fail("A")
	add(n.Mount, "b")
	n.Run(n.argv("--restart")...).Exits(125, "--restart-at")
	n.Run(n.argv("--restart-at", "A")...).OK()
	assert.Equal(t, "b+", generation(n.Mount, 0))
}

func TestRollOffSparesAGenerationThatTheJobsParentHasOpen(t *testing.T) {
	t.Parallel()
	m := withGroup(t, 1, "a")
	assert.Equal(t, "a", m.Sh(`exec 9<g/G0001V00; dsfs run --dd 'OUT:new=g(+1)' -- true; cat g/G0001V00`).OK())
}
