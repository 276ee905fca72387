package proc

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// UsesBeneath returns a process's working directory, and one file that it has
// open or mapped, if they are in dir or below it and on the device dev.
func UsesBeneath(pid int, dev uint64, dir string) (cwd, file string) {
	prefix := strings.TrimSuffix(dir, "/") + "/"
	follow := func(link string) string {
		target, _ := os.Readlink(path(pid, link)) // what cannot be read is not beneath
		if strings.HasPrefix(target+"/", prefix) {
			if _, on := statOn(dev, path(pid, link)); on {
				return target
			}
		}
		return ""
	}
	cwd = follow("cwd")
	for _, fd := range numbered(path(pid, "fd"), 0) {
		file = follow("fd/" + strconv.Itoa(fd))
		if file != "" {
			return cwd, file
		}
	}
	maps, _ := os.ReadFile(path(pid, "maps")) // likewise
	device := fmt.Sprintf(" %02x:%02x ", unix.Major(dev), unix.Minor(dev))
	for line := range strings.Lines(string(maps)) {
		if head, rest, found := strings.Cut(line, " "+prefix); found && strings.Contains(head, device) {
			return cwd, prefix + strings.TrimSuffix(rest, "\n")
		}
	}
	return cwd, ""
}
