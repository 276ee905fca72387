package ctlserver

import (
	"dsfs/enq"
	"dsfs/internal/common/history"
	"dsfs/internal/daemon/handover"
)

// These are what the open control files keep for the daemon's successor.

type enqueueRecord struct{ Token enq.Token }

func (enqueueRecord) RecordKind() handover.Kind { return "cenq" }

type eventsRecord struct {
	// Seen numbers the last event that the reader has had, once it has also read Unread.
	Seen   uint64
	Unread []byte `cbor:",omitempty"`
}

func (eventsRecord) RecordKind() handover.Kind { return "cevt" }

type historyRecord struct {
	// Groups are those that the opener had.
	Groups []int  `cbor:",omitempty"`
	Query  []byte `cbor:",omitempty"`
	// Reading is set by the first read.
	Reading bool            `cbor:",omitempty"`
	Places  []history.Place `cbor:",omitempty"`
	Unread  []byte          `cbor:",omitempty"`
}

func (historyRecord) RecordKind() handover.Kind { return "chis" }

// A commandRecord says how far a write of commands has got.
type commandRecord struct {
	Text string `cbor:",omitempty"`
	// Done is how many have succeeded. Running is set if the next may have taken effect.
	Done    int  `cbor:",omitempty"`
	Running bool `cbor:",omitempty"`
}

func (commandRecord) RecordKind() handover.Kind { return "ccmd" }

// A chargeRecord says what the messages written to an open file count for. The file's
// slot is taken by what they said.
type chargeRecord struct {
	Open  uint64
	Steps int
}

func (chargeRecord) RecordKind() handover.Kind { return "cchg" }
