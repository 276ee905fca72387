package ctl

import (
	"fmt"
	"io"
	"os"
	"path"

	"dsfs/internal/common/jsonl"
)

const (
	// ConcatDir has the concatenations: files that read as several datasets.
	ConcatDir = "concat"
	// ConcatNew is the file in it that defines one. The client writes the Parts as a
	// line of JSON, and reads the new file's name. It lasts until the client closes.
	ConcatNew = "new"
	// MaxParts is how many datasets one concatenation may have.
	MaxParts = 10_000
)

// A Part is a dataset in a concatenation.
type Part struct {
	Name Text `json:"name"`
	// Skip is how many of its first bytes are left out: a byte-order mark.
	Skip uint8 `json:"skip,omitempty"`
	// Trim is how many of its last bytes are left out: the end mark of DOS.
	Trim uint8 `json:"trim,omitempty"`
	// End, unless it is 0, is a byte that follows it: the end of its last line.
	End byte `json:"end,omitempty"`
}

// Concatenate makes a read-only file of parts, and returns its absolute path. The
// file is there until definition is closed.
func (m *Mount) Concatenate(parts []Part) (_ string, definition io.Closer, err error) {
	list := jsonl.Line(parts)
	if len(parts) > MaxParts || len(list) > MaxMessage {
		return "", nil, fmt.Errorf("a concatenation may have %d datasets, with %d MiB of names; join some with cat", MaxParts, MaxMessage>>20)
	}
	file, err := os.OpenFile(m.Control(path.Join(ConcatDir, ConcatNew)), os.O_RDWR, 0)
	if err != nil {
		return "", nil, Explain(err)
	}
	var name []byte
	_, err = file.Write(list)
	if err == nil {
		name, err = io.ReadAll(file)
	}
	if err != nil {
		_ = file.Close() // err is the one to report
		return "", nil, Explain(err)
	}
	return m.Control(path.Join(ConcatDir, string(name))), file, nil
}
