package ctl

import (
	"bufio"
	"fmt"
	"os"
	"time"

	"dsfs/internal/common/fault"
	"dsfs/internal/common/jsonl"
)

const (
	// VersionsDir is the control directory that shows each version as PATH/ID.
	VersionsDir = "versions"
	// UndoFile takes one UndoRequest, as a line of JSON, and then reads as one UndoReply.
	UndoFile = "undo"
	// VersionLayout is the time layout of a version's id, which is in UTC.
	VersionLayout = "20060102T150405.000000Z"
)

// An UndoAction is what an UndoRequest asks for.
type UndoAction string

// The values of UndoAction.
const (
	ListVersions  UndoAction = "list"
	PurgeVersions UndoAction = "purge"
	UndoFiles     UndoAction = "undo"
	UndoJob       UndoAction = "undo_job"
)

// An UndoRequest is about the versions of some datasets, or about a job's last run.
type UndoRequest struct {
	Action UndoAction `json:"action"`
	Names  []Text     `json:"names,omitempty"`
	Job    Text       `json:"job,omitempty"`
	// ID or At chooses the version for UndoFiles.
	ID     string    `json:"id,omitempty"`
	At     time.Time `json:"at,omitzero"`
	DryRun bool      `json:"dry_run,omitempty"`
	// Umask applies to the directories that an undo has to make again.
	Umask uint32 `json:"umask,omitempty"`
}

// An UndoReply answers an UndoRequest.
type UndoReply struct {
	// Versions are those listed or purged: by path, and then newest first.
	Versions []Version `json:"versions,omitempty"`
	// Changes are what an undo did, or would do.
	Changes []UndoChange `json:"changes,omitempty"`
	// Ended is when the run ended that UndoJob takes back.
	Ended time.Time    `json:"ended,omitzero"`
	Error *fault.Error `json:"error,omitempty"`
}

// A Version is content that a path no longer has.
type Version struct {
	Path string `json:"path"`
	// PathEncoded is set if the path is not UTF-8.
	PathEncoded Text   `json:"path_encoded,omitempty"`
	ID          string `json:"id"`
	// Time is when the path lost the content.
	Time    time.Time `json:"time"`
	Why     string    `json:"why"`
	UID     uint32    `json:"uid"`
	Program string    `json:"program,omitempty"`
	Job     string    `json:"job,omitempty"`
	Size    int64     `json:"size"`
	// Offset is set for what a failed append had added: it is where that began.
	Offset int64 `json:"offset,omitempty"`
}

// An UndoChange is what an undo does to one path.
type UndoChange struct {
	Path string `json:"path"`
	// PathEncoded is set if the path is not UTF-8.
	PathEncoded Text `json:"path_encoded,omitempty"`
	// Effect is "restored" or "removed".
	Effect string `json:"effect"`
	// ID is the version that is put back, unless a job is undone.
	ID string `json:"id,omitempty"`
}

// Undo sends a request to UndoFile, and waits for its answer.
func (m *Mount) Undo(request UndoRequest) (reply UndoReply, err error) {
	line := jsonl.Line(request)
	if len(line) > MaxMessage {
		return reply, fmt.Errorf("the paths take more than %d MiB; name fewer at a time", MaxMessage>>20)
	}
	file, err := os.OpenFile(m.Control(UndoFile), os.O_RDWR, 0)
	if err != nil {
		return reply, explainDead(err)
	}
	defer file.Close()
	if _, err := file.Write(line); err != nil {
		return reply, Explain(err)
	}
	reply, err = jsonl.Read[UndoReply](bufio.NewReaderSize(file, 64<<10))
	if err == nil && reply.Error != nil {
		return reply, reply.Error
	}
	return reply, explainDead(err)
}
