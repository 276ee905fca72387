package whole

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/internal/common/proc"
)

func TestVerdict(t *testing.T) {
	type event func(*Verdict)
	closes := func(who string, ending proc.Ending) event {
		return func(v *Verdict) { v.Closed(who, who == "opener", ending) }
	}
	exit := func(status int) proc.Ending {
		return proc.Ending{Exiting: true, Status: syscall.WaitStatus(status << 8)}
	}
	running, killed := proc.Ending{}, proc.Ending{Exiting: true, Status: syscall.WaitStatus(syscall.SIGKILL)}
	writes := (*Verdict).Wrote
	errs := func(errno syscall.Errno) event {
		return func(v *Verdict) { v.Erred(fmt.Errorf("write: %w", errno)) }
	}
	const leftOpen = "its writer exited without closing it"
	for name, c := range map[string]struct {
		events        []event
		whole, upload string
	}{
		"closed":                   {[]event{writes, closes("opener", running)}, "", ""},
		"closed by a clean exit":   {[]event{writes, closes("opener", exit(0))}, "", leftOpen},
		"the shell closes it last": {[]event{writes, closes("child", exit(0)), closes("opener", running)}, "", ""},
		"a command fails": {
			[]event{writes, closes("child", exit(3)), closes("opener", running)},
			"child exited with status 3", "child exited with status 3",
		},
		"a script goes on": {[]event{closes("child", killed), writes, closes("opener", running)}, "", ""},
		"a script is killed, and its command goes on": {
			[]event{closes("opener", killed), writes, closes("child", running)},
			"opener was killed by SIGKILL", "opener was killed by SIGKILL",
		},
		"the disk fills for a moment": {
			[]event{errs(syscall.ENOSPC), writes, closes("opener", running)},
			"it could not be stored: no space left on device", "it could not be stored: no space left on device",
		},
		"the opener is killed within its open": {nil, "its open did not complete", "its open did not complete"},
		"a call is refused":                    {[]event{errs(syscall.EINVAL), errs(syscall.EXDEV), closes("opener", running)}, "", ""},
	} {
		for upload, want := range map[bool]string{false: c.whole, true: c.upload} {
			v := Verdict{Upload: upload}
			for _, e := range c.events {
				e(&v)
			}
			assert.Equal(t, want, v.Failure(), "%s, upload %t", name, upload)
		}
	}
}
