package supervise

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
)

// A lostConflictError is the end of an atomic job that a deadlock has rolled back.
type lostConflictError struct {
	cause error
	wants ctl.Wants
}

func (l *lostConflictError) Error() string { return l.cause.Error() }
func (l *lostConflictError) Unwrap() error { return l.cause }

// Run runs argv as a job. The error carries the command's status, unless that is 0.
func Run(ctx context.Context, m *ctl.Mount, spec ctl.JobSpec, argv []string, opts Options) error {
	if spec.Atomic == nil {
		return attempt(ctx, m, spec, argv, opts, os.Stdin)
	}
	atomic := *spec.Atomic
	atomic.Logs, spec.Atomic = logsOn(m), &atomic
	in := &input{file: os.Stdin}
	if opts.Retries > 0 {
		defer in.watch()()
	}
	for retry := 1; ; retry++ {
		err := attempt(ctx, m, spec, argv, opts, in)
		lost, deadlocked := errors.AsType[*lostConflictError](err)
		switch {
		case !deadlocked:
			return err
		case opts.Retries == 0:
			return cli.Exit(cli.StatusBusy, fmt.Errorf("%w; if the command changes nothing off the mount, --retries N can run it again", lost.cause))
		case retry > opts.Retries:
			return cli.Exit(cli.StatusBusy, fmt.Errorf("%w; that was the last of its --retries", lost.cause))
		case !in.rewind():
			return cli.Exit(cli.StatusBusy, fmt.Errorf("%w; it is not run again, since it may have read from a pipe; give it a file as its standard input", lost.cause))
		}
		say("%v; running it again, retry %d of %d", lost.cause, retry, opts.Retries)
		atomic.Wants = lost.wants
	}
}

// logsOn returns the datasets that are this process's outputs. A command that writes
// to /dev/stderr opens one of them again, and must not bring it into the transaction.
func logsOn(m *ctl.Mount) (names []ctl.Text) {
	for _, fd := range []int{unix.Stdout, unix.Stderr} {
		path, _ := os.Readlink(descriptorPath(fd)) // a closed one is no log
		if name, onMount := ctl.Beneath(m.Root, path); onMount {
			names = append(names, ctl.Text(name))
		}
	}
	return names
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// An input is standard input, which each attempt at a job must find the same.
type input struct {
	file *os.File
	// start is the offset of a file, and watcher an inotify instance that hears of each
	// read of a pipe or socket. Each is -1 if there is none.
	start, watcher int
	isStream       bool
	// inStream has what this process has read for in-stream DDs, and unread the
	// part of it that this attempt has not.
	inStream []byte
	unread   bytes.Reader
}

// watch prepares for rewind, and returns the function that ends that.
func (in *input) watch() (stop func()) {
	fd := int(in.file.Fd())
	offset, _ := unix.Seek(fd, 0, io.SeekCurrent)
	in.start, in.watcher = int(offset), -1
	var st unix.Stat_t
	in.isStream = unix.Fstat(fd, &st) == nil && (st.Mode&unix.S_IFMT == unix.S_IFIFO || st.Mode&unix.S_IFMT == unix.S_IFSOCK)
	if !in.isStream {
		return func() {}
	}
	watcher, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return func() {}
	}
	if _, err := unix.InotifyAddWatch(watcher, descriptorPath(fd), unix.IN_ACCESS); err == nil {
		in.watcher = watcher
	}
	return func() { _ = unix.Close(watcher) }
}

// Read is for in-stream DDs.
func (in *input) Read(p []byte) (int, error) {
	if in.unread.Len() > 0 {
		return in.unread.Read(p)
	}
	n, err := in.file.Read(p)
	if in.isStream {
		in.inStream = append(in.inStream, p[:n]...)
	}
	return n, err
}

// rewind reports whether another attempt would have all of the input.
func (in *input) rewind() bool {
	switch {
	case len(in.inStream) > 0:
		in.unread.Reset(in.inStream)
	case in.isStream:
		_, err := unix.Read(in.watcher, make([]byte, 1024))
		return err == unix.EAGAIN
	case in.start >= 0:
		_, err := in.file.Seek(int64(in.start), io.SeekStart)
		return err == nil
	}
	return true
}
