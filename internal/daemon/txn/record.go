package txn

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/daemon/versions"
)

// An Op is the kind of change that a Record takes back.
type Op string

// The changes.
const (
	// Created means that Name did not exist.
	Created Op = "created"
	// Removed means that the file or empty directory at Name was moved into the journal.
	Removed Op = "removed"
	// Renamed means that Name became To, which did not exist or has a Removed record.
	Renamed Op = "renamed"
	// Replaced means that another file took Name, and the old one is in the journal.
	Replaced Op = "replaced"
	// Appended means that the file had Size bytes and Attrs when it was first written.
	Appended Op = "appended"
	// Updated means that the journal has a copy of the file's old content.
	Updated Op = "updated"
	// Attributed means that the file or directory had Attrs.
	Attributed Op = "attributed"
	// Listed means that the directory had the times in Attrs before its names changed.
	Listed Op = "listed"
)

// These records change nothing. They say how to read the others.
const (
	// stepBegan makes Step a step of Parent, and stepUndone cancels its records.
	stepBegan  Op = "step"
	stepUndone Op = "step undone"
	// spared means that an outsider has written Name.
	spared Op = "spared"
	// moving means that an outsider is about to rename the directory Name to To, and
	// moved that this has been done.
	moving Op = "moving"
	moved  Op = "moved"
)

// A Record says how to take back one change.
type Record struct {
	Op Op `json:"op"`
	// Name is empty if the file had already been removed. Saved then says by which record.
	Name string `json:"-" cbor:"name,omitempty"`
	To   string `json:"-" cbor:"to,omitempty"`
	// Saved is one more than that record's index.
	Saved int `json:"saved,omitempty"`
	// Step is 0 for a change that the transaction made itself.
	Step   int  `json:"step,omitempty"`
	Parent int  `json:"parent,omitempty"`
	Dir    bool `json:"dir,omitempty"`
	// Own means that the renamed file was one that the transaction had created.
	Own bool `json:"own,omitempty"`
	// Emptied means that the file that replaced the old one was empty at first.
	Emptied  bool   `json:"emptied,omitempty"`
	Exchange bool   `json:"exchange,omitempty"`
	Size     int64  `json:"size,omitempty"`
	Attrs    *Attrs `json:"attrs,omitempty"`
	// Sum is a checksum of an Updated file's copy, or of a Listed directory's names.
	Sum *uint32 `json:"sum,omitempty"`
	// InPlace means that the copy cannot stand in for the file, and must be copied back.
	InPlace bool `json:"in_place,omitempty"`
	// Inode is that of the file or directory at Name, where that matters.
	Inode    uint64         `json:"inode,omitempty,string"`
	Snapshot *Snapshot      `json:"snapshot,omitempty"`
	Reach    versions.Reach `json:"reach,omitempty"`
	// Version is what Commit has made of the old content, if anything.
	Version versions.ID `json:"-" cbor:"version,omitempty"`

	// done is set once the change has been taken back, or left for good.
	done bool
}

// A Snapshot marks a record that covers a name whatever happens to it, since the
// transaction is not told of each change.
type Snapshot struct {
	// Directory is the inode of the directory that held the name.
	Directory uint64 `json:"directory,string"`
	// Changed is the file's ctime, in nanoseconds.
	Changed int64 `json:"changed_ns,omitempty"`
	// Umask is for the directories that a rollback may have to make again.
	Umask uint32 `json:"umask"`
}

// isChange reports whether there is something to take back.
func (r *Record) isChange() bool {
	switch r.Op {
	case Created, Removed, Renamed, Replaced, Appended, Updated, Attributed, Listed:
		return true
	default:
		return false
	}
}

// names returns the one or two names that a record is about, or none.
func (r *Record) names() []string {
	switch {
	case r.Name == "":
		return nil
	case r.To == "":
		return []string{r.Name}
	}
	return []string{r.Name, r.To}
}

// storedRecord is a Record with its names percent-encoded, since they need not be UTF-8.
type storedRecord struct {
	*Record
	Name string `json:"name,omitempty"`
	To   string `json:"to,omitempty"`
}

func escape(name string) string { return strings.ReplaceAll(url.PathEscape(name), "%2F", "/") }

func (r *Record) encode() []byte {
	line, _ := json.Marshal(storedRecord{Record: r, Name: escape(r.Name), To: escape(r.To)}) // it has nothing that could fail
	return append(line, '\n')
}

// decodeRecord reads the line of the record with an index.
func decodeRecord(line []byte, index int) (r Record, err error) {
	stored := storedRecord{Record: &r}
	if err := json.Unmarshal(line, &stored); err != nil {
		return r, err
	}
	r.Name, err = url.PathUnescape(stored.Name)
	if err == nil {
		r.To, err = url.PathUnescape(stored.To)
	}
	if err != nil {
		return r, err
	}
	return r, r.check(index)
}

// check reports why a record cannot be one that dsfs wrote.
func (r *Record) check(index int) error {
	for _, name := range r.names() {
		if err := dataset.CheckName(name); err != nil && name != "." {
			return err
		}
	}
	var ok bool
	switch r.Op {
	case Created, Removed, Replaced, spared:
		ok = r.Name != ""
	case Renamed, moving, moved:
		ok = r.Name != "" && r.To != ""
	case Appended, Attributed, Listed:
		ok = r.Attrs != nil && (r.Name != "" || r.Saved > 0)
	case Updated:
		ok = r.Name != "" || r.Saved > 0
	case stepBegan, stepUndone:
		ok = r.Step > r.Parent
	}
	if !ok || r.Saved > index {
		return fmt.Errorf("a %q record is not valid", r.Op)
	}
	return nil
}

// A FileID tells a file from all others for as long as it exists.
type FileID struct{ Device, Inode uint64 }

// IDOf returns the FileID of the file that st describes.
func IDOf(st *unix.Stat_t) FileID { return FileID{st.Dev, st.Ino} }

func isDir(st *unix.Stat_t) bool     { return st.Mode&unix.S_IFMT == unix.S_IFDIR }
func isRegular(st *unix.Stat_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFREG }
func isSymlink(st *unix.Stat_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFLNK }

// rebase returns what name is called once from has been renamed to to.
func rebase(name, from, to string) (string, bool) {
	if rest, ok := strings.CutPrefix(name, from); ok && (rest == "" || rest[0] == '/') {
		return to + rest, true
	}
	return name, false
}
