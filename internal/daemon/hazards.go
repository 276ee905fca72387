package daemon

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
)

// warn tells the log, and whoever is waiting for the mount, of a hazard.
func (d *daemon) warn(text string) {
	d.log.Warn(text)
	if !d.logsToStderr() {
		tell(text)
	}
}

func (d *daemon) logsToStderr() bool { return d.Foreground && d.Log == "" }

// tell writes a line for whoever is waiting for the mount.
func tell(text string) { fmt.Fprintln(os.Stderr, "dsfs mount:", text) }

// warnOfHazards reports what on this host defeats the mount.
func (d *daemon) warnOfHazards() {
	if !proc.Usable() {
		d.warn("/proc is not that of the daemon's pid namespace, so no caller can be identified; mount it afresh")
	}
	for _, name := range []string{"default_request_timeout", "max_request_timeout"} {
		value, _ := os.ReadFile("/proc/sys/fs/fuse/" + name) // absent before Linux 6.15
		if seconds, _ := strconv.Atoi(strings.TrimSpace(string(value))); seconds > 0 {
			d.warn(fmt.Sprintf("the kernel will abort this mount if any call or job waits for more than %d s; "+
				"unmount, run 'sysctl fs.fuse.%s=0', and mount again", seconds, name))
		}
	}
	root, err := d.store.Stat(".")
	if err != nil || d.Backing != d.Mountpoint || !proc.Usable() {
		return
	}
	for _, line := range abridge(d.bypassers(root.Dev)) {
		d.warn("bypassing dsfs: " + line)
	}
}

// bypassers describes the processes that were inside the directory before the
// mount covered it. The kernel leaves them on the bare directory.
func (d *daemon) bypassers(device uint64) (lines []string) {
	for _, pid := range proc.All() {
		st, err := proc.ReadStat(pid)
		if err != nil || pid == os.Getpid() || pid == os.Getppid() {
			continue
		}
		who := fmt.Sprintf("pid %d (%s)", pid, ctl.Escape(proc.CommandLine(st.ID)))
		switch cwd, file := proc.UsesBeneath(pid, device, d.Mountpoint); {
		case file != "":
			lines = append(lines, fmt.Sprintf("%s already has %s open, with no enqueue; let it finish, or restart it", who, ctl.Quote(file)))
		case cwd != "":
			lines = append(lines, fmt.Sprintf("%s has its working directory in %s, so its relative paths take no enqueue; have it cd there again by the full path", who, ctl.Quote(cwd)))
		}
	}
	return lines
}

// abridge shortens a list of processes to what a message can hold.
func abridge(lines []string) []string {
	const most = 20
	if len(lines) > most {
		return append(lines[:most], fmt.Sprintf("and %d more", len(lines)-most))
	}
	return lines
}
