package worker

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/stamp"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
)

// maxCheckpoints is how many a worker keeps in memory as it resumes.
const maxCheckpoints = 4096

// A checkpoint says that the start of an output is that of the start of its input.
type checkpoint struct {
	// Of stands for the command and the version of the input.
	Of journal.Entry `json:"of"`
	// Pieces have been joined, and Input bytes of the input made them.
	Pieces int   `json:"pieces"`
	Input  int64 `json:"input"`
	// Output is how many bytes they made, and CRC is the checksum of those.
	Output  int64        `json:"output"`
	CRC     uint32       `json:"crc"`
	Headers headerFilter `json:"headers,omitzero"`
}

// A partial is the output of a split input. It has the daemon keep the output,
// with a checkpoint after each piece, so that --resume can go on from there
// however this run ends.
type partial struct {
	state  *wire.StateClient
	key    string
	output *tempOutput
	// now describes all that has been written.
	now checkpoint
	// kept says that the daemon has this output, and refused that it could not
	// keep it, as when it is on another filesystem.
	kept, refused bool
}

func (r *run) newPartial(in stamp.Stamp, output *tempOutput) *partial {
	key := sha256.Sum256([]byte(r.Item.Output))
	return &partial{
		state: &r.state, key: hex.EncodeToString(key[:16]), output: output,
		now: checkpoint{Of: r.work().Entry(in, in)},
	}
}

func (p *partial) Write(data []byte) (int, error) {
	n, err := p.output.Write(data)
	p.now.Output, p.now.CRC = p.now.Output+int64(n), crc32.Update(p.now.CRC, crc32.IEEETable, data[:n])
	return n, err
}

// note records that a piece has been written. Only a failure to write the output
// is an error: without the note, --resume merely goes on from further back.
func (p *partial) note(pieces int, input int64, headers headerFilter) error {
	p.now.Pieces, p.now.Input, p.now.Headers = pieces, input, headers
	if err := p.output.buf.Flush(); err != nil {
		return p.output.explain(err)
	}
	if p.keep() {
		_, _ = p.state.Ask(wire.StateRequest{Op: wire.NotePartial, Key: p.key, Value: string(jsonl.Line(p.now))})
	}
	return nil
}

func (p *partial) keep() bool {
	if !p.kept && !p.refused {
		var st unix.Stat_t
		err := unix.Fstat(int(p.output.file.Fd()), &st)
		if err == nil {
			_, err = p.state.Ask(wire.StateRequest{Op: wire.KeepPartial, Key: p.key, Inode: st.Ino})
		}
		p.kept, p.refused = err == nil, err != nil
	}
	return p.kept
}

// drop removes what the daemon keeps of this output, from this run or an earlier one.
func (p *partial) drop() {
	_, _ = p.state.Ask(wire.StateRequest{Op: wire.DropPartial, Key: p.key}) // or else it expires
	if p.kept {
		// The kernel would go on counting the link that has gone.
		_ = unix.Statx(int(p.output.file.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_NLINK, new(unix.Statx_t))
	}
	p.kept = false
}

// restore copies as much of an earlier run's output as its checkpoints vouch for.
// After a power cut, that may be less than was noted.
func (p *partial) restore(ctx context.Context) error {
	good := p.now
	err := p.state.Stream(wire.StateRequest{Op: wire.FetchPartial, Key: p.key}, func(reply wire.StateReply, body io.Reader) error {
		buf := make([]byte, bufferSize)
		for _, c := range readCheckpoints(io.LimitReader(body, reply.Notes), p.now.Of) {
			for n := len(buf); p.now.Output < c.Output && n > 0; {
				n, _ = io.ReadFull(body, buf[:min(c.Output-p.now.Output, bufferSize)]) // what cannot be read is made again
				if _, err := p.Write(buf[:n]); err != nil || ctx.Err() != nil {
					return errors.Join(err, context.Cause(ctx))
				}
			}
			if p.now.Output != c.Output || p.now.CRC != c.CRC {
				break
			}
			good = c
		}
		return nil
	})
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		good, err = checkpoint{Of: good.Of}, nil // there is room for one copy at most
	}
	if err != nil {
		return err
	}
	if err := p.rewind(good); err != nil || good.Pieces == 0 {
		p.drop()
		return p.output.explain(err)
	}
	p.keep() // in place of the old output, which frees its space
	return nil
}

func (p *partial) rewind(to checkpoint) (err error) {
	file := p.output.file
	p.now = to
	if to.Output > 0 {
		err = p.output.buf.Flush()
	}
	p.output.buf.Reset(file)
	_, seekErr := file.Seek(to.Output, io.SeekStart)
	return errors.Join(err, seekErr, file.Truncate(to.Output))
}

// readCheckpoints returns some of the checkpoints in notes, in order and with the
// last. Those of a run that resumed replace the later ones of the run before it.
func readCheckpoints(notes io.Reader, of journal.Entry) (all []checkpoint) {
	for lines := bufio.NewReader(notes); ; {
		c, err := jsonl.Read[checkpoint](lines)
		if errors.Is(err, syscall.EPROTO) || err == nil && c.Of != of {
			continue
		} else if err != nil {
			return all
		}
		for len(all) > 0 && all[len(all)-1].Pieces >= c.Pieces {
			all = all[:len(all)-1]
		}
		if len(all) == maxCheckpoints {
			odd := false
			all = slices.DeleteFunc(all, func(checkpoint) bool { odd = !odd; return odd })
		}
		all = append(all, c)
	}
}
