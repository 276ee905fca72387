package store

import (
	"encoding/binary"
	"slices"
	"strconv"

	"dsfs/dataset"

	"golang.org/x/sys/unix"
)

// GnuCOBOL keeps an indexed file as Berkeley DB B-trees: the records in PATH, and
// each alternate key in PATH.1, PATH.2 and so on. A name proves nothing, since a
// rotated log or an old copy has such names too. But Berkeley DB gives each file
// that one process creates a serial number, a fixed step above the last.
const (
	btreeMagic   = 0x053162
	magicOffset  = 12
	serialOffset = 64
	serialStep   = 100_000
)

// alternateKeys returns the files that hold the alternate keys of a dataset. The
// last is first, so that those that remain after a crash can be found again.
func (s *Store) alternateKeys(u User, name string) (keys []string) {
	_ = u.Do(func() error { // what the user cannot read, their program did not use
		first, ok := s.btreeSerial(name)
		for n := uint32(1); ok; n++ {
			key := name + "." + strconv.Itoa(int(n))
			serial, isTree := s.btreeSerial(key)
			ok = isTree && serial == first+n*serialStep
			if ok {
				keys = append(keys, key)
			}
		}
		return nil
	})
	slices.Reverse(keys)
	return keys
}

func (s *Store) btreeSerial(name string) (serial uint32, ok bool) {
	var header [serialOffset + 4]byte
	if st, err := s.Stat(name); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG || st.Size < int64(len(header)) {
		return 0, false
	}
	fd, err := s.OpenAt(name, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return 0, false
	}
	defer unix.Close(fd)
	if n, _ := unix.Pread(fd, header[:], 0); n < len(header) {
		return 0, false
	}
	return binary.NativeEndian.Uint32(header[serialOffset:]), binary.NativeEndian.Uint32(header[magicOffset:]) == btreeMagic
}

// planKeys gives the alternate keys that exist now the dispositions of their
// datasets, unless they have DDs of their own.
func (a *Allocation) planKeys() error {
	for _, e := range a.intent.Entries {
		if e.Created || !e.disposes() {
			continue
		}
		for _, key := range a.store.alternateKeys(a.intent.Job.User, string(e.Dataset)) {
			if slices.Contains(a.Datasets(), key) {
				continue
			}
			dd := dataset.DD{Name: e.DD, Dataset: key, Status: dataset.OLD, Normal: e.Normal, Abnormal: e.Abnormal}
			if err := a.plan(dd); err != nil {
				return dd.Wrap(err)
			}
		}
	}
	return nil
}

// removeKeys deletes a dataset's alternate keys, except those that spared returns.
func (s *Store) removeKeys(job Job, name string, spared func() []string) error {
	for _, key := range s.alternateKeys(job.User, name) {
		if slices.Contains(spared(), key) {
			continue
		}
		if err := s.unlink(job, key); err != nil {
			return err
		}
	}
	return nil
}
