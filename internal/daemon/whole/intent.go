package whole

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"time"

	"dsfs/internal/common/ctl"
)

// The files of one write are its intent, and these beside it.
const (
	// oldSuffix marks the old content in a file that can take the dataset's place.
	oldSuffix = ".old"
	// copySuffix marks old content that must be copied back.
	copySuffix = ".copy"
	// closedSuffix marks a symbolic link that says that the write has succeeded, and
	// is only being flushed. Its target is closedMark.
	closedSuffix = ".closed"
	// tempSuffix marks a file that is not yet complete.
	tempSuffix = ".tmp"
)

// A Writer is the program that began a write.
type Writer struct {
	UID     uint32 `json:"uid"`
	PID     int    `json:"pid"`
	Command string `json:"command"`
}

// An intent says how a file was before a write.
type intent struct {
	// Names has two only while a directory above the file is being renamed.
	Names []ctl.Text `json:"names"`
	// Inode, that of the file being written, then tells which.
	Inode  uint64 `json:"inode,omitempty"`
	Writer Writer `json:"writer"`
	// Created is set if there was no file. The rest is then zero.
	Created  bool   `json:"created,omitempty"`
	Size     int64  `json:"size"`
	Mode     uint32 `json:"mode"`
	Modified int64  `json:"modified_ns"`
}

// newID returns a name for an intent. Names rise with time.
func newID() string { return fmt.Sprintf("%016x%08x", time.Now().UnixNano(), rand.Uint32()) }

// save writes the intent to a new file, and flushes that but not its directory.
func (in intent) save(root *os.Root, name string) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	err = json.NewEncoder(file).Encode(in)
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// removeFile is no error if the file has gone already.
func removeFile(root *os.Root, name string) error {
	if err := root.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
