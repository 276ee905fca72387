package atomic_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// Once 'dsfs run' is dead, parent links no longer lead from the script to it, and the
// script runs on until the daemon has found it.
func TestWhatAScriptDoesAfterItsJobIsKilledIsUndoneToo(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`for i in {0..19}; do echo old >f$i; done`).OK()
	const orphans = `kill -9 $PPID; for i in {0..19}; do (echo new >f$i; : >g$i) & done; wait`
	for range 3 {
		m.Run(atomically(orphans)...).Exits(137)
		m.AwaitIdle()
		m.Run(atomically(`dsfs run --atomic -- bash -c '` + orphans + `' | cat`)...).OK()
	}
	assert.Equal(t, "20\nold\n", m.Sh(`ls | wc -l; sort -u *`).OK())
}

func TestAJobThatSucceedsCommitsNoHalfOfAStep(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Run(atomically(`echo job >f; dsfs run --atomic -- sh -c 'echo half >>f; kill -9 $PPID; sleep 60' || true`)...).OK()
	assert.Equal(t, "job\n", m.Read("f"))
	m.Run(atomically(`read -r < <(dsfs run --atomic --name LATE -- sh -c 'echo half >>f; echo; sleep 60')`)...).
		Exits(0, "step LATE had not ended")
	assert.Equal(t, "job\n", m.Read("f"))
}
