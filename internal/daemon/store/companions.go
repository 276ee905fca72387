package store

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// A database is several files, which are of no use or do harm without each other. So
// they are flushed, restored and deleted together.

// Companions returns the files that belong to a dataset, and exist now.
func (s *Store) Companions(u User, name string) []string {
	files := s.AlternateKeys(u, name)
	_ = u.Do(func() error { // what the user cannot read, their program did not use
		// A database whose first transaction has failed may have no header yet.
		if !s.isSQLite(name) && !s.startsWith(name+"-journal", journalMagic) && !s.startsWith(name+"-wal", walMagic) {
			return nil
		}
		for _, file := range SQLiteFiles(name) {
			if st, err := s.Stat(file); err == nil && st.Mode&unix.S_IFMT == unix.S_IFREG {
				files = append(files, file)
			}
		}
		return nil
	})
	return files
}

// These start SQLite's database, rollback journal and write-ahead log.
const (
	sqliteMagic  = "SQLite format 3\x00"
	journalMagic = "\xd9\xd5\x05\xf9\x20\xa1\x63\xd7"
	walMagic     = "\x37\x7f\x06"
)

// SQLiteFiles returns the names of the files that SQLite may keep beside a database.
func SQLiteFiles(name string) []string {
	return []string{name + "-journal", name + "-wal", name + "-shm"}
}

// MayBeSQLite reports whether a dataset is an SQLite database, or empty as a new one is.
func (s *Store) MayBeSQLite(name string) bool {
	st, err := s.Stat(name)
	return err == nil && st.Size == 0 || s.isSQLite(name)
}

func (s *Store) isSQLite(name string) bool { return s.startsWith(name, sqliteMagic) }

func (s *Store) startsWith(name, magic string) bool {
	return bytes.Equal(s.header(name, len(magic)), []byte(magic))
}

// header returns the first bytes of a regular file, or nil if it has not so many.
func (s *Store) header(name string, size int) []byte {
	if st, err := s.Stat(name); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG || st.Size < int64(size) {
		return nil
	}
	fd, err := s.OpenAt(name, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	header := make([]byte, size)
	if n, _ := unix.Pread(fd, header, 0); n < size {
		return nil
	}
	return header
}

// GnuCOBOL keeps an indexed file as Berkeley DB B-trees: the records in PATH, and
// each alternate key in PATH.1, PATH.2 and so on. A name proves nothing, since a
// rotated log or an old copy has such names too. But Berkeley DB gives each file
// that one process creates a serial number, a fixed step above the last.
const (
	btreeMagic  = 0x053162
	magicOffset = 12
	// Two bytes say whether a file is encrypted or has checksums.
	encryptedOffset, flagsOffset = 24, 26
	// The file's id is its inode, device and time of creation, and the serial number.
	idOffset     = 52
	serialOffset = 64
	serialStep   = 100_000
)

// AlternateKeys returns the files that hold the alternate keys of a dataset. The
// last is first, so that those that remain after a crash can be found again.
func (s *Store) AlternateKeys(u User, name string) (keys []string) {
	_ = u.Do(func() error { // what the user cannot read, their program did not use
		first := s.btreeHeader(name)
		for n := uint32(1); first != nil; n++ {
			key := name + "." + strconv.Itoa(int(n))
			if header := s.btreeHeader(key); header == nil || serialOf(header) != serialOf(first)+n*serialStep {
				break
			}
			keys = append(keys, key)
		}
		return nil
	})
	slices.Reverse(keys)
	return keys
}

func serialOf(header []byte) uint32 { return binary.NativeEndian.Uint32(header[serialOffset:]) }

// btreeHeader returns nil for any other file.
func (s *Store) btreeHeader(name string) []byte {
	header := s.header(name, serialOffset+4)
	if header == nil || binary.NativeEndian.Uint32(header[magicOffset:]) != btreeMagic {
		return nil
	}
	return header
}

// RenewBtreeID gives a Berkeley DB file a new id, and leaves any other file alone. With
// DB_HOME set, Berkeley DB keeps a file's pages under its id, in a cache that outlives the
// program. A restored file that kept its id would still be read with the undone records.
func (s *Store) RenewBtreeID(job Job, name string) error {
	header := s.btreeHeader(name)
	if header == nil || header[encryptedOffset] != 0 || header[flagsOffset]&1 != 0 {
		return nil
	}
	return s.change(job, name, func() error {
		fd, err := s.OpenAt(name, unix.O_WRONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		var st unix.Stat_t
		if err := unix.Fstat(fd, &st); err != nil {
			return err
		}
		id := make([]byte, serialOffset-idOffset)
		_, _ = rand.Read(id) // it never fails
		if _, err := unix.Pwrite(fd, id, idOffset); err != nil {
			return err
		}
		_ = unix.UtimesNano(FDPath(fd), []unix.Timespec{st.Atim, st.Mtim}) // only its owner may
		return nil
	})
}
