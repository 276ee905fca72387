// Package record knows how a dataset divides into records: lines, CSV rows, and
// fixed and variable records. It finds their boundaries, checks them, and
// converts them to and from lines of UTF-8, all in bounded memory.
package record

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A RecFM is a record format.
type RecFM string

// The record formats. FB is laid out like F, and VB like V. In FBA and VBA the
// first byte of each record is a printer's control character. CSV is a way to
// read text, and never a dataset's attribute.
const (
	Text RecFM = "text"
	CSV  RecFM = "csv"
	F    RecFM = "f"
	FB   RecFM = "fb"
	FBA  RecFM = "fba"
	V    RecFM = "v"
	VB   RecFM = "vb"
	VBA  RecFM = "vba"
	U    RecFM = "u"
)

const recFMChoices = "choose one of text, f, fb, fba, v, vb, vba and u"

// ParseRecFM reads the name of a dataset's record format, in any letter case.
func ParseRecFM(name string) (RecFM, error) {
	switch recfm := RecFM(strings.ToLower(name)); recfm {
	case Text, F, FB, FBA, V, VB, VBA, U:
		return recfm, nil
	case "vs", "vbs", "vsa", "vbsa":
		return "", fmt.Errorf("recfm %s has spanned records, which dsfs does not read; %s", recfm, recFMChoices)
	}
	return "", fmt.Errorf("recfm %q is unknown; %s", name, recFMChoices)
}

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
	maxFixed = 64 << 20
	// maxVariable is the most that a descriptor word can give, and maxZOS the most that z/OS takes.
	maxVariable = 1<<16 - 1
	maxZOS      = 32760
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
	// BDW is set if variable records come in blocks, each after a block
	// descriptor word.
	BDW bool `json:"bdw,omitempty"`
	// NoBDW is set if the user has said that they do not, however they look.
	NoBDW bool `json:"-"`
	// CodePage is UTF8 if empty.
	CodePage CodePage `json:"codepage,omitempty"`
	// Copybook describes the fields of a record, if it is not empty. It is in the
	// stored form of package copybook, which is not for people to read.
	Copybook string `json:"-"`
}

// Fixed reports whether all records have the length LRecL.
func (f Format) Fixed() bool { return f.RecFM == F || f.RecFM == FB || f.RecFM == FBA }

// Variable reports whether each record starts with a descriptor word.
func (f Format) Variable() bool { return f.RecFM == V || f.RecFM == VB || f.RecFM == VBA }

// Lines reports whether the records are lines.
func (f Format) Lines() bool { return f.RecFM == "" || f.RecFM == Text }

// Check reports why f describes no dataset.
func (f Format) Check() error {
	if f.CodePage != "" && f.CodePage != UTF8 && f.CodePage.Page() == nil {
		return unknownCodePage(string(f.CodePage))
	}
	switch {
	case f.Variable():
		return f.checkVariable()
	case f.Fixed():
		if f.LRecL < 1 || f.LRecL > maxFixed {
			return fmt.Errorf("fixed records need an lrecl from 1 to %d", maxFixed)
		}
	case !f.Lines() && f.RecFM != CSV && f.RecFM != U:
		_, err := ParseRecFM(string(f.RecFM))
		return cmp.Or(err, fmt.Errorf("recfm %q is not in lower case", f.RecFM))
	case f.LRecL != 0:
		return errors.New("an lrecl needs recfm f, fb, fba, v, vb or vba")
	}
	if f.RecFM == U && f.Copybook != "" {
		return errors.New("a copybook needs records, and recfm u has none; choose another recfm")
	}
	if f.RDW != "" {
		return errors.New("an rdw needs recfm v, vb or vba")
	}
	if f.BDW {
		return errors.New("only recfm v, vb and vba have block descriptor words")
	}
	return nil
}

func (f Format) checkVariable() error {
	switch least := f.counted() + 1; {
	case f.RDW != "" && f.RDW != ZOS && f.RDW != GnuCOBOL:
		return fmt.Errorf("rdw %q is neither zos nor gnucobol", f.RDW)
	case f.BDW && f.RDW == GnuCOBOL:
		return errors.New("block descriptor words need rdw zos, since GnuCOBOL writes none")
	case f.LRecL != 0 && (f.LRecL < least || f.LRecL > maxVariable):
		return fmt.Errorf("the lrecl of these variable records must be from %d to %d", least, maxVariable)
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

// Agrees reports whether a program that reads f can read other too. Variable
// records may differ in their limit, since each gives its own length.
func (f Format) Agrees(other Format) bool { return f.essence() == other.essence() }

// essence returns f with one spelling for each thing that a reader can see.
func (f Format) essence() Format {
	f.RecFM, f.CodePage, f.NoBDW = cmp.Or(f.RecFM, Text), cmp.Or(f.CodePage, UTF8), false
	f.Copybook = ""
	if f.Variable() {
		f.LRecL, f.RDW = 0, cmp.Or(f.RDW, ZOS)
	}
	switch f.RecFM {
	case F:
		f.RecFM = FB
	case V:
		f.RecFM = VB
	}
	return f
}

// Flags returns the flags of 'dsfs alloc' that give a dataset the format.
func (f Format) Flags() string {
	flags := "--recfm " + string(cmp.Or(f.RecFM, Text))
	if f.LRecL != 0 {
		flags += " --lrecl " + strconv.Itoa(f.LRecL)
	}
	if f.RDW == GnuCOBOL {
		flags += " --rdw gnucobol"
	}
	if f.BDW {
		flags += " --bdw"
	}
	if f.CodePage != "" {
		flags += " --codepage " + string(f.CodePage)
	}
	return flags
}

// ParseFormat reads RECFM[,LRECL[,CODEPAGE]]. LRECL may be empty. The words zos,
// gnucobol and bdw may come anywhere after RECFM.
func ParseFormat(text string) (f Format, err error) {
	words := strings.Split(strings.ToLower(text), ",")
	f.RecFM, err = ParseRecFM(words[0])
	if err != nil {
		return Format{}, err
	}
	var rest []string
	for _, word := range words[1:] {
		switch word {
		case string(ZOS), string(GnuCOBOL):
			f.RDW = RDW(word)
		case "bdw":
			f.BDW = true
		default:
			rest = append(rest, word)
		}
	}
	if len(rest) > 2 {
		return Format{}, errors.New("write a format as RECFM[,LRECL[,CODEPAGE]], and add gnucobol or bdw if need be")
	}
	rest = append(rest, "", "")
	f.LRecL, err = strconv.Atoi(cmp.Or(rest[0], "0"))
	if err != nil {
		return Format{}, fmt.Errorf("lrecl %q is not a number; to give a code page alone, leave LRECL empty, as in text,,037", rest[0])
	}
	if rest[1] != "" {
		f.CodePage, err = ParseCodePage(rest[1])
		if err != nil {
			return Format{}, err
		}
	}
	return f, f.Check()
}
