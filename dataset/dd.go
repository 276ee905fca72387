package dataset

import (
	"fmt"
	"slices"
	"strings"
)

// A Status says what a job expects of a dataset, and how it holds it.
type Status string

// The statuses of a DD.
const (
	SHR Status = "shr" // it exists, and is shared
	OLD Status = "old" // it exists
	New Status = "new" // it does not exist, and is created empty
	Mod Status = "mod" // it is created if absent, and every write appends
)

// A Disposition says what becomes of a dataset when its job ends.
type Disposition string

// The dispositions of a DD.
const (
	Keep   Disposition = "keep"
	Delete Disposition = "delete"
	// Restore puts back what was there before the job, which may be nothing.
	Restore Disposition = "restore"
)

// A DD (data definition) binds a name that a program uses to a dataset.
type DD struct {
	Name, Dataset    string
	Status           Status
	Normal, Abnormal Disposition
}

const (
	maxDDName   = 64
	ddNameBytes = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-#@$"
)

// Check reports what is wrong with the DD's name or keywords.
func (dd DD) Check() error {
	var err error
	switch {
	case dd.Name == "" || len(dd.Name) > maxDDName || strings.Trim(dd.Name, ddNameBytes) != "":
		return fmt.Errorf("DD %q: a name is 1 to %d letters, digits and _-#@$", dd.Name, maxDDName)
	case !slices.Contains([]Status{SHR, OLD, New, Mod}, dd.Status):
		err = fmt.Errorf("the status is %q; use shr, old, new or mod", dd.Status)
	case dd.Normal != Keep && dd.Normal != Delete:
		err = fmt.Errorf("the normal disposition is %q; use keep, catlg or delete", dd.Normal)
	case !slices.Contains([]Disposition{Keep, Delete, Restore}, dd.Abnormal):
		err = fmt.Errorf("the abnormal disposition is %q; use keep, catlg, delete or restore", dd.Abnormal)
	}
	return dd.Wrap(err)
}

// Exclusive reports whether the job must hold the dataset OLD. It must if a
// disposition could change the dataset, whatever the status.
func (dd DD) Exclusive() bool { return dd.Status != SHR || dd.Disposes() }

// Disposes reports whether the end of the job can change the dataset.
func (dd DD) Disposes() bool { return dd.Normal != Keep || dd.Abnormal != Keep }

// Wrap names the DD in err.
func (dd DD) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("DD %s: %w", dd.Name, err)
}

// An Effect is what a job's end did to a dataset.
type Effect string

// The effects, other than keeping it as it is.
const (
	Deleted  Effect = "delete"
	Restored Effect = "restore"
	// SetAside means that a generation was renamed, and did not join its group.
	SetAside Effect = "set-aside"
	// Failed means that the disposition could not be applied.
	Failed Effect = "failed"
)
