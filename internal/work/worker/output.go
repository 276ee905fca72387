package worker

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/stamp"
)

// A tempOutput is an output dataset that has no name until it is published.
type tempOutput struct {
	name string
	file *os.File
	// buf spares the mount a request for each line that a command prints.
	buf *bufio.Writer
}

func (w *worker) newOutput(name string) (*tempOutput, error) {
	dir := filepath.Dir(w.mount.Path(name))
	open := func() (int, error) { return unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o666) }
	o := &tempOutput{name: name}
	fd, err := open()
	if err == unix.ENOENT {
		err = os.MkdirAll(dir, 0o777)
		if err == nil {
			fd, err = open()
		}
	}
	if err == unix.EOPNOTSUPP {
		err = errors.New("outputs need Linux 6.1 or later, for O_TMPFILE on FUSE; on this kernel, have the command write its own output")
	}
	if err != nil {
		return nil, o.explain(err)
	}
	o.file, o.buf = os.NewFile(uintptr(fd), name), w.outputBuffer
	o.buf.Reset(o.file)
	return o, nil
}

func (o *tempOutput) Write(p []byte) (int, error) {
	n, err := o.buf.Write(p)
	return n, o.explain(err)
}

// flush writes out the rest, and returns the stamp that the dataset would have.
func (o *tempOutput) flush() (stamp.Stamp, error) {
	if err := o.buf.Flush(); err != nil {
		return stamp.Stamp{}, o.explain(err)
	}
	s, err := stamp.Of(int(o.file.Fd()))
	return s, o.explain(err)
}

func (o *tempOutput) explain(err error) error {
	if err == nil {
		return nil
	}
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		err = path.Err
	}
	return fmt.Errorf("cannot write %s: %w", ctl.Quote(o.name), err)
}

func (o *tempOutput) close() {
	if o != nil {
		_ = o.file.Close() // it is published already, or not wanted
	}
}

// outputFormat returns the record format that the output will carry, and whether
// it must be labelled with it. A dataset that is replaced passes on its own.
func (r *run) outputFormat(exists bool) (f record.Format, label bool, err error) {
	path, asked := r.mount.Path(string(r.Item.Output)), r.Recipe.Transform.OutFormat
	if exists {
		f, err = record.FormatOf(path)
	}
	switch {
	case err != nil:
	case f.RecFM != "" && asked != nil && !f.Agrees(*asked):
		err = fmt.Errorf("it has another format than --out-format gives (%s); remove it, or change that with 'dsfs alloc'", f.Flags())
	case f.RecFM != "":
		return f, false, nil
	case asked != nil:
		f = *asked
	case r.Item.NewGeneration != nil:
		f, err = record.FormatOf(filepath.Dir(path))
	}
	if err != nil {
		return f, false, incurable{fmt.Errorf("the output %s: %w", ctl.Quote(string(r.Item.Output)), err)}
	}
	return f, f.RecFM != "", nil
}

// fit checks that the output has a format, and if need be labels it.
func (o *tempOutput) fit(size int64, f record.Format, label bool) error {
	if err := record.Verify(o.file, size, f); err != nil {
		return incurable{fmt.Errorf("its output of %d bytes does not fit the format of %s (%s), so it was not published: %w; "+
			"make the command keep to that format, write to a new name, or change the format with 'dsfs alloc'", size, ctl.Quote(o.name), f.Flags(), err)}
	}
	if label {
		return o.explain(record.LabelFile(o.file, f))
	}
	return nil
}

// A version tells whether a file has been written, replaced or removed. It is
// zero if there is no file.
type version struct {
	inode, size uint64
	modified    unix.StatxTimestamp
}

// changedOutput reports whether the command has changed the output dataset, which is
// held OLD, so that no one else can. A command that does, like "gzip {}" or "sed -i",
// prints nothing, and publishing that would destroy the only copy of the data.
func (r *run) changedOutput() bool { return r.Item.Output != "" && r.outputVersion() != r.replaced }

func (r *run) outputVersion() version {
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, r.mount.Path(string(r.Item.Output)), unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st) != nil {
		return version{}
	}
	return version{inode: st.Ino, size: st.Size, modified: st.Mtime}
}
