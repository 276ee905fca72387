package store

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
)

const (
	formatFile = "format"
	// formatVersion is the version of StateDir's layout, as docs/format.md gives it.
	formatVersion = 2
	// upgradePatience is how long a daemon waits for another that is upgrading the format too.
	upgradePatience = 2 * time.Second
)

func (st *state) readFormat() (int, error) {
	text, err := st.readOrCreate(formatFile, strconv.Itoa(formatVersion))
	if err != nil {
		return 0, err
	}
	version, err := strconv.Atoi(text)
	if err != nil || version < 1 {
		return 0, fmt.Errorf("%s/format holds %q, not a format version; restore it from a backup", dataset.StateDir, text)
	}
	if version > formatVersion {
		return 0, fmt.Errorf("%s has format version %d, newer than the %d that this dsfs knows; upgrade dsfs", dataset.StateDir, version, formatVersion)
	}
	return version, nil
}

// checkFormat makes an older directory one of the present format, so that no older daemon
// can mount it while package migrate converts what it has left. how is this daemon's flock.
func (st *state) checkFormat(how int) error {
	lock := st.anyFile()
	for start := time.Now(); ; time.Sleep(upgradePatience / 50) {
		version, err := st.readFormat()
		if err != nil {
			return err
		}
		if version == formatVersion {
			return unix.Flock(lock, how)
		}
		// An older daemon on another host would not recover this one's transactions.
		if unix.Flock(lock, unix.LOCK_EX|unix.LOCK_NB) == nil {
			if err := st.writeFormat(); err != nil {
				return fmt.Errorf("upgrade its format: %w", err)
			}
			continue
		}
		_ = unix.Flock(lock, unix.LOCK_UN) // so that two who both try cannot keep each other out
		if time.Since(start) > upgradePatience {
			return errors.New("an older dsfs is serving it, and this one has a new format; unmount it on every host, and then mount with this one")
		}
	}
}

// writeFormat overwrites the one digit, which is atomic and needs no free space.
func (st *state) writeFormat() error {
	file, err := st.dir.OpenFile(formatFile, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, formatVersion)
	return errors.Join(err, file.Sync(), file.Close())
}
