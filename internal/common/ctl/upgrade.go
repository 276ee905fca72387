package ctl

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"syscall"
)

// UpgradeFile takes the path of a dsfs binary, which then takes the mount over. A read waits
// for that, and gives the reason if it has failed.
const UpgradeFile = "upgrade"

// Upgrade has a binary take the mount over from its daemon.
func (m *Mount) Upgrade(program string) error {
	file, err := os.OpenFile(m.Control(UpgradeFile), os.O_RDWR, 0)
	if _, missing := os.Stat(m.Control("status")); errors.Is(err, fs.ErrNotExist) && missing == nil {
		return fmt.Errorf("the daemon of %s is from before dsfs had upgrades, so this once it needs an unmount; run 'dsfs unmount %[1]s', and mount it again", ShellWord(m.Root))
	}
	if errors.Is(err, syscall.EROFS) {
		return fmt.Errorf("%s is read-only, and an upgrade writes to a control file; run 'mount -o remount,rw %[1]s', upgrade, and remount it with ro", ShellWord(m.Root))
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("only the user who mounted %s can upgrade it, or root if it has --allow-other; run this as that user", Quote(m.Root))
	} else if err != nil {
		return Explain(err)
	}
	defer file.Close()
	if _, err := file.WriteString(program); err != nil {
		return Explain(err)
	}
	failure, err := io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt32))
	if err != nil {
		return Explain(err)
	}
	if len(failure) > 0 {
		return fmt.Errorf("%s; the mount goes on as it was", failure)
	}
	return nil
}
