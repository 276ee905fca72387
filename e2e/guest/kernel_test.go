//go:build guest

package guest_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// Before Linux 6.6 a sysplex uses the kernel's cache, which must not answer for a lost hold.
func TestReadsAreFencedAfterALostLease(t *testing.T) {
	startServers(t)
	m := rig.New(t, "--etcd", etcdAddress, "--sysplex", "fenced", "--lease", "6")
	m.AllowLog("lease lost", "cannot rejoin")
	m.Write("f", "one\ntwo\n")
	reader := m.StartSh(`exec 9<f; head -c 4 <&9; read -r; head -c 4 <&9`)
	reader.AwaitOutput("one")
	m.Run("systemctl", "kill", "--signal=STOP", "etcd").OK()
	defer m.Run("systemctl", "kill", "--signal=CONT", "etcd")
	m.AwaitLog("lease lost")
	reader.Proceed()
	assert.Equal(t, "one\n", reader.Wait().Exits(1, "Input/output error").Stdout)
}

func TestFullXFSCanBeMountedAgain(t *testing.T) {
	sh, dir := rig.NewShell(t), rig.TempDir(t)
	sh.Sh(`mkfs.xfs -qf -d size=300m /dev/vdc; mount /dev/vdc "$1"`, dir).OK()
	t.Cleanup(func() { require.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	m := rig.Options{Backing: dir}.Mount(t)
	m.Write("f", "data")
	m.Unmount()
	sh.In(dir).Within(slowly).Sh(`for size in 128M 16M 2M 256K 32K 4K; do while fallocate -l $size fill$((++n)); do :; done; done
		while : >fill$((++n)); do :; done; ! mkdir more`).OK()
	m.AllowLog("no space left")
	m.Remount()
	assert.Equal(t, "data", m.Read("f"))
	m.Sh(`rm fill?`).OK()
}

func TestWaiterThatHoldsUpAFreezeIsLogged(t *testing.T) {
	const group = "/sys/fs/cgroup/frozen"
	m := rig.New(t)
	require.NoError(t, os.Mkdir(group, 0o755))
	set := func(file, value string) { require.NoError(t, os.WriteFile(group+"/"+file, []byte(value), 0)) }
	m.Write("f", "data")
	for _, end := range []string{"cancel", "grant"} {
		holder, waiter := m.Hold(rig.OLD, "f"), m.Queue("cat", "f")
		set("cgroup.procs", strconv.Itoa(waiter.PID))
		set("cgroup.freeze", "1")
		assert.Contains(t, m.AwaitLog("thread="+strconv.Itoa(waiter.PID)), "cgroup=/frozen")
		if end == "cancel" {
			m.Run("dsfs", "cancel", m.AwaitWaiting(waiter).Token).OK()
		}
		holder.Release()
		rig.Eventually(t, "the freeze", func() bool {
			events, _ := os.ReadFile(group + "/cgroup.events")
			return strings.Contains(string(events), "frozen 1")
		})
		set("cgroup.freeze", "0")
		assert.Equal(t, end == "grant", waiter.Wait().Stdout == "data")
	}
}
