package txn

import (
	"hash/crc32"
	"path"
)

// The times of a larger directory are not restored, since its names would take long to
// read. A job may have very many steps, so theirs is the lower limit.
const (
	maxListedSize       = 16 << 20
	maxListedSizeInStep = 64 << 10
)

// noteListing journals the times of a target's directory, with a checksum of its names.
// An outsider may add a name meanwhile, and the old times would then hide that.
func (t *Txn) noteListing(at *target) error {
	id := IDOf(&at.parent)
	f := t.files[id]
	if !t.header.Tree || f.own || f.listed || at.parent.Size > maxListedSize || t.step != 0 && at.parent.Size > maxListedSizeInStep {
		return nil
	}
	if sum, err := sumOfNames(place{at.dir, "."}); err == nil { // the daemon need not be able to read it
		if err := t.record(Record{Op: Listed, Name: path.Dir(at.name), Dir: true, Attrs: attrsOf(&at.parent), Sum: &sum}); err != nil {
			return err
		}
	}
	f.listed = true
	t.setFile(id, f)
	return nil
}

func sumOfNames(dir place) (sum uint32, err error) {
	names, err := dir.list(0)
	for _, name := range names {
		sum += crc32.ChecksumIEEE([]byte(name))
	}
	return sum, err
}
