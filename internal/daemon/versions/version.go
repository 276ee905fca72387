package versions

import (
	"fmt"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
)

// An ID tells a version from the others of its path. It is the time at which the
// version was kept, in microseconds since 1970.
type ID int64

const idLayout = ctl.VersionLayout

// IDAt returns the ID of a version that was kept at t.
func IDAt(t time.Time) ID { return ID(t.UnixMicro()) }

// ParseID is the inverse of ID.String.
func ParseID(text string) (ID, error) {
	t, err := time.Parse(idLayout, text)
	return IDAt(t), err
}

// Time returns when the version was kept.
func (id ID) Time() time.Time { return time.UnixMicro(int64(id)) }

func (id ID) String() string { return id.Time().UTC().Format(idLayout) }

// A Reason says why a version was kept.
type Reason string

// What a program did to the content.
const (
	Rewritten Reason = "rewritten"
	Updated   Reason = "updated"
	Replaced  Reason = "replaced"
	Removed   Reason = "removed"
)

// Why dsfs itself discarded the content.
const (
	// Failed content is what a failed write or job had written.
	Failed Reason = "failed"
	// Disposed content was good, but a disposition or a rollback took it away.
	Disposed Reason = "disposed"
	// Undone content was replaced or removed by dsfs undo.
	Undone Reason = "undone"
)

// Absent marks a version with no content. It records that the path had no file
// before dsfs undo gave it one, so that the undo can be undone.
const Absent Reason = "absent"

// discarded reports whether dsfs took the content away on its own judgement.
func (r Reason) discarded() bool { return r == Failed || r == Disposed || r == Undone }

// A Note says whose content a version is, and how it came to be one.
type Note struct {
	// Name is the dataset that had the content.
	Name string
	Why  Reason
	// UID, Program and Job say who caused the change. Long names are shortened.
	UID          uint32
	Program, Job string
	// Offset is where the content began in the dataset. It is more than 0 for what
	// a failed append had added. Only Copy leaves out what comes before it.
	Offset int64
	// ID is a new one if 0. Keeping the same content under the same Note again, as
	// recovery may, makes no second version.
	ID ID
	// Reach is that of Name at present if empty.
	Reach Reach
}

// A Version is content that a path no longer has.
type Version struct {
	Note
	// Size is the length that the content had when it was kept.
	Size int64
}

// maxLabel is the room that a program's or a job's name has in a file name, encoded.
const maxLabel = 72

// fileName holds all that is known of a version, so that one rename stores it.
func (v Version) fileName() string {
	return fmt.Sprintf("%s,%s,%d,%s,%d,%d,%s,%s", v.ID, v.Why, v.UID, v.Reach, v.Offset, v.Size, label(v.Program), label(v.Job))
}

// path is the version's place in the backing directory.
func (v Version) path() string { return path.Join(versionsDir, v.Name, v.fileName()) }

// label percent-encodes as many whole characters of text as fit.
func label(text string) string {
	encoded := ""
	for _, r := range text {
		next := url.QueryEscape(string(r))
		if len(encoded)+len(next) > maxLabel {
			break
		}
		encoded += next
	}
	return encoded
}

// parseVersion is the inverse of fileName. It refuses any other name.
func parseVersion(name, file string) (v Version, ok bool) {
	fields := strings.Split(file, ",")
	if len(fields) != 8 {
		return v, false
	}
	// A field that cannot be parsed fails the comparison at the end.
	uid, _ := strconv.ParseUint(fields[2], 10, 32)
	v.Note = Note{Name: name, Why: Reason(fields[1]), UID: uint32(uid), Reach: Reach(fields[3])}
	v.ID, _ = ParseID(fields[0])
	v.Offset, _ = strconv.ParseInt(fields[4], 10, 64)
	v.Size, _ = strconv.ParseInt(fields[5], 10, 64)
	v.Program, _ = url.QueryUnescape(fields[6])
	v.Job, _ = url.QueryUnescape(fields[7])
	return v, v.fileName() == file
}
