package view

import (
	"os"

	"dsfs/dataset/record"
	"dsfs/internal/daemon/vfile"
)

// checkRewrite reports why the records of an open dataset must not be replaced by text.
func checkRewrite(c vfile.Caller, file *os.File, f record.Format) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return record.CheckRewrite(&source{file: file, tid: c.TID}, info.Size(), f)
}
