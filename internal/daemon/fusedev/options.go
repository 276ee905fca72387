package fusedev

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

type flag struct{ set, clear uintptr }

var flags = map[string]flag{
	"ro": {set: unix.MS_RDONLY}, "rw": {clear: unix.MS_RDONLY},
	"nosuid": {set: unix.MS_NOSUID}, "suid": {clear: unix.MS_NOSUID},
	"nodev": {set: unix.MS_NODEV}, "dev": {clear: unix.MS_NODEV},
	"noexec": {set: unix.MS_NOEXEC}, "exec": {clear: unix.MS_NOEXEC},
	"nosymfollow": {set: unix.MS_NOSYMFOLLOW}, "symfollow": {clear: unix.MS_NOSYMFOLLOW},
	"sync": {set: unix.MS_SYNCHRONOUS}, "async": {clear: unix.MS_SYNCHRONOUS}, "dirsync": {set: unix.MS_DIRSYNC},
	"noatime": {set: unix.MS_NOATIME, clear: unix.MS_STRICTATIME}, "atime": {clear: unix.MS_NOATIME},
	"relatime": {clear: unix.MS_NOATIME | unix.MS_STRICTATIME}, "norelatime": {},
	"strictatime": {set: unix.MS_STRICTATIME, clear: unix.MS_NOATIME}, "nostrictatime": {clear: unix.MS_STRICTATIME},
	"nodiratime": {set: unix.MS_NODIRATIME}, "diratime": {clear: unix.MS_NODIRATIME},
	"lazytime": {set: unix.MS_LAZYTIME}, "nolazytime": {clear: unix.MS_LAZYTIME},
	"silent": {set: unix.MS_SILENT}, "loud": {clear: unix.MS_SILENT},
}

// inertFlags change nothing on a FUSE mount, whose times are the backing
// filesystem's. Debian 12's fusermount3 rejects them, so it is not given them.
const inertFlags = unix.MS_STRICTATIME | unix.MS_NODIRATIME | unix.MS_LAZYTIME | unix.MS_SILENT

// labelOptions are SELinux's.
var labelOptions = []string{"context", "fscontext", "defcontext", "rootcontext"}

// Flags are the options of mount(8) that any filesystem has.
type Flags struct {
	bits uintptr
	// labels are SELinux's options, quoted for the kernel.
	labels []string
}

// ParseFlags reads comma-separated lists of options. As on any FUSE mount,
// nosuid and nodev are the defaults.
func ParseFlags(lists []string) (Flags, error) {
	parsed := Flags{bits: unix.MS_NOSUID | unix.MS_NODEV}
	options, err := SplitOptions(strings.Join(lists, ","))
	for _, option := range options {
		name, label, _ := strings.Cut(option, "=")
		if f, ok := flags[option]; ok {
			parsed.bits = parsed.bits&^f.clear | f.set
		} else if slices.Contains(labelOptions, name) && label != "" {
			parsed.labels = append(parsed.labels, name+`="`+label+`"`)
		} else {
			return parsed, fmt.Errorf("unknown mount option %q; use ro, rw, [no]suid, [no]dev, [no]exec, [no]symfollow, [a]sync, dirsync, "+
				"[no]atime, [no]diratime, [no]relatime, [no]strictatime, [no]lazytime, or [fs|def|root]context=LABEL", option)
		}
	}
	return parsed, err
}

// helperOptions returns the flags by the names that fusermount3 takes.
func (f Flags) helperOptions() (names []string) {
	for name, known := range flags {
		if known.set&f.bits&^inertFlags != 0 {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// SplitOptions cuts a list at its commas as mount(8) does: not within double
// quotes, which it removes.
func SplitOptions(list string) ([]string, error) {
	parts := strings.Split(list, `"`)
	if len(parts)%2 == 0 {
		return nil, errors.New("a double quote in the options is not closed")
	}
	options := []string{""}
	for i, part := range parts {
		pieces := []string{part}
		if i%2 == 0 {
			pieces = strings.Split(part, ",")
		}
		options[len(options)-1] += pieces[0]
		options = append(options, pieces[1:]...)
	}
	return slices.DeleteFunc(options, func(option string) bool { return option == "" }), nil
}

// QuoteOption makes an option safe to put in a list.
func QuoteOption(option string) string {
	if name, value, _ := strings.Cut(option, "="); strings.Contains(value, ",") {
		return name + `="` + value + `"`
	}
	return option
}
