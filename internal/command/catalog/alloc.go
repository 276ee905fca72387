// Package catalog defines and describes datasets, as a client of their mount.
// Describing or labelling one that exists takes no enqueue. It also labels, checks
// and concatenates the datasets of a job.
package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
)

// A Definition is what to make of a path.
type Definition struct {
	// Format replaces the attributes or, if it has no RecFM, amends them.
	Format record.Format
	// Copybook, if set, describes the fields of a record.
	Copybook *Copybook
	// Limit, if set, makes it a generation data group, whose new generations
	// take the Format.
	Limit int
}

// An InvalidError says why a Definition describes no dataset.
type InvalidError struct{ error }

// Alloc creates a dataset or a group at path, or labels the one that is there.
// If it fails it leaves nothing new behind.
func Alloc(m *ctl.Mount, path string, def Definition) error {
	info, err := os.Stat(path)
	exists := err == nil
	switch {
	case !exists && !errors.Is(err, fs.ErrNotExist):
		return err
	case !exists:
	case def.Limit != 0 && !info.IsDir():
		return errors.New("it is a file, and a group is a directory; choose another name")
	case def.Limit == 0 && !info.Mode().IsRegular() && limitOf(path) == 0:
		return errors.New("it is not a regular file; to make a directory a group, add --gdg --limit N")
	}
	def.Format, err = amend(m, path, exists, def)
	if err != nil {
		return err
	}
	if exists {
		return label(path, def)
	}
	return create(path, def)
}

// amend returns the whole format that a dataset is to have.
func amend(m *ctl.Mount, path string, exists bool, def Definition) (record.Format, error) {
	f := def.Format
	if exists && f.RecFM == "" && (f != record.Format{} || def.Copybook != nil) {
		old, err := record.FormatOf(path)
		if err != nil {
			return f, err
		}
		f.RecFM = old.RecFM
		f = complete(f, old)
		f.Copybook = old.Copybook // which withCopybook checks against any new lrecl
	}
	f, err := withCopybook(m, f, def)
	if err != nil {
		return f, err
	}
	if f.CodePage != "" {
		f.RecFM = cmp.Or(f.RecFM, record.Text)
	}
	if f.Variable() {
		f.RDW = cmp.Or(f.RDW, record.ZOS)
	}
	if err := f.Check(); err != nil {
		return f, InvalidError{err}
	}
	return f, nil
}

// complete fills in what f leaves unsaid from old, as far as that applies to
// f's kind of record.
func complete(f, old record.Format) record.Format {
	f.CodePage = cmp.Or(f.CodePage, old.CodePage)
	if f.Fixed() && old.Fixed() || f.Variable() && old.Variable() {
		f.LRecL, f.RDW = cmp.Or(f.LRecL, old.LRecL), cmp.Or(f.RDW, old.RDW)
		if !f.BDW && !f.NoBDW {
			f.BDW, f.NoBDW = old.BDW, old.NoBDW
		}
	}
	if f.Agrees(old) {
		f.Copybook = old.Copybook
	}
	return f
}

// Misfit reports how the file at path plainly fails to have its format. It takes
// no enqueue, and reads only the start of the file.
func Misfit(m *ctl.Mount, path string) error {
	name, err := m.Resolve(path)
	if err != nil {
		return err
	}
	f, err := record.FormatOf(path)
	if err != nil || !f.Fixed() && !f.Variable() && f.Copybook == "" {
		return err
	}
	err = peek(m, name, func(file *os.File, size int64) error {
		if f.Lines() {
			return checkFirstLine(m, file, f)
		}
		if err := record.Notice(file, size, f); err == record.ErrIndexed {
			return nil
		} else if err != nil {
			return err
		}
		s, err := record.NewSplitter(file, size, f)
		if err == nil && size > 0 {
			_, err = s.Next(misfitSample)
		}
		return err
	})
	if errors.Is(err, fs.ErrPermission) { // one may label what one may not read
		return nil
	}
	return err
}

// misfitSample is how many bytes of records Misfit reads.
const misfitSample = 1 << 20

// peek lets use read a dataset that is a regular file, and takes no enqueue.
func peek(m *ctl.Mount, name string, use func(file *os.File, size int64) error) error {
	file, err := os.Open(m.Control("peek/" + name))
	if err != nil {
		return withoutPath(err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return withoutPath(err)
	}
	return use(file, info.Size())
}

func create(path string, def Definition) (err error) {
	if def.Limit != 0 {
		err = os.Mkdir(path, 0o777)
	} else {
		// While it is open, no one can read it unlabelled.
		var file *os.File
		file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err == nil {
			defer file.Close()
		}
	}
	switch {
	case errors.Is(err, fs.ErrExist): // someone else was first
		return label(path, def)
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("its directory does not exist; make that first")
	case err != nil:
		return errors.Unwrap(err)
	}
	err = label(path, def)
	if err != nil {
		_ = os.Remove(path) // err is the one to report
	}
	return err
}

func label(path string, def Definition) (err error) {
	if def.Format.RecFM != "" {
		err = record.Label(path, def.Format)
	}
	if err == nil && def.Limit != 0 {
		err = unix.Setxattr(path, dataset.LimitAttr, []byte(strconv.Itoa(def.Limit)), 0)
	}
	if errors.Is(err, unix.ENOTSUP) {
		return fmt.Errorf("the backing filesystem has no extended attributes (xattrs), which dsfs needs for record formats and groups; "+
			"keep the data on one that has, such as ext4, XFS or Btrfs: %w", unix.ENOTSUP)
	}
	return err
}

// limitOf returns the limit of the group at path, or 0 if it is not one.
func limitOf(path string) int {
	var value [32]byte
	n, err := unix.Getxattr(path, dataset.LimitAttr, value[:])
	if err != nil {
		return 0
	}
	limit, _ := strconv.Atoi(string(value[:n]))
	return limit
}
