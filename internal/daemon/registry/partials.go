package registry

import (
	"errors"
	"os"
	"path"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/store"
)

// A partial output is the directory partial/UID/KEY in this system's resume
// directory. It has a hard link to an output that is not yet published, and its
// worker's notes. Neither is flushed: the notes have checksums of the output.
const (
	partialsDir = "partial"
	outputName  = "output"
	notesName   = "notes"
	partialLife = 7 * 24 * time.Hour
	// maxNotes is the size limit of the notes, in bytes.
	maxNotes = 1 << 30
)

func (f *stateFile) answerPartial(request wire.StateRequest) (reply wire.StateReply, err error) {
	root, err := f.r.ResumeDir()
	if err != nil {
		return reply, err
	}
	defer root.Close()
	dir := path.Join(partialsDir, journalName(f.user.UID), request.Key)
	switch {
	case request.Op == wire.DropPartial:
		return reply, root.RemoveAll(dir)
	case request.Key == "":
		return reply, syscall.EINVAL
	case request.Op == wire.KeepPartial:
		return reply, f.keepPartial(root, dir, request.Inode)
	case request.Op == wire.NotePartial:
		return reply, f.notePartial(root, dir, request.Value)
	}
	notes, err := openSection(root, path.Join(dir, notesName))
	if err != nil {
		return reply, ignoreMissing(err)
	}
	output, err := openSection(root, path.Join(dir, outputName))
	if err != nil {
		sections{notes}.close()
		return reply, ignoreMissing(err)
	}
	f.Files = sections{notes, output}
	return wire.StateReply{Notes: notes.To, Output: output.To}, nil
}

func (f *stateFile) keepPartial(root *os.Root, dir string, inode uint64) error {
	return f.r.UseTemp(f.user.UID, inode, func(fd int) error {
		if err := root.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		return withDir(root, dir, func(d *os.File) error {
			const next = outputName + ".new"
			at := int(d.Fd())
			_ = unix.Unlinkat(at, next, 0) // a crash may have left one
			if err := unix.Linkat(unix.AT_FDCWD, store.FDPath(fd), at, next, unix.AT_SYMLINK_FOLLOW); err != nil {
				return err
			}
			return unix.Renameat(at, next, at, outputName)
		})
	})
}

func (f *stateFile) notePartial(root *os.Root, dir, line string) error {
	name := path.Join(dir, notesName)
	notes, err := root.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer notes.Close()
	if f.NoteAt != nil { // the last daemon may have written some or all of the line
		if err := notes.Truncate(*f.NoteAt); err != nil {
			return err
		}
	}
	info, err := notes.Stat()
	switch {
	case err != nil:
		return err
	case info.Size() >= maxNotes:
		return syscall.EFBIG
	case info.Size() == 0:
		f.giveToUser(root, name)
	}
	f.NoteAt = new(info.Size())
	f.slot.Save(f.stateRecord)
	_, err = notes.WriteString(line)
	now := time.Now()
	return errors.Join(err, root.Chtimes(dir, now, now))
}
