package worker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/internal/ctl"
	"dsfs/internal/work/journal"
)

// transform runs an item of a map: from its input, to its output dataset or
// the spool.
func (r *run) transform(ctx context.Context) error {
	var in journal.Stamp
	var out *draft
	defer func() { out.close() }()
	before := r.outputVersion()
	attempt := func(ctx context.Context) (err error) {
		var input *os.File
		if input, in, err = openInput(r.Recipe.Path(r.Item.Input)); err != nil {
			return err
		}
		defer input.Close()
		stdout := r.spooled(&r.stdout)
		if r.Item.Output != "" {
			out.close()
			if out, err = r.newDraft(string(r.Item.Output)); err != nil {
				return err
			}
			stdout = out
		}
		if r.Recipe.Transform.Split > 0 {
			return r.split(ctx, input, in.Size, stdout)
		}
		return r.command(input, stdout).execute(ctx)
	}
	err := r.watched(ctx, func(ctx context.Context) error {
		if r.Recipe.Transform.Split > 0 {
			return attempt(ctx) // each piece has retries of its own
		}
		return r.retry(ctx, func() error { return attempt(ctx) })
	})
	switch {
	case err != nil:
		return err
	case out != nil && r.outputVersion() != before:
		return fmt.Errorf("the command changed %s itself, so what it printed was not put in its place; "+
			"make it read standard input and write standard output", ctl.Quote(out.name))
	case out != nil:
		return r.publish(in, out)
	}
	r.recordPrinted(journal.EntryFor(r.Recipe, r.Item, in, journal.Stamp{}))
	return nil
}

// A version tells whether a file has been written, replaced or removed. It is
// zero if there is no file.
type version struct {
	inode, size uint64
	modified    unix.StatxTimestamp
}

// outputVersion returns that of the output dataset, which is held OLD, so that
// only the command can change it. One that does, like "gzip {}" or "sed -i",
// prints nothing, and publishing that would destroy the only copy of the data.
func (r *run) outputVersion() version {
	var st unix.Statx_t
	if r.Item.Output == "" ||
		unix.Statx(unix.AT_FDCWD, r.mount.Path(string(r.Item.Output)), unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st) != nil {
		return version{}
	}
	return version{inode: st.Ino, size: st.Size, modified: st.Mtime}
}

// recordPrinted notes an item whose output is to be printed. Until that has
// been done, the item is done only if it had nothing to print.
func (r *run) recordPrinted(entry journal.Entry) {
	r.mu.Lock()
	silent := r.stdout.Empty() && r.Recipe.Transform.Split == 0
	r.mu.Unlock()
	if silent {
		_ = r.journal.Add(false, entry) // at worst, --resume runs it again
	} else {
		r.entry = &entry
	}
}

func (r *run) publish(in journal.Stamp, out *draft) error {
	stamp, err := out.finish()
	if err != nil {
		return err
	}
	// To run an item again is harmless, unless it would be on its own output.
	inPlace := r.Recipe.Transform.InPlace
	if err := r.journal.Add(inPlace, journal.EntryFor(r.Recipe, r.Item, in, stamp)); err != nil && inPlace {
		return fmt.Errorf("cannot record it for --resume, so it was left as it was: %w", err)
	}
	return r.job.Publish(out.file, out.name, inPlace)
}

func openInput(path string) (*os.File, journal.Stamp, error) {
	// A named pipe must not make the open wait.
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == unix.ENOENT && strings.TrimSpace(path) != path {
		err = fmt.Errorf("%w; its name ends in white space", err)
	}
	if err != nil {
		return nil, journal.Stamp{}, fmt.Errorf("cannot open the input: %w", err)
	}
	var st unix.Stat_t
	if err = unix.Fstat(fd, &st); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0)
	}
	switch kind := st.Mode & unix.S_IFMT; {
	case err != nil:
	case kind == unix.S_IFDIR:
		err = errors.New("the input is a directory; name the files in it")
	case kind != unix.S_IFREG:
		err = errors.New("the input is not a regular file; save it as one first")
	default:
		return os.NewFile(uintptr(fd), path), journal.StampOf(&st), nil
	}
	_ = unix.Close(fd)
	return nil, journal.Stamp{}, err
}

// A draft is an output dataset that has no name until it is published.
type draft struct {
	name string
	file *os.File
	// buf spares the mount a request for each line that a command prints.
	buf *bufio.Writer
}

func (w *worker) newDraft(name string) (*draft, error) {
	dir := filepath.Dir(w.mount.Path(name))
	open := func() (int, error) { return unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o666) }
	d := &draft{name: name}
	fd, err := open()
	if err == unix.ENOENT {
		if err = os.MkdirAll(dir, 0o777); err == nil {
			fd, err = open()
		}
	}
	if err != nil {
		return nil, d.explain(err)
	}
	d.file, d.buf = os.NewFile(uintptr(fd), name), w.draftBuffer
	d.buf.Reset(d.file)
	return d, nil
}

func (d *draft) Write(p []byte) (int, error) {
	n, err := d.buf.Write(p)
	return n, d.explain(err)
}

// finish writes out the rest, and returns the stamp that the dataset will have.
func (d *draft) finish() (journal.Stamp, error) {
	var st unix.Stat_t
	err := d.buf.Flush()
	if err == nil {
		err = unix.Fstat(int(d.file.Fd()), &st)
	}
	return journal.StampOf(&st), d.explain(err)
}

func (d *draft) explain(err error) error {
	if err == nil {
		return nil
	}
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		err = path.Err
	}
	return fmt.Errorf("cannot write %s: %w", ctl.Quote(d.name), err)
}

func (d *draft) close() {
	if d != nil {
		_ = d.file.Close() // it is published already, or not wanted
	}
}
