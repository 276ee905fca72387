package proc

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// MakesName reports whether a thread, which is waiting for the LOOKUP of an absolute name,
// is seen to be making that very name with mkdir(2), mknod(2), symlink(2) or link(2).
func MakesName(tid int, name string) bool {
	call, dir := requestingCall(tid), unix.AT_FDCWD
	var source, made string
	switch args := call.args; call.number {
	case sysMkdir, sysMknod:
		made = stringAt(tid, args[0])
	case unix.SYS_MKDIRAT, unix.SYS_MKNODAT:
		dir, made = int(int32(args[0])), stringAt(tid, args[1])
	case sysSymlink:
		made = stringAt(tid, args[1])
	case unix.SYS_SYMLINKAT:
		dir, made = int(int32(args[1])), stringAt(tid, args[2])
	case sysLink:
		source, made = stringAt(tid, args[0]), stringAt(tid, args[1])
	case unix.SYS_LINKAT:
		source, dir, made = stringAt(tid, args[1]), int(int32(args[2])), stringAt(tid, args[3])
	}
	base := filepath.Base(name)
	if made == "" || filepath.Base(made) != base {
		return false
	}
	// The lookup may be of another element that is called the same, as in 'ln a/f b/f'.
	if !slices.Contains(strings.Split(source+"/"+filepath.Dir(filepath.Clean(made)), "/"), base) {
		return true
	}
	if filepath.IsAbs(made) {
		return filepath.Clean(made) == name
	}
	start := path(tid, "cwd")
	if dir != unix.AT_FDCWD {
		start = fdPath(tid, dir)
	}
	start, err := os.Readlink(start)
	return err == nil && filepath.Join(start, made) == name
}

// stringAt returns a path from a thread's memory, or "". It touches no page that the
// kernel has not just read, since another might have to come from the mount.
func stringAt(tid int, address uint64) string {
	const smallestPage = 4096
	var text []byte
	for len(text) < unix.PathMax {
		at := address + uint64(len(text))
		data, ok := (&sleeper{tid: tid}).memory(at, smallestPage-at%smallestPage)
		if !ok {
			break
		}
		data, _, ended := bytes.Cut(data, []byte{0})
		if text = append(text, data...); ended {
			return string(text)
		}
	}
	return ""
}
