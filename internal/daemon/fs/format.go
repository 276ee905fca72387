package fs

import (
	"golang.org/x/sys/unix"

	"dsfs/dataset/record"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// A record format belongs to a name. So a file that has none takes that of the
// file that it replaces, as with sed -i, rsync and mv.

// keepingFormat runs a rename of one target over another. The new file is labelled
// first, so that no reader, and no crash, finds the name without its format.
func (f *fileSystem) keepingFormat(by vfile.Caller, fromDir int, from *target, toDir int, to *target, rename func() error) error {
	if !from.is(unix.S_IFREG) {
		return rename()
	}
	format := formatAt(toDir, to)
	if format.RecFM == "" {
		return rename()
	}
	fd, err := unix.Openat(fromDir, from.base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	labelled := f.inheritFormat(by, fd, to.name, format)
	err = rename()
	if err != nil && labelled {
		_ = record.Label(store.FDPath(fd), record.Format{}) // err is the one to report
	}
	return err
}

// formatAt returns the format of a target whose directory is open, if it has one that can be read.
func formatAt(dir int, t *target) (format record.Format) {
	if !t.is(unix.S_IFREG) {
		return format
	}
	fd, err := unix.Openat(dir, t.base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		format, _ = record.FormatOf(store.FDPath(fd))
		_ = unix.Close(fd)
	}
	return format
}

// inheritFormat labels an open file, unless it has a format of its own, and
// reports whether it did.
func (f *fileSystem) inheritFormat(by vfile.Caller, fd int, name string, format record.Format) bool {
	path := store.FDPath(fd)
	var st unix.Stat_t
	if own, err := record.FormatOf(path); err != nil || own.RecFM != "" || unix.Fstat(fd, &st) != nil {
		return false
	}
	label := func() error { return record.Label(path, format) }
	var err error
	if by.May(st.Uid) { // an owner could make a read-only file writable, so need not
		err = label()
	} else {
		err = by.User().Do(label)
	}
	if err != nil {
		f.Log.Warn("a dataset was replaced by a file that cannot take its record format; label it again with 'dsfs alloc'",
			"dataset", name, "format", format.Flags(), "error", err)
	}
	return err == nil
}
