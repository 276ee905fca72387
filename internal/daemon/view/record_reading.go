package view

import (
	"os"
	"slices"
	"syscall"

	"dsfs/dataset/record"
	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// These are what the opens that only read keep for the daemon's successor.

// A readerRecord has the size and the format of the open, from which the same text follows.
type readerRecord struct {
	FD     int
	Token  enq.Token
	Size   int64
	Format readFormat
}

func (readerRecord) RecordKind() handover.Kind { return "vrdr" }

// readFormat is a record.Format without its tags, which would leave fields out.
type readFormat struct {
	RecFM    record.RecFM
	LRecL    int
	RDW      record.RDW
	BDW      bool
	NoBDW    bool
	CodePage record.CodePage
	Copybook string
}

func (t *textTree) resumeReader(slot *handover.Slot, names []string, name string, flags int) (vfile.File, error) {
	var r readerRecord
	if err := slot.Load(&r); err != nil {
		return nil, err
	}
	hold, err := t.resumeReadHold(r.Token, slices.Concat([]string{t.dir}, names), flags)
	if err != nil {
		return nil, err
	}
	slot.Memory().Claim(r.FD)
	reader := &textReader{tree: t, name: name, hold: hold, slot: slot, source: source{file: os.NewFile(uintptr(r.FD), name)}}
	if err := reader.decode(r.Size, record.Format(r.Format)); err != nil {
		reader.Close()
		return nil, err
	}
	return reader, nil
}

func (r *textReader) save(slot *handover.Slot) {
	r.slot = slot
	slot.Save(readerRecord{int(r.source.file.Fd()), readToken(r.hold), r.size, readFormat(r.format)})
}

// readToken is empty for the nil hold of datasets that are exempt.
func readToken(hold *locks.Hold) enq.Token {
	if hold == nil {
		return ""
	}
	return hold.Token()
}

func (o Options) resumeReadHold(token enq.Token, path []string, flags int) (*locks.Hold, error) {
	if token == "" {
		return nil, nil
	}
	hold := o.Locks.Resume(token)
	if hold == nil {
		return nil, syscall.ENOLCK
	}
	hold.Opened(vfile.Info{Inode: identity}.Number(path), flags)
	return hold, nil
}

type partRecord struct {
	Name            string
	Skip, Trim, End uint8 `cbor:",omitempty"`
	// These are set in an open concatenation. Until is the offset at which the part ends.
	Device, Inode uint64 `cbor:",omitempty"`
	Until         int64  `cbor:",omitempty"`
}

func recordOfPart(p ctl.Part) partRecord {
	return partRecord{Name: string(p.Name), Skip: p.Skip, Trim: p.Trim, End: p.End}
}

func (r partRecord) part() ctl.Part {
	return ctl.Part{Name: ctl.Text(r.Name), Skip: r.Skip, Trim: r.Trim, End: r.End}
}

type concatenationRecord struct {
	User  store.User
	Token enq.Token
	Parts []partRecord
}

func (concatenationRecord) RecordKind() handover.Kind { return "vcat" }

func (c *concatenation) save() {
	r := concatenationRecord{User: c.user, Token: readToken(c.hold)}
	for _, placed := range c.parts {
		p := recordOfPart(placed.Part)
		p.Device, p.Inode, p.Until = placed.id.device, placed.id.inode, placed.end
		r.Parts = append(r.Parts, p)
	}
	c.slot.Save(r)
}

func (o Options) resumeConcatenation(slot *handover.Slot, path []string, flags int) (vfile.File, error) {
	var r concatenationRecord
	if err := slot.Load(&r); err != nil {
		return nil, err
	}
	hold, err := o.resumeReadHold(r.Token, path, flags)
	if err != nil {
		return nil, err
	}
	c, start := &concatenation{Options: o, user: r.User, hold: hold, slot: slot}, int64(0)
	for _, p := range r.Parts {
		c.parts = append(c.parts, placedPart{Part: p.part(), id: fileID{p.Device, p.Inode}, start: start, end: p.Until})
		start = p.Until
	}
	return c, nil
}

type definitionRecord struct {
	Unfinished   []byte
	Name, Unread string
	Parts        []partRecord
}

func (definitionRecord) RecordKind() handover.Kind { return "vdef" }

// change needs d.mu.
func (d *definition) change() handover.Change {
	r := definitionRecord{Unfinished: d.input.Unfinished, Name: d.name, Unread: d.unread}
	parts, _ := d.tree.find(d.name) // there are none until it has a name
	for _, p := range parts {
		r.Parts = append(r.Parts, recordOfPart(p))
	}
	return d.slot.Put(r)
}

func (d *definition) resume() {
	var r definitionRecord
	if d.slot.Load(&r) != nil { // nothing was written
		return
	}
	d.input.Unfinished, d.name, d.unread = r.Unfinished, r.Name, r.Unread
	if d.name == "" {
		return
	}
	var parts []ctl.Part
	for _, p := range r.Parts {
		parts = append(parts, p.part())
	}
	d.tree.add(d.name, parts)
}

type shelvingRecord struct{ Unfinished []byte }

func (shelvingRecord) RecordKind() handover.Kind { return "vshl" }
