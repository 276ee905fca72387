package daemon

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/cli"
	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
	"dsfs/internal/daemon/keeper"
	"dsfs/internal/daemon/vfile"
)

// fakeConn is the record by which package fusedev finds its device.
type fakeConn struct{ FD int }

func (fakeConn) RecordKind() handover.Kind { return "conn" }

func socketPair(t *testing.T) (ours int, theirs *os.File) {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	theirs = os.NewFile(uintptr(pair[1]), "socket")
	t.Cleanup(func() { _ = theirs.Close() })
	return pair[0], theirs
}

// lastingCall is a call on a control file by the daemon's own user.
type lastingCall struct{ slot *handover.Slot }

func (lastingCall) Caller() vfile.Caller            { return vfile.Caller{UID: uint32(os.Geteuid())} }
func (lastingCall) Wait(done <-chan struct{}) error { <-done; return nil }
func (c lastingCall) Slot() *handover.Slot          { return c.slot }
func (lastingCall) Redone() bool                    { return false }

func (c lastingCall) Commit(_ []byte, changes ...handover.Change) { c.slot.Memory().Commit(changes...) }

func readAll(t *testing.T, file vfile.File, call vfile.Call) string {
	t.Helper()
	text := make([]byte, 1000)
	n, err := file.Read(call, text, 0)
	require.NoError(t, err)
	return string(text[:n])
}

func TestASuccessorIsTheSameMount(t *testing.T) {
	dir, log := t.TempDir(), filepath.Join(t.TempDir(), "log")
	first := &daemon{Config: Config{Backing: dir, Mountpoint: dir, System: "here", Log: log, Passthrough: "off", Foreground: true}, point: &mountpoint{path: dir}}
	first.memory, first.started = handovertest.New(t), time.Now().Add(-time.Hour)
	require.NoError(t, first.open(t.Context(), nil))
	require.NoError(t, first.mount())
	first.mounted()
	assert.NotZero(t, first.keeper.PID())
	first.keeper.Dismiss()
	require.NoError(t, first.rules.Set([]string{"on-contention=fail"}))
	device, _ := socketPair(t)
	first.memory.Save(new(handover.Record), fakeConn{device})
	agreed, err := binary.Append(nil, binary.NativeEndian, fuse.InitIn{InHeader: fuse.InHeader{Opcode: fusedev.OpInit}, Major: 7, Minor: 38})
	require.NoError(t, err)
	first.memory.Commit(handover.PutBytes(new(handover.Record), "init", agreed))

	call := lastingCall{first.memory.NewSlot(1)}
	file, err := upgradeTree{first}.Open(call, nil, os.O_RDWR)
	require.NoError(t, err)
	require.NoError(t, file.Write(call, []byte("/bin/true")))
	assert.Contains(t, readAll(t, file, call), "/bin/true cannot take over")
	first.stopChores()
	first.memory.Save(new(handover.Record), failureRecord{"it was refused"})

	memory := handovertest.Successor(t, first.memory)
	slots, err := memory.ResumeSlots([]uint64{1})
	require.NoError(t, err)
	memory.Shared().Program.Store(0) // that descriptor is the first daemon's to close
	next := &daemon{succession: &keeper.Succession{Memory: memory}}
	next.memory = memory
	require.NoError(t, next.takeOver(t.Context(), nil))
	next.tookOver()
	status := fmt.Sprint(next.status())
	for _, want := range []string{"[on_contention fail]", "[takeovers 1]", "[upgrades 0]", "failed upgrade]", "[uptime 1h0m"} {
		assert.Contains(t, status, want)
	}
	call = lastingCall{slots[1]}
	file, err = upgradeTree{next}.Open(call, nil, os.O_RDWR)
	require.NoError(t, err)
	assert.Equal(t, "it was refused", readAll(t, file, call))

	stopped, stop := context.WithCancel(t.Context())
	stop()
	require.NoError(t, next.serve(stopped, func() {}))
	next.closeState()
	first.close()
}

func TestTheLauncherEndsAsTheLastDaemonDid(t *testing.T) {
	t.Chdir("/")
	for want, report := range map[string]func(parent){
		"<nil>":    func(p parent) { p.send(statusMessage, "joining"); p.send(readyMessage, ""); assert.Zero(t, p.end(nil)) },
		"aborted":  func(p parent) { assert.Equal(t, cli.StatusFailed, p.end(errors.New("aborted"))) },
		"has died": func(p parent) { p.send(readyMessage, "") },
	} {
		socket, reports := socketPair(t)
		_, err := reports.Write([]byte{0})
		require.NoError(t, err)
		parent(socket).obey(func() { report(parent(socket)) })
		require.NoError(t, unix.Close(socket))
		assert.Contains(t, fmt.Sprint(attend(reports)), want)
	}
}

func TestAMountInTheBackgroundReturnsTheDaemonsError(t *testing.T) {
	socket, reports := socketPair(t)
	cmd := exec.Command("true")
	require.NoError(t, cmd.Start())
	parent(socket).send(statusMessage, "joining")
	parent(socket).end(errors.New("no room"))
	require.EqualError(t, awaitMount(Config{}, cmd, reports), "no room")
	parent(socket).send(readyMessage, "")
	require.NoError(t, awaitMount(Config{Mountpoint: t.TempDir()}, nil, reports))
	require.ErrorContains(t, Upgrade(t.TempDir()), "not the mount point")
}
