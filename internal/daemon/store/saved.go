package store

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
)

// A savedCopy describes a saved copy as it was made, so that a damaged one is
// never put in a dataset's place.
type savedCopy struct {
	Size int64 `json:"size,string"`
	// CRC is of the whole copy if that is small, and otherwise of blocks spread
	// evenly over it. To read it all would cost far more than a reflink does.
	CRC uint32 `json:"crc"`
}

const (
	sampleBlocks = 64
	sampleSize   = 64 << 10
)

var errCopyMissing = errors.New("its saved copy is missing, so it was left as it is; check it before you use it")

func describeCopy(f *os.File) (*savedCopy, error) {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	sum, buf := crc32.NewIEEE(), make([]byte, min(size+1, sampleSize))
	for i := int64(0); i < sampleBlocks && i*sampleSize < size; i++ {
		at := max(i*sampleSize, (size-sampleSize)/(sampleBlocks-1)*i)
		if _, err := io.CopyBuffer(sum, io.NewSectionReader(f, at, sampleSize), buf); err != nil {
			return nil, err
		}
	}
	return &savedCopy{Size: size, CRC: sum.Sum32()}, nil
}

// check reports how f differs from the copy. If the intent has no description,
// any file passes.
func (want *savedCopy) check(f *os.File) error {
	if want == nil {
		return nil
	}
	switch have, err := describeCopy(f); {
	case err != nil:
		return withoutPath(err)
	case have.Size != want.Size:
		return fmt.Errorf("its saved copy has %d bytes in place of %d, so it was left as it is", have.Size, want.Size)
	case have.CRC != want.CRC:
		return errors.New("its saved copy has been altered, so it was left as it is")
	}
	return nil
}

// alreadyRestored accounts for a saved copy that is gone. That is right only if a
// daemon renamed it into place, and then died.
func (a *Allocation) alreadyRestored(e entry) error {
	if !a.resumed {
		return errCopyMissing
	}
	if e.Saved != nil {
		file, _, err := a.openDataset(e, os.O_RDONLY)
		if err != nil {
			return errCopyMissing
		}
		defer file.Close()
		if e.Saved.check(file) != nil {
			return errCopyMissing
		}
	}
	return a.store.inParent(a.intent.Job.User, string(e.Dataset), func(int, string) error { return nil })
}
