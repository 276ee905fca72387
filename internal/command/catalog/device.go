package catalog

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/dataset/record"
)

// maxInStream is how many bytes of standard input a job's in-stream DDs may have.
const maxInStream = 64 << 20

// cards is the format of an in-stream DD that has no DCB.
var cards = record.Format{RecFM: record.FB, LRecL: 80}

// Devices are the open files behind the DDs that have no dataset. The command
// reaches them through this process's descriptors, so none outlives it.
type Devices struct {
	env      []string
	decks    []*os.File
	printers []*printer
	// Digest stands for the in-stream data, and is empty if there is none.
	Digest string
}

// OpenDevices reads in to its end if a DD is in-stream, and starts to copy each
// sysout DD to out. Call Close once the command has ended.
func (r Records) OpenDevices(in io.Reader, out io.Writer) (*Devices, error) {
	d := &Devices{}
	if err := d.open(r, in, out); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Devices) open(r Records, in io.Reader, out io.Writer) error {
	var inStream []string
	for _, dd := range r.Devices {
		switch dd.Device {
		case dataset.InStream:
			inStream = append(inStream, dd.Name)
		case dataset.Dummy:
			d.env = append(d.env, "DD_"+dd.Name+"="+os.DevNull)
		case dataset.SysOut:
			p, err := startPrinter(dd.Name, r.DCBs[dd.Name], out)
			if err != nil {
				return fmt.Errorf("DD %s: %w", dd.Name, err)
			}
			d.printers = append(d.printers, p)
			d.offer(dd.Name, p.writeEnd)
		}
	}
	if len(inStream) == 0 {
		return nil
	}
	return d.readDecks(inStream, r.DCBs, in)
}

func (d *Devices) offer(name string, file *os.File) {
	d.env = append(d.env, fmt.Sprintf("DD_%s=/proc/%d/fd/%d", name, os.Getpid(), file.Fd()))
}

// readDecks gives each of the named DDs its part of the input.
func (d *Devices) readDecks(names []string, dcbs map[string]record.Format, in io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(in, maxInStream+1))
	if err != nil {
		return fmt.Errorf("DD %s: %w", names[0], err)
	}
	if len(text) > maxInStream {
		return fmt.Errorf("DD %s: in-stream data may have %d MiB; write more than that to a dataset, through .ctl/text/", names[0], maxInStream>>20)
	}
	d.Digest = fmt.Sprintf("%.16x", sha256.Sum256(text))
	parts := cutDecks(text)
	if len(parts) != len(names) {
		return fmt.Errorf("in-stream data for %s: standard input has %d parts; give one for each DD, with a line of /* between them", strings.Join(names, ", "), len(parts))
	}
	for i, name := range names {
		deck, err := newDeck(parts[i], cmp.Or(dcbs[name], cards))
		if err != nil {
			return fmt.Errorf("DD %s: %w", name, err)
		}
		d.decks = append(d.decks, deck)
		d.offer(name, deck)
	}
	return nil
}

// cutDecks cuts text at each line of "/*", which ends in-stream data in JCL. The
// last part need not have one.
func cutDecks(text []byte) (parts [][]byte) {
	start, end := 0, 0
	for line := range bytes.Lines(text) {
		if string(bytes.TrimRight(bytes.TrimPrefix(line, []byte("\ufeff")), " \r\n")) == "/*" {
			parts, start = append(parts, text[start:end]), end+len(line)
		}
		end += len(line)
	}
	if len(parts) == 0 || len(bytes.TrimSpace(text[start:])) > 0 {
		parts = append(parts, text[start:])
	}
	return parts
}

// newDeck returns a read-only file in memory that has the lines of text as records.
func newDeck(text []byte, f record.Format) (*os.File, error) {
	fd, err := unix.MemfdCreate("instream", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	deck := os.NewFile(uintptr(fd), "in-stream data")
	err = encode(deck, text, f)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK)
	}
	if err != nil {
		_ = deck.Close()
		return nil, err
	}
	return deck, nil
}

func encode(to io.Writer, text []byte, f record.Format) error {
	const maxRecords = 16 * maxInStream // padding makes short lines far longer
	encoder, err := record.NewEncoder(f, 0)
	if err != nil {
		return err
	}
	if f.Fixed() && bytes.Count(text, []byte{'\n'}) > maxRecords/f.LRecL {
		return fmt.Errorf("its records would take more than %d MiB; write them to a dataset, through .ctl/text/", maxRecords>>20)
	}
	records, _, err := encoder.Encode(nil, text, math.MaxInt32)
	if err != nil {
		return fmt.Errorf("%w; correct the line, or give the DD another format with --dcb", err)
	}
	tail, err := encoder.Tail()
	if err != nil {
		return fmt.Errorf("%w; correct the line, or give the DD another format with --dcb", err)
	}
	_, err = to.Write(append(records, tail...))
	return err
}

// Env returns the DD_NAME settings for the command.
func (d *Devices) Env() []string { return slices.Clip(d.env) }

// Close returns once all that the sysout DDs were given has been copied, and
// reports what could not be. It may be called again.
func (d *Devices) Close() (err error) {
	for _, deck := range d.decks {
		_ = deck.Close() // it was only in memory
	}
	for _, p := range d.printers {
		err = errors.Join(err, p.stop())
	}
	d.decks, d.printers = nil, nil
	return err
}
