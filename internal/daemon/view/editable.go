package view

import (
	"fmt"
	"os"
	"syscall"

	"dsfs/dataset/record"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/vfile"
)

// checkWritable reports why no text may be written to a dataset: its copybook says
// that its records are not text.
func (t *textTree) checkWritable(c vfile.Caller, name string) error {
	file, _, err := t.open(c.User(), name, syscall.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	format, err := formatOf(file)
	if err != nil || format.Copybook == "" {
		return err
	}
	book, err := t.copybookOf(format)
	if err != nil {
		return err
	}
	if item := book.BinaryItem(); item != "" {
		return fault.New(syscall.EILSEQ, fmt.Sprintf("its field %s is not text, so writing text would corrupt it; change it with a program that knows its layout", item))
	}
	return nil
}

// checkRewrite reports why the records of an open dataset must not be replaced by text.
func checkRewrite(c vfile.Caller, file *os.File, f record.Format) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return record.CheckRewrite(&source{file: file, tid: c.TID}, info.Size(), f)
}
