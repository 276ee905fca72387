package daemon

import (
	"os"
	"runtime"
	"strconv"
	"time"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/proc"
)

// status returns the lines of .ctl/status.
func (d *daemon) status() [][2]string {
	var self proc.Stat
	if proc.Usable() {
		self, _ = proc.ReadStat(os.Getpid()) // at worst no one can tell that the pid is this daemon's
	}
	lines := [][2]string{
		{"version", cli.Version},
		{"pid", strconv.Itoa(os.Getpid())},
		{"pid_start", strconv.FormatUint(self.Start, 10)},
		{"system", d.System},
		{"backing", d.Backing},
		{"mountpoint", d.Mountpoint},
		{"passthrough", d.server.Passthrough()},
		{"uptime", time.Since(d.started).Round(time.Second).String()},
		{"goroutines", strconv.Itoa(runtime.NumGoroutine())},
		{"descriptors", strconv.Itoa(proc.CountDescriptors(os.Getpid()))},
	}
	lines = append(lines, d.takeoverStatus()...)
	lines = append(lines, d.rules.Settings().Status()...)
	lines = append(lines, d.versions.Status()...)
	if d.member != nil {
		lines = append(lines, d.member.Status()...)
	}
	return lines
}
