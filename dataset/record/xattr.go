package record

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	attrRecFM    = "user.dsfs.recfm"
	attrLRecL    = "user.dsfs.lrecl"
	attrRDW      = "user.dsfs.rdw"
	attrBDW      = "user.dsfs.bdw"
	attrCodePage = "user.dsfs.codepage"
	attrCopybook = "user.dsfs.copybook"
)

// MaxCopybook is the longest Format.Copybook. On ext4, all the attributes of a
// file share about 4,000 bytes.
const MaxCopybook = 2400

// FormatOf returns the format in the attributes of the file at path, without
// opening it. A file with none has the zero Format.
func FormatOf(path string) (Format, error) {
	return readFormat(func(attr string, value []byte) (int, error) { return unix.Getxattr(path, attr, value) })
}

// FormatOfEntry is FormatOf, but does not follow a final symbolic link.
func FormatOfEntry(path string) (Format, error) {
	return readFormat(func(attr string, value []byte) (int, error) { return unix.Lgetxattr(path, attr, value) })
}

// FormatOfFile is FormatOf for an open file.
func FormatOfFile(file *os.File) (Format, error) {
	fd := int(file.Fd())
	return readFormat(func(attr string, value []byte) (int, error) { return unix.Fgetxattr(fd, attr, value) })
}

type getxattr func(attr string, value []byte) (int, error)

func (get getxattr) text(attr string) (string, error) {
	value, err := get.exact(attr, 64)
	return strings.ToLower(value), err
}

func (get getxattr) exact(attr string, limit int) (string, error) {
	value := make([]byte, limit)
	n, err := get(attr, value)
	if err == unix.ENODATA || err == unix.ENOTSUP {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("read %s: %w", attr, err)
	}
	return strings.TrimSpace(string(value[:n])), nil
}

func readFormat(get getxattr) (Format, error) {
	recfm, err := get.text(attrRecFM)
	if recfm == "" {
		return Format{}, err
	}
	lrecl, lreclErr := get.text(attrLRecL)
	rdw, rdwErr := get.text(attrRDW)
	bdw, bdwErr := get.text(attrBDW)
	page, pageErr := get.text(attrCodePage)
	copybook, copybookErr := get.exact(attrCopybook, MaxCopybook)
	if err := errors.Join(lreclErr, rdwErr, bdwErr, pageErr, copybookErr); err != nil {
		return Format{}, err
	}
	f := Format{RecFM: RecFM(recfm), RDW: RDW(rdw), BDW: bdw == "yes", NoBDW: bdw == "no", CodePage: CodePage(page), Copybook: copybook}
	f.LRecL, err = strconv.Atoi(lrecl)
	switch {
	case lrecl != "" && err != nil:
		err = fmt.Errorf("lrecl %q is not a number", lrecl)
	case bdw != "" && !f.BDW && !f.NoBDW:
		err = fmt.Errorf("bdw %q is neither yes nor no", bdw)
	default:
		err = f.Check()
	}
	if err != nil {
		return Format{}, fmt.Errorf("bad attributes: %w; set them again with 'dsfs alloc'", err)
	}
	return f, nil
}

// Label makes f the format in the attributes of the file at path. The error
// wraps ENOTSUP if the filesystem has no extended attributes.
func Label(path string, f Format) error {
	return writeFormat(f, func(attr, value string) error {
		if value == "" {
			return unix.Removexattr(path, attr)
		}
		return unix.Setxattr(path, attr, []byte(value), 0)
	})
}

// LabelFile is Label for an open file.
func LabelFile(file *os.File, f Format) error {
	fd := int(file.Fd())
	return writeFormat(f, func(attr, value string) error {
		if value == "" {
			return unix.Fremovexattr(fd, attr)
		}
		return unix.Fsetxattr(fd, attr, []byte(value), 0)
	})
}

// writeFormat calls set for every attribute. An empty value means to remove it.
func writeFormat(f Format, set func(attr, value string) error) error {
	if err := f.Check(); err != nil {
		return err
	}
	lrecl, bdw := "", ""
	if f.LRecL != 0 {
		lrecl = strconv.Itoa(f.LRecL)
	}
	if f.BDW {
		bdw = "yes"
	} else if f.NoBDW {
		bdw = "no"
	}
	// The others mean nothing without the RECFM, so that goes last. The copybook goes
	// first, since it is the one that may find no room.
	for _, attr := range [][2]string{
		{attrCopybook, f.Copybook}, {attrLRecL, lrecl}, {attrRDW, string(f.RDW)}, {attrBDW, bdw},
		{attrCodePage, string(f.CodePage)}, {attrRecFM, string(f.RecFM)},
	} {
		if err := set(attr[0], attr[1]); err != nil && err != unix.ENODATA {
			return fmt.Errorf("set %s: %w", attr[0], err)
		}
	}
	return nil
}
