package client

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"dsfs/internal/common/ctl"
)

// maxEntry is Linux's limit for one argument.
const maxEntry = 128<<10 - 1

// An InputList is a file of inputs: one to a line, or each ended by a NUL.
type InputList struct {
	// Path is "-" for standard input.
	Path string
	Null bool
}

// Read passes the entries to take, as many at a time as can be read without
// waiting. Entries that end in NUL are exact. Lines lose a byte-order mark and
// a carriage return, and blank ones are skipped.
func (l InputList) Read(take func(entries []string) error) error {
	file, name := os.Stdin, "standard input"
	if l.Path != "-" {
		var err error
		file, err = os.Open(l.Path)
		if err != nil {
			return fmt.Errorf("--from: %w", err)
		}
		defer file.Close()
		name = ctl.Quote(l.Path)
	}
	return l.read(file, name, take)
}

func (l InputList) read(from io.Reader, name string, take func([]string) error) error {
	end, unit := byte('\n'), "line"
	if l.Null {
		end, unit = 0, "entry"
	}
	r := bufio.NewReaderSize(from, maxEntry+1)
	var entries []string
	for number := 1; ; number++ {
		raw, readErr := r.ReadSlice(end)
		entry, err := l.clean(bytes.TrimSuffix(raw, []byte{end}), number == 1)
		switch {
		case err != nil:
			return fmt.Errorf("%s, %s %d: %w", name, unit, number, err)
		case readErr == bufio.ErrBufferFull:
			return fmt.Errorf("%s, %s %d: it is over %d KiB, which is Linux's limit for an argument", name, unit, number, maxEntry>>10)
		case readErr != nil && readErr != io.EOF:
			return fmt.Errorf("--from: %w", readErr)
		case len(entry) > 0:
			entries = append(entries, string(entry))
		}
		if ahead, _ := r.Peek(r.Buffered()); bytes.IndexByte(ahead, end) < 0 && len(entries) > 0 {
			if err := take(entries); err != nil {
				return err
			}
			entries = nil
		}
		if readErr == io.EOF {
			return nil
		}
	}
}

func (l InputList) clean(entry []byte, first bool) ([]byte, error) {
	if l.Null {
		return entry, nil
	}
	if first {
		if bytes.HasPrefix(entry, []byte("\xff\xfe")) || bytes.HasPrefix(entry, []byte("\xfe\xff")) {
			return nil, errors.New("the list is UTF-16; convert it with 'iconv -f UTF-16 -t UTF-8'")
		}
		entry = bytes.TrimPrefix(entry, []byte("\xef\xbb\xbf"))
	}
	entry = bytes.TrimRight(entry, "\r")
	switch {
	case bytes.IndexByte(entry, 0) >= 0:
		return nil, errors.New("it has a NUL byte; use -0 for a list that NULs separate")
	case bytes.IndexByte(entry, '\r') >= 0:
		return nil, errors.New(`it has a carriage return inside; end lines with newlines (tr '\r' '\n'), or use -0 if that is part of a name`)
	case len(bytes.Trim(entry, " \t")) == 0:
		return nil, nil
	}
	return entry, nil
}
