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

// A Device is what a DD has in place of a dataset.
type Device string

// The devices, which are JCL's DD *, DD SYSOUT=* and DD DUMMY.
const (
	InStream Device = "instream" // standard input, as records
	SysOut   Device = "sysout"   // appended to standard output
	Dummy    Device = "dummy"    // empty, and drops what is written
)

// A DeviceDD binds a name that a program uses to a device.
type DeviceDD struct {
	Name   string
	Device Device
}

// ParseDeviceDD reads NAME:DEVICE. It reports false if text names no device.
func ParseDeviceDD(text string) (dd DeviceDD, isDevice bool, err error) {
	spec, _, hasPath := strings.Cut(text, "=")
	name, word, _ := strings.Cut(spec, ":")
	dd = DeviceDD{Name: name, Device: Device(strings.ToLower(word))}
	switch {
	case !slices.Contains([]Device{InStream, SysOut, Dummy}, dd.Device):
		return DeviceDD{}, false, nil
	case hasPath:
		return dd, true, fmt.Errorf("DD %q: %s takes no path; write it as %s", text, dd.Device, spec)
	}
	return dd, true, checkDDName(name)
}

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

func checkDDName(name string) error {
	if name == "" || len(name) > maxDDName || strings.Trim(name, ddNameBytes) != "" {
		return fmt.Errorf("DD %q: a name is 1 to %d letters, digits and _-#@$", name, maxDDName)
	}
	return nil
}

// Check reports what is wrong with the DD's name or keywords.
func (dd DD) Check() error {
	err := checkDDName(dd.Name)
	switch {
	case err != nil:
		return err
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
