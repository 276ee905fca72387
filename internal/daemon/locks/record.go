package locks

import (
	"reflect"
	"slices"
	"sync"

	"dsfs/enq"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/waitgraph"
)

// A holdRecord is a hold or a waiter, for the daemon's successor. What belongs to an open
// file is left out, since the file's owner says that again.
type holdRecord struct {
	Token enq.Token `cbor:"1,keyasint"`
	Seq   uint64    `cbor:"2,keyasint"`
	Held  bool      `cbor:"3,keyasint,omitempty"`
	// Since is when it was granted or asked for, in Unix nanoseconds.
	Since int64 `cbor:"4,keyasint"`

	Kind   Kind          `cbor:"5,keyasint,omitempty"`
	Party  partyRecord   `cbor:"6,keyasint"`
	Asked  []claimRecord `cbor:"7,keyasint"`
	Writes bool          `cbor:"8,keyasint,omitempty"`
	Flags  int           `cbor:"9,keyasint,omitempty"`
	// More is nil for most.
	More *holdDetails `cbor:"10,keyasint,omitempty"`
}

func (holdRecord) RecordKind() handover.Kind { return "hold" }

type holdDetails struct {
	// Claims is set if they are no longer those that were asked for.
	Claims                         []claimRecord    `cbor:",omitempty"`
	Effect                         waitgraph.Effect `cbor:",omitempty"`
	Policy                         Policy           `cbor:",omitzero"`
	Job, Command, Misuse, Deadlock string           `cbor:",omitempty"`
	Inside, Jobs                   []enq.Token      `cbor:",omitempty"`
	Appends                        []string         `cbor:",omitempty"`
	Anchor                         proc.ID          `cbor:",omitzero"`
	Named, Private, Kept, LockFile bool             `cbor:",omitempty"`
	Unlinked, SelfWaited           bool             `cbor:",omitempty"`
}

type partyRecord struct {
	_        struct{} `cbor:",toarray"`
	UID, GID uint32
	TID, PID int
	Start    uint64
	Name     string
	Threads  int
	Image    uint64
}

type claimRecord struct {
	_                   struct{} `cbor:",toarray"`
	Scope               enq.Scope
	Mode                enq.Mode
	QName, RName, Label string
}

// A growthRecord has claims that an atomic job's hold has grown by.
type growthRecord struct {
	Token  enq.Token     `cbor:"1,keyasint"`
	Claims []claimRecord `cbor:"2,keyasint"`
}

func (growthRecord) RecordKind() handover.Kind { return "grow" }

func (p Party) record() partyRecord {
	t := p.thread
	return partyRecord{UID: p.UID, GID: p.GID, TID: p.TID, PID: t.Process.PID, Start: t.Process.Start, Name: t.Name, Threads: t.Threads, Image: t.Image}
}

func (r partyRecord) party() Party {
	p := Party{Caller: vfile.Caller{UID: r.UID, GID: r.GID, TID: r.TID}}
	if r.PID != 0 {
		p.thread = proc.Thread{TID: r.TID, Process: proc.ID{PID: r.PID, Start: r.Start}, Name: r.Name, Threads: r.Threads, Image: r.Image}
	}
	return p
}

// MarshalCBOR lets a Party be a part of another package's record.
func (p Party) MarshalCBOR() ([]byte, error) { return handover.Marshal(p.record()) }

// UnmarshalCBOR undoes MarshalCBOR.
func (p *Party) UnmarshalCBOR(data []byte) error {
	var r partyRecord
	err := handover.Unmarshal(data, &r)
	*p = r.party()
	return err
}

func (partyRecord) RecordKind() handover.Kind { return "prty" }

func claimRecords(claims []enq.Claim) []claimRecord {
	records := make([]claimRecord, len(claims))
	for i, c := range claims {
		records[i] = claimRecord{Scope: c.Scope, Mode: c.Mode, QName: c.QName, RName: c.RName, Label: c.Label}
	}
	return records
}

func claimsOf(records []claimRecord) []enq.Claim {
	claims := make([]enq.Claim, len(records))
	for i, r := range records {
		claims[i] = enq.Claim{Resource: enq.Resource{Scope: r.Scope, QName: r.QName, RName: r.RName}, Mode: r.Mode, Label: r.Label}
	}
	return claims
}

// kept is where a request's records are.
type kept struct {
	// mu orders the saves. It comes before s.mu.
	mu     sync.Mutex
	record handover.Record
	growth []*handover.Record
	gone   bool
}

// save records the request as it is now. The caller must not have s.mu.
func (h *Hold) save() {
	s := h.s
	if s.opts.Memory == nil || h.request.imposed { // those are imposed again when they are found
		return
	}
	h.kept.mu.Lock()
	defer h.kept.mu.Unlock()
	r, state := h.request, h.graphState()
	more := holdDetails{
		Effect: r.Effect, Policy: r.Policy, Job: r.Job, Command: r.Command, Named: r.Named, Inside: state.Inside, Anchor: state.Anchor(),
		Kept: state.Kept, LockFile: state.LockFile, SelfWaited: state.SelfWaited, Unlinked: h.unlinked.Load(),
		Private: r.Private && (state.Private || state.File.Inode == 0),
	}
	if !slices.Equal(state.Claims, r.Claims) {
		more.Claims = claimRecords(state.Claims)
	}
	record := holdRecord{Token: h.Token(), Seq: h.node.Seq, Kind: r.Kind, Party: r.Party.record(), Asked: claimRecords(r.Claims), Writes: r.Writes, Flags: r.Flags}
	s.mu.Lock()
	record.Held, record.Since = h.state == held, h.since.UnixNano()
	more.Appends, more.Misuse, more.Deadlock = h.appends, textOf(h.misuse), textOf(h.deadlock)
	for _, job := range h.jobs {
		more.Jobs = append(more.Jobs, job.Token())
	}
	s.mu.Unlock()
	if !reflect.ValueOf(more).IsZero() {
		record.More = new(more) // a copy, so that the usual hold allocates none
	}
	s.opts.Memory.Save(&h.kept.record, &record)
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// saveGrowth records claims that are about to be added to the hold.
func (h *Hold) saveGrowth(claims []enq.Claim) {
	m, k := h.s.opts.Memory, &h.kept
	k.mu.Lock()
	defer k.mu.Unlock()
	if m != nil && !k.gone {
		r := new(handover.Record)
		m.Save(r, growthRecord{h.Token(), claimRecords(claims)})
		k.growth = append(k.growth, r)
	}
}

// forget deletes a request's records, before it leaves the table.
func (k *kept) forget(m *handover.Memory) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.gone = true
	m.Delete(&k.record)
	for _, r := range k.growth {
		m.Delete(r)
	}
	k.growth = nil
}

// saveAll saves those of some requests that are this host's.
func (s *Service) saveAll(tokens []enq.Token) {
	for _, token := range tokens {
		if h := s.find(token); h != nil {
			h.save()
		}
	}
}
