package record

import "bytes"

// lines end in a newline, which the last may lack.
type lines struct{ in *window }

func (l lines) reach(_, target int64) (int64, error) { return l.end(target - 1), nil }

// end returns the end of the line that holds off.
func (l lines) end(off int64) int64 { return l.in.index(off, l.in.size-1, '\n') + 1 }

func (l lines) skip(from, n int64) (end, count int64, err error) {
	for end = from; count < n && end < l.in.size; count++ {
		// A window has no more lines than bytes, so it can be counted whole.
		if data := l.in.at(end, 1); int64(len(data)) < n-count {
			if last := bytes.LastIndexByte(data, '\n'); last >= 0 {
				count += int64(bytes.Count(data[:last], []byte{'\n'}))
				end += int64(last)
			}
		}
		end = l.end(end)
	}
	return end, count, nil
}
