package history

import (
	"bufio"
	"bytes"
	"errors"
	"os"
	"syscall"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
)

// maxLine is above the size of any entry.
const maxLine = 64 << 20

// Fetch asks a mount's daemon for the entries that a query chooses. It calls take
// with runs of whole lines, oldest first, which are valid only during the call.
func Fetch(m *ctl.Mount, q Query, take func(lines []byte) error) error {
	f, err := os.OpenFile(m.Control(ctl.HistoryFile), os.O_RDWR, 0)
	if errors.Is(err, syscall.EROFS) { // a read-only mount takes no query
		f, err = os.Open(m.Control(ctl.HistoryFile))
		take = q.filter(take)
	} else if err == nil {
		err = jsonl.Write(f, q)
	}
	defer f.Close()
	if err != nil {
		return ctl.Explain(err)
	}
	blocks := bufio.NewScanner(f)
	blocks.Buffer(make([]byte, blockSize), maxLine)
	blocks.Split(func(data []byte, _ bool) (int, []byte, error) {
		if end := bytes.LastIndexByte(data, '\n') + 1; end > 0 {
			return end, data[:end], nil
		}
		return 0, nil, nil
	})
	for blocks.Scan() {
		if err := take(blocks.Bytes()); err != nil {
			return err
		}
	}
	return ctl.Explain(blocks.Err())
}

func (q Query) filter(take func([]byte) error) func([]byte) error {
	return func(lines []byte) error {
		var chosen []byte
		for line := range bytes.Lines(lines) {
			if e, err := Decode(line); err == nil && q.Match(e) {
				chosen = append(chosen, line...)
			}
		}
		return take(chosen)
	}
}

// FetchEntries is Fetch for a caller that looks at each entry.
func FetchEntries(m *ctl.Mount, q Query, take func(Entry)) error {
	return Fetch(m, q, func(lines []byte) error {
		for line := range bytes.Lines(lines) {
			if e, err := Decode(line); err == nil { // one damaged line must not hide the rest
				take(e)
			}
		}
		return nil
	})
}
