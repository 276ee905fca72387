package jobs_test

import (
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// obtain takes a named enqueue, given as SCOPE/QNAME/RNAME, and reads its token.
func obtain(t *testing.T, m *rig.Mount, name string, flags int) (enqueue *os.File, token string) {
	t.Helper()
	enqueue, err := os.OpenFile(m.Ctl.Control("enq/"+name), flags, 0)
	require.NoError(t, err)
	t.Cleanup(func() { enqueue.Close() })
	text, err := io.ReadAll(enqueue)
	require.NoError(t, err)
	return enqueue, strings.TrimSpace(string(text))
}

// try asks for a named enqueue without waiting, and releases it.
func try(m *rig.Mount, name string, flags int) error {
	enqueue, err := os.OpenFile(m.Ctl.Control("enq/"+name), flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	return enqueue.Close()
}

func TestNamedEnqueueThroughItsFile(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		shared, token := obtain(t, m, "system/PAY/a%2Fb%25", os.O_RDONLY)
		row := m.AwaitHolders("a/b%", 1)[0]
		assert.Equal(t, []string{token, "system", "PAY", rig.SHR}, []string{row.Token, row.Scope, row.QName, row.Mode})
		require.NoError(t, try(m, "system/PAY/a%2fb%25", os.O_RDONLY))
		require.ErrorIs(t, try(m, "system/PAY/a%2fb%25", os.O_WRONLY), unix.EAGAIN)
		for _, other := range []string{"system/PAY/a", "system/pay/a%2Fb%25", "systems/PAY/a%2Fb%25", "step/PAY/a%2Fb%25"} {
			require.NoError(t, try(m, other, os.O_WRONLY), other)
		}

		// A holder's own child would move ahead of the writer, so the holder is another process.
		holder := m.Hold(rig.SHR, ".ctl/enq/system/PAY/a%2Fb%25")
		require.NoError(t, shared.Close())
		m.AwaitHolders("a/b%", 1)
		writer := m.Queue(dsfs("enq PAY a/b% -- sh -c", "echo held; cat")...)
		reader := m.Queue("cat", ".ctl/enq/system/PAY/a%2Fb%25")
		readerToken := m.AwaitWaiting(reader).Token
		holder.Release()
		writer.AwaitOutput("held")
		m.AwaitWaiting(reader)
		writer.Release()
		assert.Equal(t, readerToken+"\n", reader.Wait().OK())
	})
}

func TestScopes(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	obtain(t, m, "step/Q/r", os.O_RDWR)
	require.ErrorIs(t, try(m, "step/Q/r", os.O_RDONLY), unix.EAGAIN)
	m.Sh(`: >.ctl/enq/step/Q/r`).OK()

	obtain(t, m, "sysplex/Q/r", os.O_RDWR)
	require.ErrorIs(t, try(m, "systems/Q/r", os.O_RDONLY), unix.EAGAIN)
	for scope, status := range map[string]int{"step": 0, "system": 0, "systems": 75, "sysplex": 75} {
		m.Run(dsfs("enq --nowait --scope " + scope + " Q r -- true")...).Exits(status)
	}
}

func TestEnqTestsWithoutHolding(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Run(dsfs("enq --test PAY rates")...).OK()
	holder := held(m.Shell, dsfs("enq --shared PAY rates -- sh -c", "echo held; cat")...)
	m.Run(dsfs("enq --test --shared PAY rates")...).OK()
	for _, refused := range []string{"--test PAY rates", "--nowait PAY rates -- true", "--timeout 0.05 PAY rates -- true"} {
		m.Run(dsfs("enq "+refused)...).Exits(75, "rates", strconv.Itoa(holder.PID))
	}
	assert.Len(t, m.Locks(), 1)
}

func TestLongestNames(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	for _, rname := range []string{strings.Repeat("r", 255), strings.Repeat("/", 255)} {
		obtain(t, m, "system/EIGHTCHR/"+strings.ReplaceAll(rname, "/", "%2F"), os.O_RDWR)
		m.Run(dsfs("enq --test EIGHTCHR", rname)...).Exits(75)
	}
}

func TestSYSDSNIsTheDataset(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("d/f", "data")
	enqueue, _ := obtain(t, m, "system/SYSDSN/d%2Ff", os.O_RDWR)
	reader := m.Queue("cat", "d/f")
	require.NoError(t, enqueue.Close())
	reader.Wait().OK()
	assert.Equal(t, "data", m.Run(dsfs("enq SYSDSN d/f -- cat d/f")...).OK())
}

func TestChange(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	_, token := obtain(t, m, "system/Q/r", os.O_RDONLY)
	other := m.Hold(rig.SHR, ".ctl/enq/system/Q/r")
	writer := m.QueueSh(`: >.ctl/enq/system/Q/r`)
	upgrade := rig.Go(t, func() error { return m.Ctl.Command("change " + token + " old") })
	m.AwaitWaiters("r", 2)
	// One command that waits does not hold up another.
	command(m.Shell, "cancel 999999").Exits(1)
	other.Release()
	require.NoError(t, upgrade(), "it goes ahead of the writer")
	row := m.AwaitHolders("r", 1)[0]
	assert.Equal(t, []string{token, rig.OLD}, []string{row.Token, row.Mode})

	writer.Kill()
	reader := m.Queue("cat", ".ctl/enq/system/Q/r")
	require.NoError(t, m.Ctl.Command("change "+token+" shr"))
	reader.Wait().OK()
	assert.Equal(t, rig.SHR, m.AwaitHolders("r", 1)[0].Mode)
}

func TestFileOpenForWritingCannotBeDowngraded(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Hold(rig.OLD, "f")
	require.ErrorIs(t, m.Ctl.Command("change "+m.AwaitHolders("f", 1)[0].Token+" shr"), unix.EINVAL)
	m.Queue("cat", "f")
}

func TestCancelEndsAnyKindOfWait(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "data")
		m.Hold(rig.SHR, "f")
		m.Hold(rig.OLD, ".ctl/enq/system/Q/r")
		for script, status := range map[string]int{`: >f`: 1, `exec rm f`: 1, `exec mv f g`: 1, `: <.ctl/enq/system/Q/r`: 1, `exec dsfs run --old f -- rm f`: 125} {
			waiter := m.QueueSh(script)
			require.NoError(t, m.Ctl.Command("cancel "+m.AwaitWaiting(waiter).Token))
			waiter.Wait().Exits(status, "cancel")
		}
		require.Error(t, m.Ctl.Command("cancel "+m.AwaitHolders("f", 1)[0].Token), "a hold cannot be cancelled")
		assert.Len(t, m.Locks(), 2)
		assert.Equal(t, "data", m.Read("f"))
	})
}
