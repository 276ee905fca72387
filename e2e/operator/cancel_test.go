package operator_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestCancelEndsOnlyThatWait(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "data")
	reader := m.Hold(rig.SHR, "f")
	writer := m.QueueSh("echo lost >f")
	behind := m.Queue("cat", "f")
	assert.Empty(t, m.Run("dsfs", "cancel", m.AwaitWaiting(writer).Token).OK())
	writer.Wait().Exits(1, "Operation canceled")
	assert.Equal(t, "data", behind.Wait().OK())
	reader.Release()
}

func TestCancelExplainsEachRefusal(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	holder := m.Hold(rig.OLD, "f")
	alice := m.As(rig.Alice)
	waiter := alice.Start("cat", "f")
	token := m.AwaitWaiting(waiter).Token

	m.Run("dsfs", "cancel", "999999").Exits(1, "no enqueue", "dsfs locks")
	m.Run("dsfs", "cancel", m.AwaitHolders("f", 1)[0].Token).Exits(1, "is a hold", fmt.Sprint("kill ", holder.PID))
	m.As(rig.Bob).Run("dsfs", "cancel", token).Exits(1, "another user's", "root")
	for _, malformed := range []string{"", token + " x", "x\ncancel " + token} {
		m.Run("dsfs", "cancel", malformed).Exits(1, "is not a token")
	}
	assert.Less(t, len(m.Run("dsfs", "cancel", strings.Repeat("7", 100_000)).Exits(1, "token").Stderr), 300)
	m.AwaitWaiters("f", 1)

	// One refusal does not spare the other tokens.
	alice.Run("dsfs", "cancel", "999999", token).Exits(1, "999999")
	waiter.Wait().Exits(1, "Operation canceled")
}
