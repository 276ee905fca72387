// Package mark is the note that dsfs leaves on a file whose writer has failed.
//
// A mark is an extended attribute of the backing file, so it follows renames and links,
// and goes when the file does. It has the file's size and modification time, and counts
// only while those are unchanged. So a repair in the backing directory ends it too.
//
// The daemon calls Of, Set and Clear. Commands call At.
package mark

import (
	"encoding/json"
	"fmt"
	"path"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
)

// Attr is the extended attribute. Through the mount it is not listed and cannot be set,
// so that no copy carries it.
const Attr = "user.dsfs.mark"

// maxSize is more than any mark takes.
const maxSize = 512

// A Kind is what a mark says of its file.
type Kind string

const (
	// Incomplete is a file whose writer crashed, with no rule to undo the write.
	Incomplete Kind = "incomplete"
	// Restored is content that an upload began to replace. If the file still has that
	// content once the upload has ended, the upload was undone, and cannot be resumed.
	Restored Kind = "restored"
)

// Content tells the content that was marked from any later one.
type Content struct {
	Size int64 `json:"size"`
	// Modified is in nanoseconds since 1970.
	Modified int64 `json:"modified_ns"`
}

// ContentOf returns the content that st describes.
func ContentOf(st *unix.Stat_t) Content { return Content{st.Size, st.Mtim.Nano()} }

// A Mark is the note on a file.
type Mark struct {
	Kind Kind `json:"kind"`
	Content
	// The rest is set only for an incomplete file. Time is when the write ended.
	Time time.Time `json:"time,omitzero"`
	// Emptied is set if the write destroyed earlier content.
	Emptied bool `json:"emptied"`
	// PID and Program are the writer's, and Signal is the name of what killed it.
	PID     int      `json:"pid,omitempty"`
	Program ctl.Text `json:"program,omitempty"`
	Signal  string   `json:"signal,omitempty"`
}

// Encode returns the attribute's value.
func (m *Mark) Encode() []byte {
	value, _ := json.Marshal(m) // none of its fields can fail
	return value
}

func read(get func(value []byte) (int, error)) *Mark {
	var value [maxSize]byte
	n, err := get(value[:])
	if err != nil {
		return nil
	}
	m := new(Mark)
	if json.Unmarshal(value[:n], m) != nil {
		return nil
	}
	return m
}

// Of returns the mark of an open backing file that st describes, or nil.
func Of(fd int, st *unix.Stat_t) *Mark {
	return read(func(value []byte) (int, error) {
		n, err := unix.Fgetxattr(fd, Attr, value)
		if err == unix.EBADF { // it is O_PATH
			return unix.Getxattr(fmt.Sprint("/proc/self/fd/", fd), Attr, value)
		}
		return n, err
	}).On(st)
}

// On returns m if it still counts for the file that st describes, or else nil. m may be nil.
func (m *Mark) On(st *unix.Stat_t) *Mark {
	if m == nil || m.Content != ContentOf(st) {
		return nil
	}
	return m
}

// Set marks an open backing file.
func Set(fd int, m *Mark) error { return unix.Fsetxattr(fd, Attr, m.Encode(), 0) }

// Clear takes any mark from an open backing file. If it cannot, the next change ends the mark.
func Clear(fd int) { _ = unix.Fremovexattr(fd, Attr) }

// At returns the mark of an incomplete file on a mount, or nil. It waits for no hold. Only
// a user who may read the file can see its mark.
func At(path string) *Mark {
	return read(func(value []byte) (int, error) { return unix.Lgetxattr(path, Attr, value) })
}

// IsIncomplete may be called on a nil mark.
func (m *Mark) IsIncomplete() bool { return m != nil && m.Kind == Incomplete }

// Refuses reports whether a reader gets EOWNERDEAD, given when it asked for the file. A
// new file stays readable for a later reader, since a program may recover from its own.
func (m *Mark) Refuses(asked time.Time) bool {
	return m.IsIncomplete() && (m.Emptied || asked.Before(m.Time))
}

// Cause says what happened to the writer of an incomplete file.
func (m *Mark) Cause() string {
	return fmt.Sprintf("pid %d (%s) was killed by %s while writing it", m.PID, ctl.Escape(string(m.Program)), ctl.Escape(m.Signal))
}

// Remedies says what to do about the incomplete dataset of the mount at root.
func Remedies(root, name string) string {
	return fmt.Sprintf("write it again, accept it as it is (touch %s), or look at it (cat %s)",
		ctl.ShellWord(path.Join(root, name)), ctl.ShellWord(path.Join(root, ctl.Dir, "peek", name)))
}

// Refusal is the error for a job that needs the incomplete dataset of the mount at root.
func (m *Mark) Refusal(root, name string) error {
	return fault.New(syscall.EOWNERDEAD, fmt.Sprintf("%s is incomplete, since %s; %s", ctl.Quote(name), m.Cause(), Remedies(root, name)))
}
