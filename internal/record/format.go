// Package record finds the record boundaries in a dataset: lines, CSV rows,
// and fixed and variable records. It works in constant memory, and never
// hands out the data, only offsets into it.
package record

import (
	"cmp"
	"errors"
	"fmt"
)

// A RecFM is a record format.
type RecFM string

// The record formats. A Linux file has no blocks, so FB is laid out like F and
// VB like V. CSV is a way to read text, and never a dataset's attribute.
const (
	Text RecFM = "text"
	CSV  RecFM = "csv"
	F    RecFM = "f"
	FB   RecFM = "fb"
	V    RecFM = "v"
	VB   RecFM = "vb"
	U    RecFM = "u"
)

// An RDW is a style of record descriptor word: a big-endian 16-bit length and
// two zero bytes, ahead of each variable record.
type RDW string

const (
	// ZOS lengths count the descriptor word.
	ZOS RDW = "zos"
	// GnuCOBOL lengths count only the data.
	GnuCOBOL RDW = "gnucobol"
)

const (
	// maxFixed is the longest record that GnuCOBOL can declare.
	maxFixed    = 64 << 20
	maxVariable = 1<<16 - 1
)

// A Format says how a dataset divides into records. The zero Format is that
// of an unlabelled file, which is read as Text.
type Format struct {
	RecFM RecFM `json:"recfm,omitempty"`
	// LRecL is the length of a fixed record. For variable records it is the
	// most that a descriptor word may give, or 0 for no limit.
	LRecL int `json:"lrecl,omitempty"`
	// RDW is ZOS if empty.
	RDW RDW `json:"rdw,omitempty"`
}

// Fixed reports whether all records have the length LRecL.
func (f Format) Fixed() bool { return f.RecFM == F || f.RecFM == FB }

// Variable reports whether each record starts with a descriptor word.
func (f Format) Variable() bool { return f.RecFM == V || f.RecFM == VB }

// Check reports why f describes no dataset.
func (f Format) Check() error {
	switch cmp.Or(f.RecFM, Text) {
	case F, FB:
		if f.LRecL < 1 || f.LRecL > maxFixed {
			return fmt.Errorf("fixed records need an lrecl from 1 to %d", maxFixed)
		}
	case V, VB:
		if f.RDW != "" && f.RDW != ZOS && f.RDW != GnuCOBOL {
			return fmt.Errorf("rdw %q is neither zos nor gnucobol", f.RDW)
		}
		if least := f.counted() + 1; f.LRecL != 0 && (f.LRecL < least || f.LRecL > maxVariable) {
			return fmt.Errorf("the lrecl of these variable records must be from %d to %d", least, maxVariable)
		}
		return nil
	case Text, CSV, U:
		if f.LRecL != 0 {
			return errors.New("an lrecl needs recfm f, fb, v or vb")
		}
	default:
		return fmt.Errorf("recfm %q is not one of text, f, fb, v, vb and u", f.RecFM)
	}
	if f.RDW != "" {
		return errors.New("an rdw needs recfm v or vb")
	}
	return nil
}

// counted returns how much of a descriptor word its own length includes.
func (f Format) counted() int {
	if f.RDW == GnuCOBOL {
		return 0
	}
	return rdwSize
}
