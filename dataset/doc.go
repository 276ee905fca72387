// Package dataset says what a dataset is: its name, the generations of a group,
// and the DDs and dispositions by which a job uses it. Package record, beneath
// it, has the record formats and code pages. Neither needs a mount or a daemon.
//
// A dataset's name is its clean path below the root of the mount, and "." is the
// root itself.
package dataset
