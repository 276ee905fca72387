// Floor does the least that dsfs run could, in a binary that can also mount. It catches
// the signals that dsfs run relays, holds one file by opening it, and runs a command.
package main

import (
	"os"
	"os/signal"
	"syscall"

	_ "github.com/hanwen/go-fuse/v2/fuse"
	_ "github.com/spf13/pflag"
)

func main() {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	if _, err := syscall.Open(os.Args[1], syscall.O_WRONLY, 0); err != nil {
		panic(err)
	}
	pid, err := syscall.ForkExec(os.Args[2], os.Args[2:], &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	if err == nil {
		_, err = syscall.Wait4(pid, nil, 0, nil)
	}
	if err != nil {
		panic(err)
	}
}
