package wire

import (
	"bufio"
	"io"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/jsonl"
)

// JournalFile is in Dir, and is the caller's journal of the items that maps have done.
// It reads as entries, and after its end as those that have been added since. A write
// is one byte, Durable or 0, and then entries.
const JournalFile = ".journal"

// Durable asks that a write to JournalFile be on the disk when it returns.
const Durable = 1

// EntrySize is that of an entry. It divides a disk block, so a full disk cannot tear one.
const EntrySize = 16

// StateFile is in Dir, and leads to what the daemon stores for the caller's maps:
// the records of shares, and the partial outputs of split inputs. Write a
// StateRequest, and read its StateReply.
const StateFile = ".state"

// A StateOp is what a StateRequest asks.
type StateOp string

// The operations on shares, and then those on partial outputs.
const (
	// JoinShare makes Share with the definition Value, unless it exists. The reply
	// has its definition.
	JoinShare StateOp = "join"
	// GetRecord and PutRecord read and replace the Value of Key in Share.
	GetRecord StateOp = "get"
	PutRecord StateOp = "put"
	// ForgetShare removes Share.
	ForgetShare StateOp = "forget"

	// KeepPartial makes the O_TMPFILE with this Inode outlast its descriptor, as
	// the partial output called Key.
	KeepPartial StateOp = "keep"
	// NotePartial appends the line Value to the notes of Key.
	NotePartial StateOp = "note"
	// FetchPartial is answered by a reply, then the notes, and then the output.
	FetchPartial StateOp = "fetch"
	// DropPartial removes Key, or every partial output if Key is empty.
	DropPartial StateOp = "drop"
)

// MaxStateValue is the size limit of a StateRequest's Value.
const MaxStateValue = 1000

// A StateRequest is written to StateFile.
type StateRequest struct {
	Op    StateOp `json:"op"`
	Share string  `json:"share,omitempty"`
	// Key is a digest, in hexadecimal.
	Key   string `json:"key,omitempty"`
	Value string `json:"value,omitempty"`
	Inode uint64 `json:"inode,omitempty"`
	// Claim is the token of the hold under which a record is put.
	Claim string `json:"claim,omitempty"`
	// Durable asks that a record be on the disk before the reply.
	Durable bool `json:"durable,omitempty"`
}

// A StateReply answers a StateRequest.
type StateReply struct {
	Error *fault.Error `json:"error,omitempty"`
	Value string       `json:"value,omitempty"`
	// Notes and Output are the sizes of what follows the reply.
	Notes  int64 `json:"notes,omitempty"`
	Output int64 `json:"output,omitempty"`
}

// A StateClient opens StateFile when first used. It is safe for concurrent use.
type StateClient struct {
	Mount *ctl.Mount

	mu      sync.Mutex
	file    io.ReadWriteCloser
	replies *bufio.Reader
}

// Ask makes a request whose reply is one line.
func (c *StateClient) Ask(request StateRequest) (value string, err error) {
	err = c.Stream(request, func(reply StateReply, _ io.Reader) error { value = reply.Value; return nil })
	return value, err
}

// Stream makes a request, and passes its reply and what follows it to read.
func (c *StateClient) Stream(request StateRequest, read func(StateReply, io.Reader) error) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.file == nil {
		c.file, err = OpenControl(c.Mount, StateFile, unix.O_RDWR)
		if err != nil {
			return err
		}
		c.replies = bufio.NewReader(nil)
	}
	c.replies.Reset(c.file) // the last reply need not have been read to its end
	if err := jsonl.Write(c.file, request); err != nil {
		return ctl.Explain(err)
	}
	reply, err := jsonl.Read[StateReply](c.replies)
	switch {
	case err != nil:
		return ctl.Explain(err)
	case reply.Error != nil:
		return reply.Error
	}
	return read(reply, c.replies)
}
