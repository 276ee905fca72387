package client

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf8"

	"dsfs/internal/common/wire"
	"dsfs/internal/work/spool"
)

// printJSON prints a report as one line, in constant memory. Output that
// belongs to no collected item has just the keys stdout and stderr.
func (p *Printer) printJSON(report wire.Report, result []byte, body io.Reader) error {
	w := bufio.NewWriter(p.Stdout) // Flush reports the first error
	if report.Item == 0 {
		_ = w.WriteByte('{')
	} else {
		head, err := json.Marshal(struct {
			Item  int    `json:"item"`
			Input string `json:"input,omitempty"`
			wire.Args
			wire.Ending
		}{report.Item, string(report.Input), wire.ArgsOf(wire.Strings(report.Args)), report.Ending})
		if err != nil {
			return err
		}
		_, _ = w.Write(append(head[:len(head)-1], ','))
		if err := writeMember(w, "result", bytes.NewReader(result), ','); err != nil {
			return err
		}
	}
	if err := p.writeStream(w, "stdout", body, report.Stdout, ','); err != nil {
		return err
	}
	if err := p.writeStream(w, "stderr", body, report.Stderr, '}'); err != nil {
		return err
	}
	_ = w.WriteByte('\n')
	return w.Flush()
}

// writeStream keeps a copy of the next size bytes, as they may be needed twice.
func (p *Printer) writeStream(w *bufio.Writer, key string, body io.Reader, size int64, after byte) error {
	if size <= 1<<20 {
		var text bytes.Buffer
		if err := p.copy(&text, body, size); err != nil {
			return err
		}
		return writeMember(w, key, bytes.NewReader(text.Bytes()), after)
	}
	file, err := spool.Temp()
	if err != nil {
		return err
	}
	defer file.Close()
	if err := p.copy(&spool.Writer{File: file}, body, size); err != nil {
		return err
	}
	return writeMember(w, key, file, after)
}

// writeMember writes text as a string. JSON alters text that is not UTF-8, so
// that is also written exactly, as KEY_base64.
func writeMember(w *bufio.Writer, key string, text io.ReadSeeker, after byte) error {
	fmt.Fprintf(w, `"%s":"`, key)
	valid := true
	chunks := bufio.NewScanner(text)
	chunks.Split(wholeRunes)
	for chunks.Scan() {
		valid = valid && utf8.Valid(chunks.Bytes())
		quoted, _ := json.Marshal(chunks.Text()) // any string will do
		_, _ = w.Write(quoted[1 : len(quoted)-1])
	}
	if err := chunks.Err(); err != nil {
		return err
	}
	if !valid {
		fmt.Fprintf(w, `","%s_base64":"`, key)
		if _, err := text.Seek(0, io.SeekStart); err != nil {
			return err
		}
		encoder := base64.NewEncoder(base64.StdEncoding, w)
		if _, err := io.Copy(encoder, text); err != nil {
			return err
		}
		_ = encoder.Close()
	}
	_, err := w.Write([]byte{'"', after})
	return err
}

// wholeRunes is a bufio.SplitFunc that takes all it can without cutting a character.
func wholeRunes(data []byte, atEOF bool) (int, []byte, error) {
	end := len(data)
	for i := end - 1; !atEOF && i >= max(len(data)-utf8.UTFMax, 0); i-- {
		if utf8.RuneStart(data[i]) {
			if !utf8.FullRune(data[i:]) {
				end = i
			}
			break
		}
	}
	if end == 0 {
		return 0, nil, nil
	}
	return end, data[:end], nil
}
