package ctl

import (
	"errors"
	"fmt"
	"os"
	"path"
	"syscall"

	"dsfs/internal/common/jsonl"
)

// These directories in Dir show each dataset: as lines of text, and as its fields.
const (
	TextDir = "text"
	CSVDir  = "csv"
	JSONDir = "json"
)

// ViewDirs has all of them.
var ViewDirs = []string{TextDir, CSVDir, JSONDir}

const (
	// CopybookDir has the copybooks that are too long for an attribute, each under
	// the digest of its text. It cannot be listed.
	CopybookDir = "copybooks"
	// CopybookNew is the file in it that adds one. The client writes the text as a
	// JSON string on one line.
	CopybookNew = "new"
	// MaxCopybooks is how many it takes.
	MaxCopybooks = 10_000
)

// Shelve stores the text of a copybook in CopybookDir.
func (m *Mount) Shelve(text []byte) error {
	file, err := os.OpenFile(m.Control(path.Join(CopybookDir, CopybookNew)), os.O_WRONLY, 0)
	if err != nil {
		return Explain(err)
	}
	defer file.Close()
	_, err = file.Write(jsonl.Line(string(text)))
	if errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("the mount has its limit of %d long copybooks; remove unused ones from .dsfs/%s in the backing directory", MaxCopybooks, CopybookDir)
	}
	return Explain(err)
}

// Shelved returns the text of a copybook in CopybookDir.
func (m *Mount) Shelved(digest string) ([]byte, error) {
	return os.ReadFile(m.Control(path.Join(CopybookDir, digest)))
}
