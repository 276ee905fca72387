// Package ctlserver serves the files under a mount's .ctl/. Package ctl is their client.
//
// Locks: an open file's mutex comes before shares.mu and Sight.mu, which are leaves.
package ctlserver

import (
	"io/fs"
	"maps"
	"os"
	"slices"
	"syscall"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/job"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/view"
)

// Options say what the control files show.
type Options struct {
	Locks    *locks.Service
	Jobs     *job.Manager
	Store    *store.Store
	Rules    *rules.Keeper
	History  *history.Log
	Versions *versions.Store
	// Activity knows who wrote a file outside any job.
	Activity *activity.Tracker
	// Undo opens the file through which versions are listed and put back.
	Undo func(vfile.Call) (vfile.File, error)
	// Sight says what each user may know of.
	Sight *Sight
	// Status returns the keys and values of the status file.
	Status func() [][2]string
	// Log is the name of the daemon's log in the store, if it is kept there.
	Log string
	// FlushLog writes out what has been logged.
	FlushLog func()
	// Views say what text/, csv/, json/ and concat/ show.
	Views view.Options
	// Memory has the records for a successor. It may be nil.
	Memory *handover.Memory
	// Trees are further directories, by name.
	Trees map[string]vfile.Tree
}

// The modes of the control files.
const readOnly, writeOnly, readWrite = 0o444, 0o222, 0o666

// New returns the control directory.
func New(o Options) vfile.Tree {
	memory := newShares(o.Memory)
	root := directory{
		"status":          memory.table(o.status),
		"metrics":         memory.table(o.metrics()),
		"locks":           memory.table(o.locksText),
		"locks.json":      memory.table(o.locksJSON),
		"contention":      memory.table(o.contentionText),
		"contention.json": memory.table(o.contentionJSON),
		"rules":           memory.table(o.rulesText),
		"rules.json":      memory.table(o.rulesJSON),
		"events":          memory.stream(readOnly, eventsSize, o.events),
		ctl.HistoryFile:   memory.stream(readWrite, historySize, o.settledHistory),
		"command":         file{mode: writeOnly, blocks: true, open: o.command},
		ctl.JobFile:       messageTree{file{mode: readWrite, open: o.job}, memory},
		ctl.ConcatDir:     messageTree{view.Concat(o.Views), memory},
		ctl.VersionsDir:   o.Versions.Tree(),
		ctl.UndoFile:      messageTree{file{mode: readWrite, open: o.Undo}, memory},
		"enq":             enqueues{o},
		"peek":            peek{o.Store},
		ctl.StatDir:       stats{peek{o.Store}, o.Sight, o.Activity},
	}
	root[ctl.CopybookDir] = messageTree{view.Copybooks(o.Views), memory}
	for _, dir := range ctl.ViewDirs {
		root[dir] = view.Records(o.Views, dir, root["peek"])
	}
	if o.Log != "" {
		root["log"] = file{mode: 0o400, open: o.log}
	}
	maps.Copy(root, o.Trees)
	return root
}

func (o Options) job(c vfile.Call) (vfile.File, error) { return o.Jobs.Open(c), nil }

// owner is the user who mounted.
var owner = uint32(os.Geteuid())

// info describes something that belongs to the daemon's user.
func info(mode fs.FileMode) vfile.Info {
	return vfile.Info{Mode: mode, UID: owner, GID: uint32(os.Getegid())}
}

const directoryMode = fs.ModeDir | 0o555

// A directory has fixed entries.
type directory map[string]vfile.Tree

func (d directory) Stat(c vfile.Caller, path []string) (vfile.Info, error) {
	if len(path) == 0 {
		self := info(directoryMode)
		self.Static = true
		return self, nil
	}
	if d[path[0]] == nil {
		return vfile.Info{}, syscall.ENOENT
	}
	return d[path[0]].Stat(c, path[1:])
}

func (d directory) List(c vfile.Caller, path []string) ([]vfile.Info, error) {
	if len(path) > 0 {
		return d[path[0]].List(c, path[1:])
	}
	var infos []vfile.Info
	for _, name := range slices.Sorted(maps.Keys(d)) {
		if entry, err := d[name].Stat(c, nil); err == nil {
			entry.Name = name
			infos = append(infos, entry)
		}
	}
	return infos, nil
}

func (d directory) Open(call vfile.Call, path []string, flags int) (vfile.File, error) {
	return d[path[0]].Open(call, path[1:], flags)
}

// A file is a tree of one.
type file struct {
	mode fs.FileMode
	// blocks is set if a write may wait.
	blocks bool
	open   func(vfile.Call) (vfile.File, error)
}

func (f file) Stat(vfile.Caller, []string) (vfile.Info, error) {
	self := info(f.mode)
	self.Static = !f.blocks
	return self, nil
}

func (file) List(vfile.Caller, []string) ([]vfile.Info, error) { return nil, syscall.ENOTDIR }

func (f file) Open(call vfile.Call, _ []string, flags int) (vfile.File, error) {
	if writes(flags) && f.mode&0o222 == 0 { // the kernel lets root try
		return nil, syscall.EACCES
	}
	return f.open(call)
}

func writes(flags int) bool { return flags&(syscall.O_ACCMODE|syscall.O_TRUNC) != syscall.O_RDONLY }
