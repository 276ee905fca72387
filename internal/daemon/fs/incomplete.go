package fs

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/advice"
	"dsfs/internal/common/history"
	"dsfs/internal/common/mark"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/verdict"
)

// With no rule, dsfs undoes nothing. But a file that a crash has left half written is
// marked as incomplete, and its readers get EOWNERDEAD, as the next owner of a robust
// mutex does.

// markOf returns the mark of a node's file, or nil. fd may be O_PATH.
func (n *node) markOf(fd int, st *unix.Stat_t) *mark.Mark {
	return cmp.Or(mark.Of(fd, st), n.unstoredMark.Load().On(st))
}

func (f *fileSystem) setMark(n *node, fd int, m *mark.Mark) error {
	err := mark.Set(fd, m)
	if err != nil {
		n.unstoredMark.Store(m)
		f.nodes.saveNode(n)
	}
	return err
}

func (f *fileSystem) clearMark(n *node, fd int) {
	mark.Clear(fd)
	if n.unstoredMark.Swap(nil) != nil {
		f.nodes.saveNode(n)
	}
}

// observes reports whether the mount only records what it would have done.
func (f *fileSystem) observes() bool {
	return f.Locks.Settings().OnContention == rules.ContentionObserve
}

// heedMark refuses a reader of an incomplete file. For a writer it clears the mark, and
// begins to watch for a crash. st describes the file as the open has found it.
func (f *fileSystem) heedMark(op *operation, h *handle, st *unix.Stat_t) error {
	created := h.flags&unix.O_CREAT != 0 // the kernel passes that on only for a new file
	if !created {
		h.mark = h.node.markOf(h.fd, st)
	}
	if !writes(h.flags) {
		if h.mark.Refuses(op.began) && h.holdsAtOpen && !f.observes() {
			return unix.EOWNERDEAD
		}
		return nil
	}
	if h.write != nil && f.Locks.Rules().Match(rules.Whole, f.nodes.name(op.at)) {
		// The mark stays until the write stands, since an undo brings the marked content back.
		h.uploads = f.Locks.Rules().Match(rules.Upload, f.nodes.name(op.at))
		return nil
	}
	if h.mark != nil {
		f.clearMark(h.node, h.fd)
	}
	const mode = unix.O_ACCMODE | unix.O_APPEND | unix.O_DSYNC
	if h.flags&mode == unix.O_WRONLY && h.holdsAtOpen && h.mod == nil && h.job == nil {
		h.unruled = verdict.NewUnruled(f.partyOf(op).Process().PID, h.fd)
		if created {
			h.unruled.Emptied(false)
		}
	}
	return nil
}

// emptied notes that a handle's file has been cut to nothing.
func (f *fileSystem) emptied(h *handle) {
	if h.unruled != nil {
		h.unruled.Emptied(h.version.size > 0 || h.mark != nil && h.mark.Emptied)
		f.save(h)
	}
}

// leaveMark follows a handle's last close, before its hold is released.
func (f *fileSystem) leaveMark(h *handle) {
	if h.fd < 0 || h.hold.check() != nil {
		return
	}
	if h.unruled == nil {
		if w := h.write; w != nil && (h.mark != nil || h.uploads) && w.hasEnded() && w.verdict.Failure() == "" {
			f.clearMark(h.node, h.fd)
		}
		return
	}
	m := h.unruled.Mark()
	if m == nil {
		return
	}
	name := f.nodes.name(f.nodes.placeOf(h.node, 0))
	log := f.Log.With("name", name, "uid", h.uid, "reason", m.Cause())
	if !f.observes() {
		if err := f.setMark(h.node, h.fd, m); err != nil {
			log = log.With("mark_not_stored", err)
		}
	}
	log.Info("a file is incomplete", "remedy", mark.Remedies(f.Mountpoint, name), "prevention", advice.ForIncomplete(name, string(m.Program)).Command(f.Mountpoint))
	f.History.Append(history.Entry{
		Kind: history.KindIncomplete, UID: h.uid, PID: m.PID, Command: string(m.Program), Path: name,
		Detail: m.Cause() + "; " + mark.Remedies(f.Mountpoint, name),
	})
}

// beforeUpload comes before a change from an offset on. It keeps an upload that broke off,
// and was undone, from being resumed: the client would take the old content for the part
// that it had sent, and add the rest to that.
func (f *fileSystem) beforeUpload(h *handle, offset int64) error {
	if !h.uploads || h.uploadBegun.Swap(true) {
		return nil
	}
	defer f.save(h)
	if h.mark != nil && offset > 0 {
		h.write.verdict.Erred(unix.EOWNERDEAD)
		f.Log.Info("an upload was undone, and so cannot be resumed", "name", f.nodes.name(f.nodes.placeOf(h.node, 0)), "uid", h.uid,
			"remedy", "send the file from its start, or touch it to add to the old content")
		return unix.EOWNERDEAD
	}
	// The mark is set beforehand, so that it is there whoever undoes the write.
	if old := (mark.Content{Size: h.version.size, Modified: h.version.modified.Nano()}); h.mark == nil && offset < old.Size {
		_ = f.setMark(h.node, h.fd, &mark.Mark{Kind: mark.Restored, Content: old}) // the node has it, at least
	}
	return nil
}

// getMarkAttr answers getxattr(2) for the mark of an incomplete file. The kernel has
// checked that the caller may read the file.
func (f *fileSystem) getMarkAttr(id uint64, value []byte) (size int, err error) {
	var m *mark.Mark
	err = f.withNode(id, func(n *node, fd int) error {
		var st unix.Stat_t
		err := unix.Fstat(fd, &st)
		m = n.markOf(fd, &st)
		return err
	})
	if err != nil || !m.IsIncomplete() {
		return 0, cmp.Or(err, error(unix.ENODATA))
	}
	return copyValue(value, m.Encode())
}

// CheckComplete fails if a dataset that the caller holds is an incomplete file.
func (s *Server) CheckComplete(name string) error {
	if m := s.files.markAt(name); m.IsIncomplete() {
		return m.Refusal(s.files.Mountpoint, name)
	}
	return nil
}

// CheckReadable is CheckComplete for a program that reads the dataset through a view,
// and that asked for it at a time.
func (s *Server) CheckReadable(name string, asked time.Time) error {
	if s.files.markAt(name).Refuses(asked) {
		return unix.EOWNERDEAD
	}
	return nil
}

// markAt returns the mark of a dataset, if it has one that is to be enforced.
func (f *fileSystem) markAt(name string) *mark.Mark {
	if f.observes() || f.Locks.Exempt(name) {
		return nil
	}
	fd, err := f.Store.OpenAt(name, unix.O_PATH, 0)
	if err != nil { // a job may hold a dataset that does not exist
		return nil
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	if n := f.nodes.find(&st); n != nil {
		return n.markOf(fd, &st)
	}
	return mark.Of(fd, &st)
}
