// Package jsonl frames messages as lines of JSON, which is how dsfs's commands,
// daemon and workers talk to each other.
package jsonl

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"syscall"
)

// Line returns a message as it is sent. It panics if JSON cannot represent the
// message, which is a mistake in the message's type.
func Line[M any](m M) []byte {
	line, err := json.Marshal(m)
	if err != nil {
		panic(fmt.Sprintf("jsonl: %v", err))
	}
	return append(line, '\n')
}

// Write sends one message, in one call of w.Write.
func Write[M any](w io.Writer, m M) error {
	_, err := w.Write(Line(m))
	return err
}

// Read receives one message, and leaves what follows it in r. The error is
// io.EOF if the stream ends, even within a line, and wraps EPROTO if the line
// is not an M.
func Read[M any](r *bufio.Reader) (M, error) {
	var m, zero M
	line, err := r.ReadBytes('\n')
	if err != nil {
		return zero, err
	}
	if err := json.Unmarshal(line, &m); err != nil {
		return zero, errors.Join(syscall.EPROTO, err)
	}
	return m, nil
}

// A Decoder finds the messages in the writes to a control file. A write may
// hold several messages, or part of one. It is not safe for concurrent use.
type Decoder[M any] struct {
	// Limit is the most bytes that a message may have.
	Limit int

	// Unfinished is the start of a message whose end has yet to be written.
	Unfinished []byte
}

// Feed passes each message that p completes to take, and stops at the first
// error. That is EMSGSIZE for a message over the limit, and EINVAL for a line
// that is not an M. After an error, the next write starts a new message.
func (d *Decoder[M]) Feed(p []byte, take func(M) error) error {
	for part := range bytes.Lines(p) {
		line := d.Unfinished
		d.Unfinished = nil
		if len(line)+len(part) > d.Limit {
			return syscall.EMSGSIZE
		}
		line = append(line, part...)
		if !bytes.HasSuffix(line, []byte("\n")) {
			d.Unfinished = line
			break
		}
		var m M
		if json.Unmarshal(line, &m) != nil {
			return syscall.EINVAL
		}
		if err := take(m); err != nil {
			return err
		}
	}
	return nil
}
