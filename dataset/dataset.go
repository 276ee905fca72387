// Package dataset is the backing store: ordinary files under one directory,
// and dsfs's private state beside them.
//
// A dataset's name is its clean path below that directory, and "." is the
// directory itself. Every name is resolved from a descriptor, never through a
// symbolic link, so no swap of a link can lead a privileged daemon out of the
// tree, and the directory stays usable after a mount has covered it.
//
// The package takes no enqueues. Its callers hold them.
//
// These names are the public part of dsfs/internal/store. To read the methods of
// a type, run for example 'go doc dsfs/internal/store.Store'.
package dataset

import "dsfs/internal/store"

type (
	// A Store is an open backing directory. It opens and describes datasets,
	// allocates them to jobs, and recovers the jobs of a dead daemon.
	Store = store.Store
	// Options say how a Store is shared.
	Options = store.Options
	// A User is someone on whose behalf the store is used.
	User = store.User
	// A Temp is a regular file that has no name until it is published.
	Temp = store.Temp
	// A Job is what the store knows of a job that allocates datasets.
	Job = store.Job
	// A DD (data definition) binds a name that a program uses to a dataset.
	DD = store.DD
	// An Allocation is the datasets of one job, from Allocate until End has
	// applied their dispositions.
	Allocation = store.Allocation
	// A Group is a generation data group as it stood when it was read.
	Group = store.Group
	// A Status says what a job expects of a dataset, and how it holds it.
	Status = store.Status
	// A Disposition says what becomes of a dataset when its job ends.
	Disposition = store.Disposition
	// An Outcome is how a job ended.
	Outcome = store.Outcome
)

// The statuses of a DD.
const (
	SHR = store.SHR // it exists, and is shared
	OLD = store.OLD // it exists
	New = store.New // it does not exist, and is created empty
	Mod = store.Mod // it is created if absent, and every write appends
)

// The dispositions of a DD.
const (
	Keep   = store.Keep
	Delete = store.Delete
	// Restore puts back what was there before the job, which may be nothing.
	Restore = store.Restore
)

// The outcomes of a job.
const (
	Normal   = store.Normal
	Abnormal = store.Abnormal
	// Unstarted means that the command never ran. What was created for it is
	// removed, and no disposition applies.
	Unstarted = store.Unstarted
)

const (
	// StateDir is the directory, in the root, that holds dsfs's private state.
	StateDir = store.StateDir
	// LimitAttr is the extended attribute that makes a directory a generation
	// data group. It holds the number of generations to keep, in decimal.
	LimitAttr = store.LimitAttr
	// MaxGenerations is the highest limit.
	MaxGenerations = store.MaxGenerations
)

// ErrUnfinished is wrapped by the error from Allocate, End or Recover if a job
// is still in the journal. Keep its datasets from use, and try again.
var ErrUnfinished = store.ErrUnfinished

// Open claims dir as a backing directory, creating its private state if need be.
func Open(dir string, opts Options) (*Store, error) { return store.Open(dir, opts) }

// CheckName reports why name cannot be a dataset's name. The error wraps EINVAL.
func CheckName(name string) error { return store.CheckName(name) }

// IsGeneration reports whether a file name has the form of G0042V00.
func IsGeneration(base string) bool { return store.IsGeneration(base) }

// FDPath returns a path that leads to whatever fd has open, for the system
// calls that take no O_PATH descriptor.
//
// Deprecated: only the dsfs daemon has a use for it.
func FDPath(fd int) string { return store.FDPath(fd) }
