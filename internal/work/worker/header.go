package worker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"dsfs/dataset/record"
)

// A headerFilter finds the copies of the header in the pieces' output, under
// --repeat-header. A command may change the header, or may print none, and data must
// not be taken for one. So the first output shows what the header would be, the second
// whether there may be one, and the rest must agree.
type headerFilter struct {
	Outputs int    `json:"outputs"`
	Length  int64  `json:"length"`
	Sum     string `json:"sum"`
	Present bool   `json:"present"`
}

var (
	errHeaderMissing = errors.New("its output does not start with the header that the earlier pieces printed; " +
		"with --repeat-header the command must print the same header every time, or add --out-header 0 if it prints none")
	errHeaderOrData = errors.New("its output starts as the first piece's does, and that may be a header or data; " +
		"add --out-header N if the command prints a header of N records, or --out-header 0 if it prints none")
)

// repeatedHeader returns how much of the start of a piece's output repeats the header.
func (s *split) repeatedHeader(ctx context.Context, p *piece, h *headerFilter) (_ int64, err error) {
	t, output := s.Recipe.Transform, p.stdout
	if output.size == 0 {
		return 0, nil
	}
	h.Outputs++
	if h.Outputs == 1 {
		records := t.Header
		if t.OutHeader != nil {
			records, h.Present = *t.OutHeader, true
		}
		h.Length, err = s.syntax.HeaderEnd(output.File, output.size, records)
		if err != nil {
			return 0, incurable{fmt.Errorf("cannot find the header in its output, which --repeat-header needs in the input's format: %w", err)}
		}
		h.Sum, err = sumOf(output.File, h.Length)
		return 0, err
	}
	repeats, err := h.starts(output.File, output.size)
	if err == nil && h.Outputs == 2 && repeats && !h.Present {
		h.Present, err = true, s.proveHeader(ctx, p, h)
	}
	switch {
	case err != nil || !h.Present:
		return 0, err
	case !repeats:
		return 0, incurable{errHeaderMissing}
	}
	return h.Length, nil
}

// proveHeader returns nil if what two outputs start with is a header, and not equal rows
// of data. It is one if it is the input's, or the command makes it of the input's alone.
func (s *split) proveHeader(ctx context.Context, second *piece, h *headerFilter) error {
	if same, err := h.starts(s.input, s.header.Length); same || err != nil {
		return err
	}
	lane, err := s.borrowLane(ctx)
	if err != nil {
		return err
	}
	defer s.tell(event{Return: lane})
	alone := &piece{number: second.number, stdout: &scratch{}, stderr: &scratch{}}
	defer alone.stdout.close()
	defer alone.stderr.close()
	_ = s.attemptPiece(ctx, alone, lane) // it may fail for want of data, as grep does
	if same, err := h.starts(alone.stdout.File, alone.stdout.size); same || err != nil || ctx.Err() != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return incurable{errHeaderOrData}
}

// starts reports whether a text of this size starts with the header.
func (h *headerFilter) starts(text io.ReaderAt, size int64) (bool, error) {
	if size < h.Length {
		return false, nil
	}
	sum, err := sumOf(text, h.Length)
	return sum == h.Sum, err
}

func sumOf(text io.ReaderAt, length int64) (string, error) {
	hash := sha256.New()
	err := copyRange(hash, text, record.Range{Length: length})
	return hex.EncodeToString(hash.Sum(nil)), err
}
