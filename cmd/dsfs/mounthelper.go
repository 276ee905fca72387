package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon"
	"dsfs/internal/daemon/mounthelper"
)

// The exit statuses of mount(8), which passes on its helper's.
const (
	mountMisused = 1
	mountFailed  = 32
)

// isMountHelper reports whether dsfs was run by one of the names that mount(8) looks for.
func isMountHelper(argv0 string) bool {
	name := filepath.Base(argv0)
	return name == "mount.dsfs" || name == "mount."+ctl.FSType
}

// mountHelper does what mount(8) asks, and returns the exit status.
func mountHelper() int {
	flags, _ := daemon.Command(nil).Flags()
	call, err := mounthelper.Parse(os.Args[1:], flags)
	if err != nil {
		fmt.Fprintln(os.Stderr, "mount.dsfs:", err)
		return mountMisused
	}
	argv := call.Command()
	if call.Verbose {
		fmt.Println("mount.dsfs:", ctl.Escape(strings.Join(argv, " ")))
	}
	switch {
	case call.Fake:
		return 0
	case call.Excused():
		fmt.Fprintf(os.Stderr, "mount.dsfs: %s does not exist, so %s is not mounted (nofail)\n", ctl.Quote(call.Backing), ctl.Quote(call.Mountpoint))
		return 0
	case argv[0] != "dsfs":
		fmt.Fprintf(os.Stderr, "mount.dsfs: run %s: %v\n", argv[0], syscall.Exec(argv[0], argv, os.Environ()))
		return mountFailed
	}
	if os.Getenv("PATH") == "" { // mount(8) removes it when a user mounts
		_ = os.Setenv("PATH", "/usr/local/bin:/usr/bin:/bin") // the name is valid
	}
	os.Args = argv // the daemon is this command line, run again
	switch cli.Main(context.Background(), rootCommand(), argv[1:]) {
	case 0:
		return 0
	case cli.StatusUsage:
		return mountMisused
	}
	return mountFailed
}
