package registry

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/wire"
)

// A share is the directory shares/UID/NAME, which every host sees. Each record
// in it is the target of a symbolic link. That is made whole in one call, even on
// NFS, and a short one takes no disk block.
const (
	sharesDir      = "shares"
	definitionName = "definition"
	shareLife      = 30 * 24 * time.Hour
	// maxShares is a limit for each user.
	maxShares = 10_000
)

func (f *stateFile) answerShare(request wire.StateRequest) (value string, err error) {
	if err := wire.CheckName(request.Share); err != nil {
		return "", err
	}
	root, dir := f.r.State, path.Join(sharesDir, journalName(f.user.UID), request.Share)
	switch {
	case request.Op == wire.JoinShare:
		return f.joinShare(dir, request.Value)
	case request.Op == wire.ForgetShare:
		if _, err := root.Stat(dir); errors.Is(err, fs.ErrNotExist) && !f.redone {
			return "", fmt.Errorf("you have no share called %s", request.Share)
		}
		return "", root.RemoveAll(dir)
	case request.Key == "":
		return "", syscall.EINVAL
	case request.Op == wire.PutRecord:
		return "", f.putRecord(dir, request)
	}
	value, err = readRecord(root, dir, request.Key)
	return value, ignoreMissing(err)
}

func (f *stateFile) joinShare(dir, definition string) (string, error) {
	root := f.r.State
	if now := time.Now(); root.Chtimes(dir, now, now) != nil && expire(root, path.Dir(dir), shareLife) >= maxShares {
		return "", fmt.Errorf("you have %d shares, which is the limit; remove some with 'dsfs work forget --share NAME'", maxShares)
	}
	if err := root.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	if err := root.Symlink(definition, path.Join(dir, definitionName)); errors.Is(err, fs.ErrExist) {
		return readRecord(root, dir, definitionName)
	} else if err != nil {
		return "", err
	}
	// A durable record needs a durable path.
	var err error
	for at := dir; at != "." && err == nil; at = path.Dir(at) {
		err = withDir(root, at, (*os.File).Sync)
	}
	return definition, cmp.Or(err, withDir(root, ".", (*os.File).Sync))
}

func readRecord(root *os.Root, dir, name string) (value string, err error) {
	err = withDir(root, dir, func(d *os.File) error {
		_ = refresh(d) // if this fails, so does the read
		var buf [wire.MaxStateValue]byte
		n, err := unix.Readlinkat(int(d.Fd()), name, buf[:])
		value = string(buf[:max(n, 0)])
		return err
	})
	return value, err
}

func (f *stateFile) putRecord(dir string, request wire.StateRequest) error {
	root, name := f.r.State, path.Join(dir, request.Key)
	// A host that has lost its lease must not replace the record of the one that took over.
	if err := f.r.CheckHold(request.Claim); err != nil {
		return err
	}
	err := root.Symlink(request.Value, name)
	if errors.Is(err, fs.ErrExist) {
		next := name + "." + rand.Text()
		err = cmp.Or(root.Symlink(request.Value, next), f.r.CheckHold(request.Claim))
		if err == nil {
			err = root.Rename(next, name)
		}
	}
	if err != nil {
		return err
	}
	f.giveToUser(root, name)
	if !request.Durable {
		return nil
	}
	return withDir(root, dir, (*os.File).Sync)
}

// refresh asks about a directory. Until then, a client of NFS trusts its cached names.
func refresh(dir *os.File) error {
	return unix.Statx(int(dir.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t))
}
